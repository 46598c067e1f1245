"""Estimators of similarities between unit vectors and the means of clusters."""

import numpy as np
from scipy import linalg, sparse

from ittd.core.types import Array
from ittd.methods.evidence.constants import MAX_INTRA_CLASS_SIMILARITY

MIN_RELATIVE_SIMILARITY = 0.25  # the lower bound of a cluster's intra-class similarity, relative to the calibrated one


def compute_distance_scale(intra_class_similarity: float) -> float:
    """Return the factor on cosine distances that lowers `intra_class_similarity` to MAX_INTRA_CLASS_SIMILARITY."""
    return max((1 - MAX_INTRA_CLASS_SIMILARITY) / (1 - intra_class_similarity), 1)


def rescale_cosines(cosines: Array, intra_class_similarity: float) -> Array:
    """Apply `compute_distance_scale` to `cosines`, and clip them to [0, 1]."""
    return np.clip(1 - (1 - cosines) * compute_distance_scale(intra_class_similarity), 0, 1)


def estimate_directions(sums: Array, counts: Array, intra_class_similarity: float) -> Array:
    """Return rows whose dot products estimate the cosines between the clusters' population means.

    Normalising a sum of few samples would underestimate those cosines, because sampling noise adds to its length.
    """
    pair_counts = counts * np.maximum(counts - 1, 0)
    similarities = (np.vecdot(sums, sums) - counts + 2 * intra_class_similarity) / (pair_counts + 2)
    similarities = np.maximum(similarities, intra_class_similarity * MIN_RELATIVE_SIMILARITY)
    return sums / (np.maximum(counts, 1) * np.sqrt(similarities)).astype(np.float32)[..., None]


def build_membership(clusters: Array, cluster_count: int, weights: Array | None = None) -> sparse.csr_array:
    """Return a (clusters, samples) matrix that holds each sample's weight in the row of its cluster."""
    weights = np.ones(len(clusters), np.float32) if weights is None else weights
    samples = np.flatnonzero(weights)
    return sparse.csr_array((weights[samples], (clusters[samples], samples)), (cluster_count, len(clusters)))


def compute_leave_one_out_similarities(
    points: Array, membership: sparse.csr_array, sums: Array, centers: Array
) -> Array:
    """Return `centers @ points.T`, with each member removed from the centre that it is compared with.

    In hundreds of dimensions, any few samples have a high similarity to a mean that includes them.
    """
    similarities = centers @ points.T
    entries = membership.tocoo()
    (clusters, samples), weights = entries.coords, entries.data
    center_norms, sum_norms = (np.sqrt(np.vecdot(rows, rows) + 1e-12)[clusters] for rows in (centers, sums))
    dots = similarities[clusters, samples] * sum_norms / center_norms - weights
    squared_norms = np.maximum(sum_norms**2 - weights * (2 * dots + weights), 1e-3)
    similarities[clusters, samples] = center_norms * dots / np.sqrt(squared_norms)
    return similarities


def compute_whitening_matrix(covariance: Array) -> Array:
    """Return a matrix W for which `W.T @ covariance @ W` is the identity."""
    factor = linalg.cholesky(covariance.astype(np.float32), check_finite=False)
    return np.ascontiguousarray(linalg.lapack.strtri(factor)[0])
