"""Proposes clusters of samples in the memory that would score higher under a new component."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ittd.core.types import Array
from ittd.methods.evidence.assignment import ComponentAssignment
from ittd.methods.evidence.constants import ITERATION_COUNT, MIN_CLUSTER_SIZE
from ittd.methods.evidence.geometry import compute_leave_one_out_similarities
from ittd.methods.evidence.mixture import MixtureComponents

SEEDS_PER_SPLIT = 4  # candidate clusters that grow from a sample, for each one that is split from a component
OUTLIER_COUNT = 16


class MemoryClusters(NamedTuple):
    """Possibly overlapping sets of memory rows. The first five arrays have one entry per (cluster, member) pair."""

    clusters: Array
    rows: Array
    similarities: Array  # leave-one-out, to the cluster's centre
    margins: Array  # the member's score under the cluster, minus its score under its parent
    parents: Array  # the component that the member would have without the cluster
    held_out_counts: Array  # per cluster: the held-out samples for which it has the highest score
    component_indices: Array | None = None  # per cluster, if the clusters are existing components

    @property
    def cluster_count(self) -> int:
        return len(self.held_out_counts)

    @property
    def sizes(self) -> Array:
        return np.bincount(self.clusters, minlength=self.cluster_count)

    def get_members(self, cluster: int) -> Array:
        return self.rows[self.clusters == cluster]

    def average_entries(self, values: Array) -> Array:
        return np.bincount(self.clusters, values, self.cluster_count) / np.maximum(self.sizes, 1)

    def count_parents(self, component_count: int) -> Array:
        """Return the number of members with each parent, shaped (clusters, components)."""
        cells = self.clusters * component_count + self.parents
        return np.bincount(cells, minlength=self.cluster_count * component_count).reshape(
            self.cluster_count, component_count
        )

    def sum_points(self, points: Array, entries: Array | slice = slice(None)) -> Array:
        pairs = self.clusters[entries], self.rows[entries]
        return sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), (self.cluster_count, len(points))) @ points

    def select_representatives(self, is_excluded: Array) -> Array:
        """Return each cluster's most central member, preferring rows that are not excluded."""
        costs = np.where(is_excluded[self.rows], np.inf, -(self.similarities + self.margins / 4))
        return self.rows[self.find_quantile_entries(costs, 0)]

    def find_quantile_entries(self, values: Array, quantile: float) -> Array:
        """Return, for each cluster, the index of the entry at this `quantile` of its `values`."""
        order, sizes = np.lexsort((values, self.clusters)), self.sizes
        return order[sizes.cumsum() - sizes + (quantile * (sizes - 1)).astype(np.int64)]


def get_component_clusters(assignment: ComponentAssignment, indices: Array) -> MemoryClusters:
    """Return the members of the non-empty components at the ascending `indices`, as clusters.

    A smaller component in `indices` cannot be a parent; otherwise both halves of a split class would have low margins.
    """
    rows = np.flatnonzero(np.isin(assignment.assignments, indices))
    components, scores = assignment.assignments[rows], assignment.scores[:, rows]
    own_scores, clusters = scores[components, np.arange(len(rows))], indices.searchsorted(components)
    scores[~assignment.find_competitors(indices)[clusters].T] = -np.inf
    similarities, margins = own_scores - assignment.priors[components], own_scores - scores.max(0)
    held_out_counts = assignment.held_out_counts[indices]
    return MemoryClusters(clusters, rows, similarities, margins, scores.argmax(0), held_out_counts, indices)


def find_outliers(assignment: ComponentAssignment, is_excluded: Array) -> MemoryClusters:
    """Return the samples with the lowest similarity to their components, as clusters of size 1."""
    similarities = assignment.similarities
    rows = np.flatnonzero(~is_excluded)[np.argsort(similarities[~is_excluded], kind="stable")[:OUTLIER_COUNT]]
    zeros = np.zeros(len(rows))
    return MemoryClusters(np.arange(len(rows)), rows, similarities[rows], zeros, assignment.assignments[rows], zeros)


