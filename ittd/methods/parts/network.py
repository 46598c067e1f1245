"""The trainable part of a method: what `fit` optimises on the known classes."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class TrainingBatch(NamedTuple):
    """Labelled samples. `pixels` is (samples, views, 3, size, size) uint8, if `augmented_views` is positive."""

    features: Tensor
    labels: Tensor
    pixels: Tensor | None = None


class Network(nn.Module, ABC):
    """A loss and an optimiser for `fit`. The encoder is not one of its submodules."""

    augmented_views: ClassVar[int] = 0  # per training image; validation gets one plain view
    batch_size: ClassVar[int] = 256  # unless the user sets one

    def initialize_parameters(self, features: Tensor, labels: Tensor) -> None:
        """Initialise the parameters from the encoder's training `features` and their `labels`."""

    @abstractmethod
    def get_default_step_count(self, batches_per_epoch: int) -> int:
        """Return the number of training steps for a Trainer without a limit."""

    @abstractmethod
    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        """Return the training loss; `progress` runs from 0 to 1."""

    def compute_class_logits(self, batch: TrainingBatch) -> Tensor | None:
        """Return the known classes' logits for validation, or None if the network has no classifier."""
        return None

    @abstractmethod
    def create_optimizer(self) -> torch.optim.Optimizer: ...

    def get_learning_rate_factor(self, progress: float) -> float:
        return 1.0


class Projection(Network):
    """A linear map that starts as the identity, trained under a cosine classifier.

    Training is short, because longer training adds little known accuracy and collapses the directions that
    separate new classes.
    """

    TEMPERATURE = 0.05
    STEPS = 55
    LEARNING_RATE = 1e-3
    centre: Tensor

    def __init__(self, dim: int, num_known: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.weight = nn.Parameter(torch.eye(dim))
        self.classifier = nn.Parameter(torch.zeros(num_known, dim))

    @torch.no_grad()
    def initialize_parameters(self, features: Tensor, labels: Tensor) -> None:
        self.centre.copy_(functional.normalize(features).mean(0))
        sums = torch.zeros_like(self.classifier).index_add(0, labels, functional.normalize(features) - self.centre)
        self.classifier.copy_(functional.normalize(sums))

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize((functional.normalize(features) - self.centre) @ self.weight.T)

    def get_default_step_count(self, batches_per_epoch: int) -> int:
        return self.STEPS

    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        return functional.cross_entropy(self.compute_class_logits(batch), batch.labels)

    def compute_class_logits(self, batch: TrainingBatch) -> Tensor:
        return self(batch.features) @ functional.normalize(self.classifier).T / self.TEMPERATURE

    def create_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.LEARNING_RATE)


class ClassMeans(Projection):
    """A nearest-mean classifier with learning rate 0, so that `fit` validates and saves a method without a network."""

    STEPS = 1
    LEARNING_RATE = 0.0

    def __init__(self, dim: int, num_known: int) -> None:
        super().__init__(dim, num_known)
        del self.weight

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(functional.normalize(features) - self.centre)
