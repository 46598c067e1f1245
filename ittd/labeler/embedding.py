"""The space in which the labeler compares samples. It depends on the samples, and on no answer."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ittd.core.types import Array
from ittd.labeler.samples import Samples
from ittd.vectors import normalize, sample_per_class

DIMENSION = 256
SHRINKAGE = 1.5  # multiples of the mean variance that are added to every direction before whitening
NEIGHBOR_COUNT = 10
MUTUAL_WEIGHT, ONE_SIDED_WEIGHT = 0.375, 0.045  # of a neighbour that does, or does not, have the sample as a neighbour
SMOOTHED_SHARE = 0.7
GRAPH_TRAINING_COUNT = 2000  # the most training samples in the neighbour graph
BLOCK_SIZE = 1024


class Embeddings(NamedTuple):
    """Samples in the labeler's space, one row each.

    Attributes:
        plain: Unit vectors.
        smoothed: Unit vectors, averaged with those of the neighbours.
        neighbors: Indices of the nearest graph nodes, which never include the sample itself.
        similarities: The cosines of `plain` to those nodes.
    """

    plain: Array
    smoothed: Array
    neighbors: Array
    similarities: Array

    def select_rows(self, rows: Array | slice) -> "Embeddings":
        return Embeddings(*(column[rows] for column in self))


def concatenate_embeddings(parts: list[Embeddings]) -> Embeddings:
    return Embeddings(*map(np.concatenate, zip(*parts, strict=True)))


def sum_by_class(rows: Array, classes: Array, weights: Array, class_count: int) -> Array:
    """Return the weighted sum of each class's rows."""
    membership = (weights.astype(np.float32), classes, np.arange(len(classes) + 1))
    return sparse.csc_array(membership, (class_count, len(classes))) @ rows


def compute_whitening(scatter: Array, shrinkage: float) -> Array:
    """Return a matrix that whitens rows with this scatter matrix, up to a factor."""
    mean_variance = max(np.trace(scatter) / len(scatter), 1e-6)
    regularized = scatter / mean_variance + shrinkage * np.eye(len(scatter), dtype=scatter.dtype)
    return linalg.inv(linalg.cholesky(regularized), assume_a="upper triangular")


class FeatureSpace:
    """Whitens features by the training classes, and smooths them over a neighbour graph.

    The graph's nodes are the pool's samples, in order, and then the training samples `graph_training_rows`.
    """

    def __init__(self, training_features: Array, training_classes: Array, pool: Samples) -> None:
        class_count = int(training_classes.max(initial=-1)) + 1
        rows_per_class = max(GRAPH_TRAINING_COUNT // max(class_count, 1), 1)
        self.graph_training_rows = sample_per_class(training_classes, rows_per_class, np.random.default_rng(0))
        self._pool_ids = pool.ids
        parts = [part for part in (pool.features, training_features[self.graph_training_rows]) if len(part)]
        features = normalize(np.concatenate(parts or [np.zeros((0, 1))]).astype(np.float32))
        # Centre as if one more class lay at the origin, so that a lone class keeps its direction. In a cold start,
        # each sample counts as a class.
        group_count = class_count or len(features)
        self._mean = features.sum(0) / max(len(features), 1) * (group_count / (group_count + 1))
        self._projection = _fit_projection(features - self._mean, training_features, training_classes)
        self._plain = self.project_features(features)
        self._neighbor_count = min(NEIGHBOR_COUNT, math.isqrt(len(features)) // 2)
        neighbors, similarities = self._find_neighbors(self._plain, is_graph=True)
        self._radii = similarities.min(1, initial=1)
        self._first_pass = normalize(self._plain + self._build_edges(neighbors, similarities) @ self._plain)
        self.nodes = self._smooth_embeddings(self._plain, neighbors, similarities)

    def project_features(self, features: Array) -> Array:
        """Return the `plain` vectors of features."""
        if not len(features):
            return np.zeros((0, self._projection.shape[1]), np.float32)
        return normalize((normalize(features.astype(np.float32)) - self._mean) @ self._projection)

    def embed_features(self, features: Array) -> Embeddings:
        """Embed samples that are not nodes of the graph."""
        plain = self.project_features(features)
        return self._smooth_embeddings(plain, *self._find_neighbors(plain, is_graph=False))

    def embed_samples(self, samples: Samples) -> Embeddings:
        """Embed samples, in or outside the pool."""
        rows = self.find_pool_rows(samples.ids)
        return self.merge_embeddings(rows, self.embed_features(samples.features[rows < 0]))

    def merge_embeddings(self, pool_rows: Array, outside: Embeddings) -> Embeddings:
        """Return the embeddings of these pool rows, with the next row of `outside` for each -1."""
        is_inside = pool_rows >= 0
        joined = concatenate_embeddings([self.nodes.select_rows(pool_rows[is_inside]), outside])
        return joined.select_rows(np.argsort(np.argsort(~is_inside, kind="stable")))

    def find_pool_rows(self, ids: Array) -> Array:
        """Return each id's row in the pool, or -1."""
        return np.where(np.isin(ids, self._pool_ids), np.searchsorted(self._pool_ids, ids), -1)

    def _find_neighbors(self, plain: Array, is_graph: bool) -> tuple[Array, Array]:
        count = self._neighbor_count
        neighbors, similarities = np.zeros((len(plain), count), np.int32), np.zeros((len(plain), count), np.float32)
        for start in range(0, len(plain) if count else 0, BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            cosines = plain[block] @ self._plain.T
            if is_graph:
                np.fill_diagonal(cosines[:, block], -np.inf)
            neighbors[block] = np.argpartition(cosines, -count)[:, -count:]
            similarities[block] = np.take_along_axis(cosines, neighbors[block], 1)
        return neighbors, similarities

    def _build_edges(self, neighbors: Array, similarities: Array) -> sparse.csr_array:
        is_mutual = similarities >= self._radii[neighbors] - 1e-6
        weights = (np.where(is_mutual, MUTUAL_WEIGHT, ONE_SIDED_WEIGHT) * (similarities > 0)).astype(np.float32)
        offsets = np.arange(len(neighbors) + 1) * self._neighbor_count
        return sparse.csr_array((weights.ravel(), neighbors.flatten(), offsets), (len(neighbors), len(self._plain)))

    def _smooth_embeddings(self, plain: Array, neighbors: Array, similarities: Array) -> Embeddings:
        second_pass = normalize(plain + self._build_edges(neighbors, similarities) @ self._first_pass)
        smoothed = normalize((1 - SMOOTHED_SHARE) * plain + SMOOTHED_SHARE * second_pass)
        return Embeddings(plain, smoothed, neighbors, similarities)


def _fit_projection(centered: Array, training_features: Array, training_classes: Array) -> Array:
    """Whiten by the within-class covariance of the training samples, then keep the principal axes of `centered`."""
    whitening = np.eye(centered.shape[1], dtype=np.float32)
    if len(training_features):
        rows, counts = normalize(training_features.astype(np.float32)), np.bincount(training_classes)
        means = sum_by_class(rows, training_classes, 1 / counts[training_classes], len(counts))
        residuals = rows - means[training_classes]
        whitening = compute_whitening(residuals.T @ residuals, SHRINKAGE)
    if centered.shape[1] <= DIMENSION:
        return whitening
    rows = normalize(centered @ whitening)
    return whitening @ np.linalg.eigh(rows.T @ rows).eigenvectors[:, -DIMENSION:]
