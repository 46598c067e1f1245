"""DAA's adapter, its two losses, and its warm-up on simulated unknowns."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.core.types import Array
from ittd.vectors import class_sums, compute_principal_axes, normalize

CONTRAST_TEMPERATURE = 0.1
WARM_UP_BATCH_SIZE = 128
WARM_UP_LEARNING_RATE = 1e-3
WARM_UP_KNOWN_WEIGHT, WARM_UP_CONTRAST_WEIGHT = 1000.0, 10.0
MIX_RANGE = (0.3, 0.7)
# Features have unit length whatever their size, so scales are those of the paper's 768 dimensions. Otherwise
# the same settings would train a small encoder's adapter a hundred times as fast.
PAPER_DIM = 768
NOISE_LENGTH = 0.02 * PAPER_DIM**0.5
FEATURE_LENGTH = 6.0  # the squared error is that of features this long, at which the paper's 1000 : 2 is balanced
SAMPLES_PER_AXIS = 20  # with fewer, the axes overfit the training samples
HIDDEN_SCALE = 0.045  # the root mean square of a hidden unit's input; it keeps the test-time step stable


class Adapter(nn.Module):
    """r + W₂·relu(W₁r), which starts as the identity. Gradients train W₂."""

    def __init__(self, dim: int, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        down = torch.tensor(rng.uniform(-1, 1, (width, dim)) / PAPER_DIM**0.5, dtype=torch.float32)
        self.down = nn.Parameter(down, requires_grad=False)
        self.up = nn.Parameter(torch.zeros(dim, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + (features @ self.down.T).relu() @ self.up.T

    def embed(self, features: Array) -> Array:
        """Return the normalised output without gradients. On one sample, NumPy has less overhead than torch."""
        down, up = self.down.detach().numpy(), self.up.detach().numpy()
        return normalize(features + np.maximum(features @ down.T, 0) @ up.T)

    def copy_frozen(self) -> "Adapter":
        return copy.deepcopy(self).requires_grad_(False)

    @torch.no_grad()
    def damp_variation(self, features: Array, labels: Array) -> None:
        """Shrink the directions along which the samples of one class differ most, with a pair of units for each.

        Random units carry so little of the input that training them only shifts all outputs alike.
        """
        sizes = np.maximum(np.bincount(labels), 1)
        residuals = features - (class_sums(features, labels, len(sizes)) / sizes[:, None])[labels]
        if not (mean_variance := np.square(residuals).mean()) > 1e-12:
            return
        axes = compute_principal_axes(residuals, min(min(self.down.shape) // 2, len(labels) // SAMPLES_PER_AXIS))
        variances = np.square(residuals @ axes.T).mean(0) + mean_variance
        shrinkage = np.sqrt(variances.min(initial=np.inf) / variances) - 1
        gains = HIDDEN_SCALE / np.sqrt(np.square(features @ axes.T).mean(0) + mean_variance)
        down, up = axes * gains[:, None], axes.T * shrinkage / gains
        self.down[: 2 * len(axes)] = torch.tensor(np.vstack([down, -down]))  # relu(x) − relu(−x) = x
        self.up[:, : 2 * len(axes)] = torch.tensor(np.hstack([up, -up]))


def compute_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each row's mean squared error, scaled to FEATURE_LENGTH and PAPER_DIM."""
    return (outputs - targets).square().sum(1) * FEATURE_LENGTH**2 / PAPER_DIM


def compute_contrast_loss(outputs: Tensor, candidates: Tensor, rows: Tensor) -> Tensor:
    """Return the cross-entropy of each output's cosines to the unit `candidates`, with `rows` as the targets."""
    logits = functional.normalize(outputs) @ candidates.T / CONTRAST_TEMPERATURE
    return functional.cross_entropy(logits, rows, reduction="none")


def compute_warm_up_loss(
    adapter: Adapter, initial_adapter: Adapter, real: Tensor, augmented: Tensor, prototypes: Tensor
) -> Tensor:
    """Return the squared error of `real` from `initial_adapter`, plus the contrast loss of two `augmented` views."""
    first, second = adapter(augmented)
    unknown = compute_contrast_loss(
        first, torch.cat([functional.normalize(second), prototypes]), torch.arange(len(first))
    )
    known = compute_squared_error(adapter(real), initial_adapter(real))
    return WARM_UP_KNOWN_WEIGHT * known.mean() + WARM_UP_CONTRAST_WEIGHT * unknown.mean()


def warm_up_adapter(
    adapter: Adapter, features: Array, prototypes: Array, steps: int, rng: np.random.Generator
) -> list[float]:
    """Train on simulated unknowns, which are noisy mixes of two training features.

    Returns:
        The loss at each step.
    """
    optimizer = torch.optim.Adam([adapter.up], WARM_UP_LEARNING_RATE)
    size, dim = WARM_UP_BATCH_SIZE, features.shape[1]
    initial_adapter, known, losses = adapter.copy_frozen(), torch.tensor(prototypes), []
    for _ in range(steps):
        first, second = features[rng.integers(len(features), size=(2, size))]
        mix_weight = rng.uniform(*MIX_RANGE, (size, 1)).astype(np.float32)
        noise = rng.standard_normal((2, size, dim), np.float32) * NOISE_LENGTH / dim**0.5
        augmented = torch.tensor(normalize(normalize(mix_weight * first + (1 - mix_weight) * second) + noise))
        loss = compute_warm_up_loss(adapter, initial_adapter, torch.tensor(first), augmented, known)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
