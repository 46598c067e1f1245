"""The stream method's candidate clusters, and which of them the labels have resolved."""

import numpy as np

from ittd.core.types import Array
from ittd.labeler.embedding import sum_by_class
from ittd.vectors import normalize

TYPICAL_QUANTILE = 0.25


class CandidateClusters:
    """A member is *typical* unless it is among the `TYPICAL_QUANTILE` of its cluster that is farthest from the centre.

    A label on a typical member resolves the cluster, and the classifier then names all members. Any other cluster is
    *open*: it keeps its members, so that labelling an outlier does not rename the rest.

    Args:
        vectors: The smoothed vectors of the pool.
        clusters: The cluster of each; negative for none.
    """

    def __init__(self, vectors: Array, clusters: Array) -> None:
        vectors, clusters = vectors[clusters >= 0], clusters[clusters >= 0]
        self._ids, rows = np.unique(clusters, return_inverse=True)
        self._centers = normalize(sum_by_class(vectors, rows, np.ones(len(rows)), len(self._ids)))
        cosines = self.compute_centrality(vectors, clusters)
        self._thresholds = np.array(
            [np.quantile(cosines[rows == row], TYPICAL_QUANTILE) for row in range(len(self._ids))]
        )

    def compute_centrality(self, vectors: Array, clusters: Array) -> Array:
        """Return each vector's cosine to its cluster's centre, or 1 if the pool has no member of that cluster."""
        cosines, has_center = np.ones(len(clusters), np.float32), np.isin(clusters, self._ids)
        cosines[has_center] = np.vecdot(
            vectors[has_center], self._centers[self._ids.searchsorted(clusters[has_center])]
        )
        return cosines

    def find_typical(self, vectors: Array, clusters: Array) -> Array:
        """Return a mask of the typical members."""
        thresholds, has_center = np.zeros(len(clusters)), np.isin(clusters, self._ids)
        thresholds[has_center] = self._thresholds[self._ids.searchsorted(clusters[has_center])]
        return (clusters >= 0) & (self.compute_centrality(vectors, clusters) >= thresholds - 1e-6)
