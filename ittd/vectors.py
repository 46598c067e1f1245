"""Small NumPy helpers for the learners, which run on the CPU whatever device encodes."""

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ittd.core.types import Array, Observation

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

LOGISTIC_ALPHA, LOGISTIC_ITERATIONS = 0.1, 60


def normalize(vectors: Array) -> Array:
    """Scale the last axis to unit length. A zero vector stays zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    if vectors.ndim == 1:  # once per sample, where array operations on one number would double the cost
        return vectors / max(lengths, 1e-12)
    return vectors / np.maximum(lengths, 1e-12)[..., None]


def softmax(logits: Array) -> Array:
    """Return probabilities along the last axis; several times faster than SciPy's on one short row."""
    if logits.ndim == 1:
        weights = np.exp(logits - np.maximum.reduce(logits))
        return weights / np.add.reduce(weights)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def compute_entropy(probabilities: Array) -> Array:
    """Return the entropy in nats along the last axis."""
    return -np.vecdot(probabilities, np.log(np.maximum(probabilities, 1e-30)))


def normalize_entropy(nats: float, num_classes: int) -> float:
    """Return `nats / log2(num_classes)`, as TDA and DPE do. It is at most 0.693."""
    return nats / math.log2(max(num_classes, 2))


def stack_features(observations: Sequence[Observation]) -> Array:
    """Return the unaugmented features as one (samples, dim) matrix."""
    return np.array([observation.features for observation in observations])


def class_sums(features: Array, labels: Array, num_classes: int) -> Array:
    """Return the sum of the rows of each class."""
    sums = np.zeros((num_classes, features.shape[1]), features.dtype)
    np.add.at(sums, labels, features)
    return sums


def sample_per_class(labels: Array, count: int, rng: np.random.Generator) -> Array:
    """Return the sorted indices of at most `count` random rows of each class."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[rank_in_class < count])


def compute_principal_axes(rows: Array, count: int) -> Array:
    """Return at most `count` principal axes of `rows`, as unit rows."""
    from sklearn.decomposition import PCA  # imported lazily, since most runs do not need it

    count = min(count, len(rows) - 1, rows.shape[1])
    solver = "full" if len(rows) <= rows.shape[1] else "covariance_eigh"
    with np.errstate(invalid="ignore"):  # the explained variance ratio is 0 / 0 for constant rows
        return PCA(count, svd_solver=solver).fit(rows).components_ if count else rows[:0].copy()


def fit_logistic_probe(features: Array, labels: Array) -> "LogisticRegression":
    """Fit a class-balanced logistic regression. `labels` must contain at least two classes."""
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(alpha=LOGISTIC_ALPHA, class_weight="balanced", max_iter=LOGISTIC_ITERATIONS)
    with warnings.catch_warnings(action="ignore"):  # `max_iter` intentionally stops it before convergence
        return regression.fit(features, labels)
