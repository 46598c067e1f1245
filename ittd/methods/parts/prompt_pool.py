"""The pool of keyed prompts that L2P and DualPrompt share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.core.types import InputError
from ittd.methods.parts.prompt_network import Prompter, select_top_entries

KEY_WEIGHT = 0.1
INITIAL_RANGE = 1.0


def create_random_prompts(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-INITIAL_RANGE, INITIAL_RANGE))


class PromptPool(Prompter):
    """Each image gets the `top_k` entries whose keys are most similar to its query."""

    def __init__(self, dim: int, size: int, top_k: int, entry_shape: tuple[int, ...]) -> None:
        super().__init__()
        if top_k > size:
            raise InputError(f"`top_k` is {top_k}, but `pool_size` is only {size}.")
        self.top_k = top_k
        self.keys = create_random_prompts(size, dim)
        self.entries = create_random_prompts(size, *entry_shape)

    def select_entries(self, queries: Tensor) -> Tensor:
        """Return each image's selected entries, concatenated along their first axis."""
        return select_top_entries(self.entries, self._compute_key_similarities(queries), self.top_k).flatten(1, 2)

    def compute_selection_loss(self, queries: Tensor) -> Tensor:
        return -KEY_WEIGHT * self._compute_key_similarities(queries).topk(self.top_k).values.sum(1).mean()

    def _compute_key_similarities(self, queries: Tensor) -> Tensor:
        return queries @ functional.normalize(self.keys).T
