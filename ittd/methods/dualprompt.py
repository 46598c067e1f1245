"""DualPrompt: general and expert attention prefixes, as a test-time discovery baseline."""

from dataclasses import dataclass

from torch import Tensor

from ittd.core.types import InputError, require_positive
from ittd.encoders.prompting import Prompts
from ittd.methods.l2p import L2P
from ittd.methods.parts.prompt_network import Prompter
from ittd.methods.parts.prompt_pool import PromptPool, create_random_prompts


class PrefixPool(PromptPool):
    """Entries are key and value prefixes for the expert blocks; earlier blocks get one prefix for all images."""

    def __init__(self, dim: int, size: int, top_k: int, length: int, general_blocks: int, expert_blocks: int) -> None:
        super().__init__(dim, size, top_k, (length, expert_blocks, 2, dim))
        self.general = create_random_prompts(length, general_blocks, 2, dim)

    def forward(self, queries: Tensor) -> Prompts:
        general = self.general.expand(len(queries), *self.general.shape)
        return Prompts(prefixes=dict(enumerate(general.unbind(2) + self.select_entries(queries).unbind(2))))


@dataclass
class DualPrompt(L2P):
    """L2P's pool, but its prompts go in front of attention keys and values, after blocks with a shared prefix.

    Besides the departures of `PromptMethod`, the batch axis is not mixed with the key and value axis.

    Args:
        general_blocks: The first blocks, which get the shared prefix.
        expert_blocks: The blocks after them, which get prefixes from the pool.
    """

    name = "dualprompt"
    saves = ()
    general_blocks: int = 2
    expert_blocks: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "general_blocks", "expert_blocks")

    def build_prompter(self, dim: int, num_known: int, depth: int) -> Prompter:
        if self.general_blocks + self.expert_blocks > depth:
            raise InputError(f"`general_blocks` and `expert_blocks` add up to more than the encoder's {depth} blocks.")
        return PrefixPool(dim, self.pool_size, self.top_k, self.prompt_length, self.general_blocks, self.expert_blocks)
