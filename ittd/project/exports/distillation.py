"""A kernel classifier that reproduces a table's names and scores from features, with operators that ONNX has."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.core.types import Array

NEIGHBOR_RANK = 10  # The kernel's bandwidth is the median distance to this neighbour.
RIDGE = 0.01
MIN_BANDWIDTH = MIN_SCORE = 1e-4


class KernelHead(nn.Module):
    """Kernel ridge regression of one-hot classes and of scores, on centred unit features.

    The kernel is `1 / (1 + (1 - cosine) / bandwidth)`. The ridge is small, so the reference samples keep their classes.
    """

    mean: Tensor
    references: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bandwidth = 1.0

    def fit(self, features: Array, classes: Array, scores: Array, class_count: int) -> Self:
        """Fit to the reference `features`, with their indices in `classes` and their confidences in `scores`."""
        inputs = torch.tensor(features, dtype=torch.float32)
        self.register_buffer("mean", functional.normalize(inputs).mean(0) * (len(inputs) > 1))
        self.register_buffer("references", self._embed_features(inputs))
        distances = 1 - self.references @ self.references.T
        neighbor_distances = distances.kthvalue(min(NEIGHBOR_RANK + 1, len(inputs))).values
        self.bandwidth = max(float(neighbor_distances.median()), MIN_BANDWIDTH)
        kernel = self._apply_kernel(distances.double()) + RIDGE * torch.eye(len(inputs))
        targets = np.zeros((len(inputs), class_count + 1))
        targets[np.arange(len(inputs)), classes], targets[:, -1] = 1, scores
        self.register_buffer("weights", torch.linalg.solve(kernel, torch.from_numpy(targets)).float())
        return self

    def forward(self, features: Tensor) -> Tensor:
        """Return the regressed vote of each class, scaled so that the largest equals the regressed score."""
        outputs = self._apply_kernel(1 - self._embed_features(features) @ self.references.T) @ self.weights
        votes = outputs[:, :-1].clamp(min=torch.finfo(torch.float32).eps)
        return votes / votes.amax(1, keepdim=True) * outputs[:, -1:].clamp(MIN_SCORE, 1.0)

    def _embed_features(self, features: Tensor) -> Tensor:
        return functional.normalize(functional.normalize(features) - self.mean)

    def _apply_kernel(self, distances: Tensor) -> Tensor:
        return 1 / (1 + distances.clamp(min=0.0) / self.bandwidth)
