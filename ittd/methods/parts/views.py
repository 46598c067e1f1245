"""Pooling of augmented views, as TDA and DPE do it."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array, Observation
from ittd.vectors import compute_entropy, normalize, softmax

LOGIT_SCALE = 100.0
CONFIDENT_FRACTION = 0.1


class PooledViews(NamedTuple):
    """Means over the confident views. As in the papers, the feature is not normalised again."""

    feature: Array
    logits: Array
    probabilities: Array


def pool_confident_views(x: Observation, text: Array) -> PooledViews:
    """Average the CONFIDENT_FRACTION of the views with the lowest entropy, or return the only view."""
    if x.views is None:
        feature = normalize(x.features)
        logits = LOGIT_SCALE * (text @ feature)
        return PooledViews(feature, logits, softmax(logits))
    views = normalize(x.views)
    logits = LOGIT_SCALE * (views @ text.T)
    probabilities = softmax(logits)
    kept = np.argsort(compute_entropy(probabilities), kind="stable")[: max(int(CONFIDENT_FRACTION * len(views)), 1)]
    return PooledViews(views[kept].mean(0), logits[kept].mean(0), probabilities[kept].mean(0))


def compute_affinity(similarity: Array, alpha: float, beta: float) -> Array:
    """Return the cache kernel α·exp(−β(1 − similarity))."""
    return alpha * np.exp(beta * (similarity - 1))
