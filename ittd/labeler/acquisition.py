"""The acquisition function: ask where a label covers the most expected error."""

from collections.abc import Iterator

import numpy as np

from ittd.core.types import Array
from ittd.labeler.embedding import BLOCK_SIZE, Embeddings

KERNEL_SHARPNESS = 3
CONFUSION_WEIGHT = 0.06  # the cost of confusing trained classes of the mean size; a sample of no named class costs 1
NEW_CLASS_WEIGHT = 4  # of a class without training samples, against one that has them


def compute_kernel(cosines: Array) -> Array:
    return np.exp(KERNEL_SHARPNESS * (cosines - 1))


def compute_class_weights(sizes: Array, is_trained: Array) -> Array:
    """Return the cost of one error in each class. Like the class's F1 score, it is inverse to the class's size."""
    sizes = sizes + 2
    return CONFUSION_WEIGHT * np.where(is_trained, 1, NEW_CLASS_WEIGHT) * sizes.mean() / sizes


def find_nearest(vectors: Array, references: Array) -> tuple[Array, Array]:
    """Return the row of each vector's nearest reference, and the cosine. Without references, the cosine is -1."""
    rows, cosines = np.zeros(len(vectors), int), np.full(len(vectors), -1, np.float32)
    for start in range(0, len(vectors) if len(references) else 0, BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        products = vectors[block] @ references.T
        rows[block], cosines[block] = products.argmax(1), products.max(1)
    return rows, cosines


class NearestLabelCache:
    """The cosine of each of some vectors to its nearest labelled one, kept up to date as labels come and go."""

    def __init__(self, vectors: Array) -> None:
        self._vectors, self._label_ids = vectors, np.zeros(0, np.int64)
        self._nearest_ids, self._cosines = np.zeros(len(vectors), np.int64), np.full(len(vectors), -1, np.float32)

    def compute_cosines(self, label_ids: Array, label_vectors: Array) -> Array:
        is_stale, is_added = ~np.isin(self._nearest_ids, label_ids), ~np.isin(label_ids, self._label_ids)
        self._cosines[is_stale], self._label_ids = -1, label_ids
        for rows, labels in ((np.flatnonzero(is_stale), slice(None)), (np.flatnonzero(~is_stale), is_added)):
            nearest, cosines = find_nearest(self._vectors[rows], label_vectors[labels])
            is_closer = cosines > self._cosines[rows]
            self._nearest_ids[rows[is_closer]] = label_ids[labels][nearest[is_closer]]
            self._cosines[rows[is_closer]] = cosines[is_closer]
        return self._cosines.copy()


def compute_neighbor_kernel(embeddings: Embeddings, nodes: Embeddings) -> Array:
    """Return the kernel between each sample and its neighbours, a (samples, neighbours) matrix."""
    cosines = np.zeros_like(embeddings.similarities)
    for column, neighbors in enumerate(embeddings.neighbors.T):
        cosines[:, column] = np.vecdot(embeddings.smoothed, nodes.smoothed[neighbors])
    return compute_kernel(cosines)


def rank_by_coverage(
    neighborhoods: Array, kernel: Array, coverage: Array, costs: Array, is_eligible: Array
) -> Iterator[tuple[int, float]]:
    """Yield rows and their gains greedily, each as if the earlier ones had been answered.

    Args:
        neighborhoods: For each row, the indices into `coverage` and `costs` of itself and its neighbours.
        kernel: The kernel between each row and its neighbourhood.
        coverage: The kernel between each sample and its nearest labelled one.
        costs: The expected cost of each sample's error.
        is_eligible: The rows that may be yielded.
    """
    coverage, is_eligible, costs = coverage.copy(), is_eligible.copy(), costs[neighborhoods]
    while is_eligible.any():
        gains = np.vecdot(np.maximum(kernel - coverage[neighborhoods], 0), costs)
        row = int(np.where(is_eligible, gains, -1).argmax())
        yield row, float(gains[row])
        coverage[neighborhoods[row]] = np.maximum(coverage[neighborhoods[row]], kernel[row])
        is_eligible[row] = False
