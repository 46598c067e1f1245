"""Ridge regression on one-hot labels, and what leaving out one label says about it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ittd.core.types import Array
from ittd.labeler.embedding import sum_by_class
from ittd.vectors import normalize

RIDGE_PENALTY = 0.3


class Moments(NamedTuple):
    """Weighted sums over labelled vectors: of their outer products, and by class of the vectors and the weights."""

    gram: Array
    sums: Array
    masses: Array

    def add_moments(self, other: "Moments") -> "Moments":
        return Moments(*map(np.add, self, other))

    def map_classes(self, classes: Array, class_count: int) -> "Moments":
        """Return the moments after class k has become `classes[k]`."""
        sums = sum_by_class(self.sums, classes, np.ones(len(classes)), class_count)
        return Moments(self.gram, sums, np.bincount(classes, self.masses, class_count).astype(np.float32))

    def compute_scatter(self) -> Array:
        """Return the within-class scatter matrix, with a diagonal term that outweighs the rounding errors."""
        scaled_sums = self.sums / np.sqrt(np.maximum(self.masses, 1e-6))[:, None]
        jitter = np.float32(1e-5 * self.masses.sum()) * np.eye(len(self.gram), dtype=np.float32)
        return self.gram - scaled_sums.T @ scaled_sums + jitter

    def compute_z_scores(self, vectors: Array, classes: Array, weights: Array) -> Array:
        """Return each included vector's cosine to the rest of its class, standardised over all classes."""
        cosines, rows = vectors @ normalize(self.sums).T, np.arange(len(vectors))
        cosines[rows, classes] = np.vecdot(vectors, normalize(self.sums[classes] - weights[:, None] * vectors))
        return (cosines[rows, classes] - cosines.mean(1)) / (cosines.std(1) + 1e-3)


def compute_moments(vectors: Array, classes: Array, weights: Array, class_count: int) -> Moments:
    scaled = vectors * np.sqrt(weights, dtype=np.float32)[:, None]
    masses = np.bincount(classes, weights, class_count).astype(np.float32)
    return Moments(scaled.T @ scaled, sum_by_class(vectors, classes, weights, class_count), masses)


class HeldOutScores(NamedTuple):
    """Each label's regression scores without that label: of its own class, and of the best other class."""

    own: Array
    other: Array


class RidgeRegression:
    """Gives a score near 1 to the class of a vector that is like its labelled ones, and near 0 otherwise."""

    def __init__(self, moments: Moments) -> None:
        penalty = RIDGE_PENALTY * np.eye(len(moments.gram))
        self._inverse = linalg.inv(moments.gram + penalty, assume_a="pos").astype(np.float32)
        self.coefficients = self._inverse @ moments.sums.T
        self.moments = moments

    def compute_relative_coefficients(self) -> Array:
        """Scale each class so that its labels score 1 on average. A lone label among thousands scores far less."""
        fitted_means = np.vecdot(self.moments.sums, self.coefficients.T) / np.maximum(self.moments.masses, 1e-6)
        return self.coefficients / np.maximum(fitted_means, 1e-3)

    def compute_held_out_scores(self, vectors: Array, classes: Array, weights: Array) -> HeldOutScores:
        """Leave out, in closed form, each of these labels, which the regression was fitted on with these weights."""
        leverages = weights * np.vecdot(vectors @ self._inverse, vectors)
        scores, rows = vectors @ self.coefficients, np.arange(len(vectors))
        own = scores[rows, classes] - leverages
        scores[rows, classes] = 0
        return HeldOutScores(own / (1 - leverages), scores.max(1, initial=0) / (1 - leverages))