def propose_clusters(
    assignment: ComponentAssignment,
    neighbors: Array,
    neighbor_similarities: Array,
    seed_count: int,
    is_excluded: Array,
    rng: np.random.Generator,
) -> MemoryClusters:
    """Return clusters that overlap little and contain no excluded row.

    Most are initialised at samples that are more similar to their neighbours than to their components. That misses
    a large class near another class, so the other clusters are initialised by splitting a component.
    """
    components, points, own = assignment.components, assignment.memory.points, assignment.similarities
    seed_scores = (neighbor_similarities - (own[neighbors] + own[:, None]) / 2).mean(1)
    seeds = _select_seeds(np.argsort(-seed_scores, kind="stable"), neighbors, is_excluded, seed_count)
    seeded = np.arange(len(seeds))
    splits = _split_components(assignment, seed_count // SEEDS_PER_SPLIT, rng)
    weights = np.vstack([np.zeros((len(seeds), len(points)), np.float32), *splits])
    min_sizes = weights.sum(1)
    for iteration in range(ITERATION_COUNT):
        weights[seeded[:, None], neighbors[seeds, : 1 if iteration else -1]] = 1
        weights[seeded, seeds] = 2
        sizes = np.maximum(weights.sum(1) * bool(iteration), min_sizes)
        centers, priors, similarities = fit_clusters(components, points, weights, sizes)
        margins = similarities + priors[:, None] - assignment.best_scores
        margins[:, is_excluded] = -1
        weights = (margins > 0).astype(np.float32)
        if iteration < ITERATION_COUNT - 1:
            for cluster in np.flatnonzero(weights.sum(1) < min_sizes / 2):
                weights[cluster, np.argsort(-margins[cluster])[: int(min_sizes[cluster] / 2)]] = 1
    weights[seeded, seeds] += ~weights[seeded].any(1)
    kept = _suppress_overlaps(weights, np.vecdot(margins, weights))
    pairs = _find_positive_entries(weights[kept])
    held_out_scores = centers[kept] @ assignment.transform.held_out_points.T + priors[kept, None]
    held_out_counts = (held_out_scores > assignment.held_out_best_scores).sum(1)
    parents = assignment.assignments[pairs[1]]
    return MemoryClusters(*pairs, similarities[kept][pairs], margins[kept][pairs], parents, held_out_counts)


def fit_clusters(
    components: MixtureComponents, points: Array, weights: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    """Return the centres, priors and leave-one-out similarities for `weights` shaped (clusters, points)."""
    pairs = _find_positive_entries(weights)
    membership = sparse.csr_array((weights[pairs], pairs), weights.shape)
    sums = membership @ points
    centers = components.compute_centers(sums, weights.sum(1))
    priors = components.compute_priors(np.maximum(sizes, MIN_CLUSTER_SIZE + 1))
    return centers, priors, compute_leave_one_out_similarities(points, membership, sums, centers)


def is_novel_run(components: MixtureComponents, points: Array) -> bool:
    """Return whether `points` gain more than 1 in mean logit under their own mean, as a run of a new class does."""
    _, _, similarities = fit_clusters(components, points, np.ones((1, len(points)), np.float32), np.ones(1))
    return bool(components.concentration * (similarities[0] - (points @ components.centers.T).max(1)).mean() > 1)


def _find_positive_entries(matrix: Array) -> tuple[Array, Array]:
    """Return `np.nonzero(matrix > 0)`, which is several times slower on two dimensions."""
    return np.divmod(np.flatnonzero(matrix > 0), matrix.shape[1])


def _suppress_overlaps(weights: Array, gains: Array) -> list[int]:
    """Select clusters in descending order of `gains`, skipping those of which a third is already covered."""
    is_covered, kept = np.zeros(weights.shape[1], bool), []
    for cluster in np.argsort(-gains, kind="stable"):
        members = np.flatnonzero(weights[cluster] > 0)
        if 3 * is_covered[members].sum() < len(members):
            is_covered[members] = True
            kept.append(cluster)
    return kept


def _select_seeds(ranked_rows: Array, neighbors: Array, is_excluded: Array, count: int) -> Array:
    """Return the first `count` of `ranked_rows` that are not neighbours of a higher-ranked row."""
    is_covered, seeds = is_excluded.copy(), list[int]()
    for row in ranked_rows.tolist():
        if not is_covered[row] and not (seeds and is_covered[neighbors[row]].all()):
            seeds.append(row)
            if len(seeds) == count:
                break
        is_covered[row] = is_covered[neighbors[row]] = True
    return np.array(seeds, np.int64)


def _split_components(assignment: ComponentAssignment, count: int, rng: np.random.Generator) -> list[Array]:
    """Return masks of 40% of each of the `count` components that are most likely to contain two classes.

    A trained component is split along the offset of its members from its training mean, and any other component
    along its first principal axis.
    """
    components, points, counts = assignment.components, assignment.memory.points, assignment.counts
    sizes, base_weights = np.maximum(counts, 1).astype(np.float32), np.maximum(components.base_weights, 1)
    means = assignment.member_sums / sizes[:, None]
    offsets = means - components.base_sums / base_weights[:, None]
    offset_statistics = np.vecdot(offsets, offsets) / (1 / sizes + 1 / base_weights)
    split_scores = np.maximum(offset_statistics - (1 - components.intra_class_similarity), 0)
    split_scores[components.num_trained :] = (counts / (np.median(counts) + 1))[components.num_trained :] / 3
    priorities = split_scores**2 * (counts >= 2 * MIN_CLUSTER_SIZE) * rng.random(len(components))
    masks = []
    for index in np.argsort(-priorities)[: min(count, np.count_nonzero(priorities))]:
        members, direction = np.flatnonzero(assignment.assignments == index), offsets[index]
        centered = points[members] - means[index]
        if index >= components.num_trained:
            direction = centered[rng.integers(len(members))]
            for _ in range(ITERATION_COUNT):
                direction = centered @ direction @ centered
        masks.append(np.zeros(len(points), np.float32))
        masks[-1][members[np.argsort(-(centered @ direction))[: len(members) * 2 // 5]]] = 1
    return masks
