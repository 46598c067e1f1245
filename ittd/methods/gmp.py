"""GMP: Gaussian mixture prompting, as a test-time discovery baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.encoders.prompting import Prompts
from ittd.methods.parts.prompt_method import PromptMethod
from ittd.methods.parts.prompt_network import Prompter, select_top_entries

EM_ITERATIONS = 20
VARIANCE_REGULARIZER = 1e-3


class MixturePrompter(Prompter):
    """A spherical Gaussian mixture over the queries, with one token per component."""

    means: Tensor
    variances: Tensor
    shares: Tensor

    def __init__(self, dim: int, num_components: int, top_k: int) -> None:
        super().__init__()
        self.top_k = min(top_k, num_components)
        self.register_buffer("means", torch.zeros(num_components, dim))
        self.register_buffer("variances", torch.ones(num_components))
        self.register_buffer("shares", torch.ones(num_components))
        # Stored with entries near 1, like the pool's: at unit length, the shared learning rates overwrite them.
        self.tokens = nn.Parameter(torch.zeros(num_components, dim))
        self.scale = dim**0.5

    @torch.no_grad()
    def initialize_prompts(self, queries: Tensor, labels: Tensor) -> None:
        """Fit the mixture by expectation maximisation, initialised with `labels`."""
        responsibilities = functional.one_hot(labels.long(), len(self.means)).float()
        for _ in range(EM_ITERATIONS):
            counts = responsibilities.sum(0).clamp(min=1e-6)
            self.shares = counts / len(queries)
            self.means = responsibilities.T @ queries / counts[:, None]
            # Queries have unit length, so their mean square is 1.
            self.variances = (1 - self.means.square().sum(1)) / queries.shape[1] + VARIANCE_REGULARIZER
            responsibilities = self._compute_log_densities(queries).softmax(1)
        self.tokens.copy_(self.means * self.scale)

    def forward(self, queries: Tensor) -> Prompts:
        return Prompts(
            tokens=select_top_entries(self.tokens, self._compute_log_densities(queries), self.top_k) / self.scale
        )

    def _compute_log_densities(self, queries: Tensor) -> Tensor:
        squared_distances = 1 - 2 * queries @ self.means.T + self.means.square().sum(1)
        return self.shares.log() - (squared_distances / self.variances + queries.shape[1] * self.variances.log()) / 2


@dataclass
class GMP(PromptMethod):
    """A mixture with one component per known class; an image's most probable components each give it a token.

    Besides the departures of `PromptMethod`: the mixture is fitted once, before training, and also prompts
    the stream. Its tokens start as the component means and are then trained, since a frozen backbone cannot
    learn to read fixed ones.
    """

    name = "gmp"
    saves = ()

    def build_prompter(self, dim: int, num_known: int, depth: int) -> Prompter:
        return MixturePrompter(dim, num_known, self.top_k)
