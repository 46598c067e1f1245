"""L2P: learning to prompt, as a test-time discovery baseline."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from ittd.core.state import Saves
from ittd.core.types import require_positive
from ittd.encoders.prompting import Prompts
from ittd.methods.parts.prompt_method import PromptMethod
from ittd.methods.parts.prompt_network import Prompter
from ittd.methods.parts.prompt_pool import PromptPool


class TokenPool(PromptPool):
    """Entries are sequences of input tokens."""

    def forward(self, queries: Tensor) -> Prompts:
        return Prompts(tokens=self.select_entries(queries))


@dataclass
class L2P(PromptMethod):
    """A pool of keyed prompts; an image's best matches are inserted in front of its patches.

    Besides the departures of `PromptMethod`, the tokens get no position embedding, which they can learn.

    Args:
        pool_size: Prompts in the pool.
        prompt_length: Tokens per prompt.
    """

    name = "l2p"
    saves: ClassVar[Saves] = ()
    pool_size: int = 10
    prompt_length: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "pool_size", "prompt_length")

    def build_prompter(self, dim: int, num_known: int, depth: int) -> Prompter:
        return TokenPool(dim, self.pool_size, self.top_k, (self.prompt_length, dim))
