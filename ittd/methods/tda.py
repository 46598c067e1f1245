"""TDA: a training-free dynamic adapter (Karmanov et al., CVPR 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ittd.core.types import Array, Context, Observation, Prediction, require_positive
from ittd.methods.parts.entropy_cache import EntropyCache
from ittd.methods.parts.limits import check_class_limit
from ittd.methods.parts.views import LOGIT_SCALE, compute_affinity, pool_confident_views
from ittd.methods.zero_shot import ZeroShot
from ittd.vectors import compute_entropy, normalize_entropy


@dataclass
class TDA(ZeroShot):
    """Adds the affinities to cached confident samples to CLIP's logits, and subtracts those to uncertain ones.

    A class added in mid-stream starts with empty caches. The defaults are the authors' for ImageNet.

    Args:
        alpha: Weight of the positive cache.
        beta: Sharpness of the positive cache.
        capacity: Positive entries per class.
        negative_alpha: Weight of the negative cache; 0 switches it off.
        negative_beta: Sharpness of the negative cache.
        negative_capacity: Negative entries per class.
        negative_entropy: The range of normalised entropy that enters the negative cache.
        negative_probability: A negative entry counts against the classes with a probability in this range.
    """

    name = "tda"
    saves = ("positive", "negative", "negative_classes")
    alpha: float = 2.0
    beta: float = 5.0
    capacity: int = 3
    negative_alpha: float = 0.117
    negative_beta: float = 1.0
    negative_capacity: int = 2
    negative_entropy: tuple[float, float] = (0.2, 0.5)
    negative_probability: tuple[float, float] = (0.03, 1.0)

    def __post_init__(self) -> None:
        require_positive(self, "capacity", "negative_capacity")

    def start(self, context: Context) -> None:
        check_class_limit(self.name, len(context.known))
        super().start(context)
        num_classes, dim = self.text.shape
        self.positive = EntropyCache(num_classes, self.capacity, dim)
        self.negative = EntropyCache(num_classes, self.negative_capacity, dim)
        self.negative_classes = np.zeros((num_classes * self.negative_capacity, num_classes), np.float32)

    def step(self, x: Observation) -> Prediction:
        feature, logits, probabilities = pool_confident_views(x, self.text)
        row, view_entropy = int(logits.argmax()), float(compute_entropy(probabilities))
        self.positive.insert_feature(row, feature, view_entropy)
        low, high = self.negative_entropy
        if low < normalize_entropy(view_entropy, len(logits)) < high:
            slot = self.negative.insert_feature(row, feature, view_entropy)
            if slot is not None:
                low, high = self.negative_probability
                self.negative_classes[slot] = (low < probabilities) & (probabilities < high)
        return self.decide(logits + self._compute_cache_logits(feature))

    def logits(self, batch: Sequence[Observation]) -> Array:
        features = self.pool_views(batch, self.text)
        logits = LOGIT_SCALE * features @ self.text.T
        return logits + self._compute_cache_logits(features) if self.positive.filled.any() else logits

    def add_class_row(self) -> None:
        self.positive.add_class_row()
        self.negative.add_class_row()
        self.negative_classes = np.pad(self.negative_classes, ((0, self.negative_capacity), (0, 1)))

    def _compute_cache_logits(self, features: Array) -> Array:
        affinities = compute_affinity(features @ self.positive.features.T, self.alpha, self.beta)
        class_shape = (-1, self.capacity)
        positive_logits = np.vecdot(
            affinities.reshape(features.shape[:-1] + class_shape), self.positive.filled.reshape(class_shape)
        )
        negative_affinities = compute_affinity(
            features @ self.negative.features.T, self.negative_alpha, self.negative_beta
        )
        return positive_logits - negative_affinities @ self.negative_classes
