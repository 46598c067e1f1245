"""The network that `fit` trains for the prompt methods."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from ittd.encoders.prompting import PromptedEncoder, Prompts
from ittd.methods.parts.network import Projection, TrainingBatch


class Prompter(nn.Module, ABC):
    """Chooses each image's prompts from its query: the unit feature that the encoder gives without prompts."""

    def initialize_prompts(self, queries: Tensor, labels: Tensor) -> None:
        """Initialise the parameters from the training `queries` and their `labels`."""

    @abstractmethod
    def forward(self, queries: Tensor) -> Prompts: ...

    def compute_selection_loss(self, queries: Tensor) -> Tensor:
        """Return the auxiliary loss that trains the prompt selection, which is not differentiable."""
        return queries.new_zeros(())


class PromptNetwork(Projection):
    """The default projection and classifier, trained together with the prompts under them."""

    augmented_views = 1
    batch_size = 64
    EPOCHS = 5
    PROMPT_LEARNING_RATE = 1e-2

    def __init__(self, dim: int, num_known: int, encoder: PromptedEncoder, prompter: Prompter) -> None:
        super().__init__(dim, num_known)
        self.encoder = encoder
        self.prompter = prompter

    @torch.no_grad()
    def initialize_parameters(self, features: Tensor, labels: Tensor) -> None:
        super().initialize_parameters(features, labels)
        self.prompter.initialize_prompts(normalize_queries(features), labels)

    def get_default_step_count(self, batches_per_epoch: int) -> int:
        return max(self.EPOCHS * batches_per_epoch, self.STEPS)

    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        return super().compute_loss(batch, progress) + self.prompter.compute_selection_loss(
            normalize_queries(batch.features)
        )

    def compute_class_logits(self, batch: TrainingBatch) -> Tensor:
        assert batch.pixels is not None
        prompted = self.encoder(batch.pixels[:, 0], self.prompter(normalize_queries(batch.features)))
        return super().compute_class_logits(batch._replace(features=prompted))

    def create_optimizer(self) -> torch.optim.Optimizer:
        optimizer = torch.optim.Adam([self.weight, self.classifier], self.LEARNING_RATE)
        optimizer.add_param_group({"params": list(self.prompter.parameters()), "lr": self.PROMPT_LEARNING_RATE})
        return optimizer

    def get_learning_rate_factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


def normalize_queries(features: Tensor) -> Tensor:
    """Normalise `features`, and detach them from any encoder blocks that are being tuned."""
    return nn.functional.normalize(features.detach())


def select_top_entries(entries: Tensor, scores: Tensor, count: int) -> Tensor:
    """Return the `count` highest-scoring `entries` for each row of `scores`."""
    # Unlike plain indexing, `index_select` sums its gradient in a fixed order on several CPU threads.
    return entries.index_select(0, scores.topk(count).indices.flatten()).unflatten(0, (-1, count))
