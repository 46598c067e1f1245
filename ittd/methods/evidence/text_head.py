"""Zero-shot classification by class name, adapted to the stream."""

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array
from ittd.methods.evidence.constants import PRIOR_COUNT
from ittd.methods.evidence.geometry import compute_whitening_matrix
from ittd.methods.evidence.memory import SampleMemory
from ittd.vectors import softmax

CLIP_LOGIT_SCALE = 100.0
CENTERING_WEIGHT = 0.7  # the fraction of a name's mean logit that is treated as the bias of that name
DISCRIMINANT_WEIGHT = 0.2
MEAN_PRIOR_COUNT = 16  # shrinks the mean of a short stream toward zero


class TextHead(Stateful):
    """Zero-shot logits plus a linear discriminant that is fitted to the memory's soft pseudo-labels.

    Attributes:
        class_ids: The classes that have a text embedding, in the order of the logits.
    """

    saves = ("class_ids", "text", ("image", "weights"), ("image_bias", "biases"), "mean", "precision")

    def __init__(self, text: Array) -> None:
        self.class_ids = np.arange(len(text))
        self.text: Array = CLIP_LOGIT_SCALE * text.astype(np.float32)
        self.weights: Array = np.zeros_like(self.text)
        self.biases: Array = np.zeros(len(text), np.float32)
        self.mean: Array = np.zeros(text.shape[1], np.float32)
        self.precision: Array = np.zeros((text.shape[1], text.shape[1]), np.float32)

    def compute_logits(self, features: Array, discriminant_scale: float = 1) -> Array:
        text_logits = (features - CENTERING_WEIGHT * self.mean) @ self.text.T
        return text_logits + discriminant_scale * (features @ self.weights.T + self.biases)

    def add_class(self, class_id: int, text: Array) -> None:
        self.keep_classes(self.class_ids[self.class_ids != class_id])
        self.class_ids = np.append(self.class_ids, class_id)
        self.text = np.vstack([self.text, CLIP_LOGIT_SCALE * text], dtype=np.float32)
        self.weights, self.biases = np.pad(self.weights, ((0, 1), (0, 0))), np.pad(self.biases, (0, 1))

    def keep_classes(self, class_ids: Array) -> None:
        is_kept = np.isin(self.class_ids, class_ids)
        for name in ("class_ids", "text", "weights", "biases"):
            setattr(self, name, getattr(self, name)[is_kept])

    def update_precision(self, memory: SampleMemory) -> None:
        """Estimate the inverse of the stream's covariance, with a ridge that decreases with the sample count."""
        centered = memory.features - memory.features.mean(0)
        count, dim = centered.shape
        covariance = centered.T @ centered / count
        ridge = (1 / 2 + dim / count) * np.trace(covariance) / dim + 1e-8
        matrix = compute_whitening_matrix(covariance + ridge * np.eye(dim))
        self.precision = matrix @ matrix.T

    def update_discriminant(self, memory: SampleMemory) -> None:
        """Run one step of expectation maximisation."""
        features, mean = memory.features, memory.features.mean(0)
        self.mean = mean * (len(memory) / (len(memory) + MEAN_PRIOR_COUNT))
        logits = self.compute_logits(features, 1 / 2)  # at full scale, the discriminant reinforces its own errors
        posteriors = softmax(np.maximum(logits, logits.max(1, keepdims=True) - 30))
        one_hot = memory.labels[:, None] == self.class_ids
        posteriors[one_hot.any(1)] = one_hot[one_hot.any(1)]
        counts = posteriors.sum(0)[:, None]
        offsets = (posteriors.T @ features - counts * mean) / (counts + PRIOR_COUNT)
        self.weights = DISCRIMINANT_WEIGHT * offsets @ self.precision
        self.biases = -self.weights @ mean - np.vecdot(self.weights, offsets) / 2
