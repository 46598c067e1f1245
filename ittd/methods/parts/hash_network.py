"""PHE's network: class prototypes, and a head that turns features and prototypes into hash codes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.methods.parts.network import Network, TrainingBatch

FEATURE_WIDTH, HIDDEN_WIDTH, BOTTLENECK_WIDTH = 256, 512, 256
PROTOTYPES_PER_CLASS = 10
PROTOTYPE_DROPOUT = 0.1
OTHER_CLASS_WEIGHT = -0.5
CENTRE_WEIGHT, CODE_WEIGHT = 0.1, 3.0
CENTRE_SHARPNESS = 3.0
CODE_TEMPERATURE = 0.2  # without one, short training gives several classes the same centre
# Longer training raises known accuracy, but maps new classes into the known classes' Hamming balls.
STEPS_PER_CLASS, MIN_STEPS, MAX_STEPS = 2, 150, 3000
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.05
WARM_UP_FRACTION, FIRST_RATE_FACTOR, LAST_RATE_FACTOR = 0.025, 0.1, 0.01


def compute_centre_separation(code_length: int, num_classes: int) -> int:
    """Return the minimum Hamming distance between `num_classes` codes, by the paper's packing bound."""
    max_distance = max(code_length // 2, 2)
    feasible = (d for d in range(2, max_distance) if 2**code_length / num_classes <= math.comb(code_length, d - 1))
    return next(feasible, max_distance)


class HashNetwork(Network):
    """Maps features to real vectors whose signs are the hash code."""

    batch_size = 128
    centre: Tensor

    def __init__(self, dim: int, num_known: int, code_length: int) -> None:
        super().__init__()
        self.separation = compute_centre_separation(code_length, num_known)
        self.register_buffer("centre", torch.zeros(dim))
        self.projection = nn.Linear(dim, FEATURE_WIDTH)
        self.prototypes = nn.Parameter(torch.zeros(num_known, PROTOTYPES_PER_CLASS, FEATURE_WIDTH))
        self.head = nn.Sequential(
            nn.Linear(FEATURE_WIDTH, HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, BOTTLENECK_WIDTH),
            nn.BatchNorm1d(BOTTLENECK_WIDTH),
            nn.GELU(),
            nn.Linear(BOTTLENECK_WIDTH, code_length, bias=False),
        )

    @torch.no_grad()
    def initialize_parameters(self, features: Tensor, labels: Tensor) -> None:
        self.centre.copy_(functional.normalize(features).mean(0))
        for label, prototypes in enumerate(self.prototypes):
            members = features[labels == label]
            prototypes.copy_(self._project_features(members[torch.arange(PROTOTYPES_PER_CLASS) % len(members)]))

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self._project_features(features))

    def compute_hash_centres(self) -> Tensor:
        return self.head(self.prototypes.mean(1))

    def get_default_step_count(self, batches_per_epoch: int) -> int:
        return min(max(STEPS_PER_CLASS * len(self.prototypes), MIN_STEPS), MAX_STEPS)

    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        projected = self._project_features(batch.features)
        # One pass, so that samples and centres are normalised alike in training and in evaluation.
        hashed = self.head(torch.cat([projected, self.prototypes.mean(1)]))
        codes, centres = hashed[: len(projected)], hashed[len(projected) :]
        return (
            functional.cross_entropy(self._compute_prototype_logits(projected, progress), batch.labels)
            + CENTRE_WEIGHT * self._compute_centre_loss(centres)
            + CODE_WEIGHT * functional.cross_entropy(_compute_cosines(codes, centres) / CODE_TEMPERATURE, batch.labels)
        )

    def compute_class_logits(self, batch: TrainingBatch) -> Tensor:
        return self(batch.features).sign() @ self.compute_hash_centres().sign().T

    def create_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def get_learning_rate_factor(self, progress: float) -> float:
        if progress < WARM_UP_FRACTION:
            return FIRST_RATE_FACTOR + (1 - FIRST_RATE_FACTOR) * progress / WARM_UP_FRACTION
        return LAST_RATE_FACTOR + (1 - LAST_RATE_FACTOR) * (1 + math.cos(math.pi * progress)) / 2

    def _project_features(self, features: Tensor) -> Tensor:
        # About unit variance in each dimension, whatever the encoder's scale.
        standardized = (functional.normalize(features) - self.centre) * len(self.centre) ** 0.5
        return functional.gelu(self.projection(standardized))

    def _compute_prototype_logits(self, projected: Tensor, progress: float) -> Tensor:
        distances = (2 - 2 * _compute_cosines(projected, self.prototypes.flatten(0, 1))).clamp(min=1e-6).sqrt()
        similarities = torch.log((distances + 1) / (distances + 1e-4))
        if self.training:
            # Seeded by the step, so that a resumed fit draws the same masks.
            draws = torch.rand(similarities.shape, generator=torch.Generator().manual_seed(int(progress * 2**31)))
            similarities = similarities * (draws >= PROTOTYPE_DROPOUT).to(similarities)
        own = similarities.unflatten(1, (-1, PROTOTYPES_PER_CLASS)).sum(2)
        return own + OTHER_CLASS_WEIGHT * (own.sum(1, keepdim=True) - own)

    def _compute_centre_loss(self, centres: Tensor) -> Tensor:
        """Keep the centres `separation` bits apart, and each of their entries near ±1."""
        bits = torch.tanh(CENTRE_SHARPNESS * centres)
        distances = (0.95 * bits.shape[1] - bits @ bits.T) / 2  # tanh never quite reaches 1
        separation_loss = 2 * (self.separation - distances).relu().triu(1).sum() / len(bits)
        return separation_loss + (1 - bits.abs()).mean()


def _compute_cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return functional.normalize(rows) @ functional.normalize(columns).T
