"""Decides which components to close and which candidate clusters to open as classes."""

import numpy as np

from ittd.core.types import Array
from ittd.methods.evidence.assignment import ComponentAssignment
from ittd.methods.evidence.cluster_scoring import ClusterScorer
from ittd.methods.evidence.cluster_search import get_component_clusters, propose_clusters
from ittd.methods.evidence.constants import DEFAULT_MEMORY_SIZE, MIN_CLUSTER_SIZE, SEED_COUNT

HYSTERESIS = 0.5  # in log-odds, between the thresholds for opening and for closing
MAX_CLASS_SIMILARITY = 0.92  # clusters with a higher cosine are one class
MIN_MERGE_SIMILARITY = 0.5  # above it, a closed class is recorded as merged into its nearest class


class StructureUpdate:
    """A planned change to the set of components.

    Args:
        assignment: The current expectation step.
        score_clusters: Computes the evidence.
        threshold: The evidence above which a cluster is opened.

    Attributes:
        is_closed: A mask of the components to close.
        successors: By class id, the class that a closed class is recorded as merged into.
        opened: The member rows and the evidence of each new class.
    """

    def __init__(self, assignment: ComponentAssignment, score_clusters: ClusterScorer, threshold: float) -> None:
        self._assignment, self._score_clusters, self._threshold = assignment, score_clusters, threshold
        self._is_removable = np.zeros(len(assignment.components), bool)
        self.is_closed = self._is_removable.copy()
        self.successors: dict[int, int] = {}
        self.opened: list[tuple[Array, float]] = []

    def close_components(self, is_unnamed: Array, revise: bool) -> None:
        """Update the evidence of the active unnamed components. If `revise`, close those below the threshold."""
        assignment, components = self._assignment, self._assignment.components
        is_tested = is_unnamed & ~components.find_inactive(assignment.memory)
        components.evidence[is_tested] = self._threshold - 2 * HYSTERESIS
        has_members = (assignment.counts > 0) & (assignment.counts + components.base_weights > 1)
        indices = np.flatnonzero(is_tested & has_members)
        if len(indices):
            scores = self._score_clusters(assignment, get_component_clusters(assignment, indices))
            is_duplicate = scores.similarities > MAX_CLASS_SIMILARITY
            components.evidence[indices] = np.where(is_duplicate, components.evidence[indices], scores.evidence)
            is_merged = scores.similarities > MIN_MERGE_SIMILARITY
            pairs = components.class_ids[[indices[is_merged], scores.nearest_components[is_merged]]].tolist()
            self.successors = dict(zip(*pairs, strict=True))
        self._is_removable = is_tested & revise
        self.is_closed = self._is_removable & (components.evidence < self._threshold - HYSTERESIS)

    def open_clusters(self, free_class_count: float, rng: np.random.Generator) -> None:
        """Open the clusters above the threshold. Beyond `free_class_count`, each replaces a class of lower evidence."""
        assignment, memory, components = self._assignment, self._assignment.memory, self._assignment.components
        if assignment.is_labelled.all():
            return
        seed_count = max(SEED_COUNT, SEED_COUNT * len(memory) // DEFAULT_MEMORY_SIZE)
        clusters = propose_clusters(
            assignment, memory.neighbors, memory.similarities, seed_count, assignment.is_labelled, rng
        )
        scores, accepted = self._score_clusters(assignment, clusters), list[int]()
        is_supported = (scores.evidence > self._threshold) & (clusters.sizes >= MIN_CLUSTER_SIZE)
        candidates = np.flatnonzero(is_supported & (scores.similarities < MAX_CLASS_SIMILARITY)).tolist()
        for cluster in sorted(candidates, key=lambda cluster: -scores.evidence[cluster]):
            evidence, cosines = (
                float(scores.evidence[cluster]),
                scores.directions[accepted] @ scores.directions[cluster],
            )
            if (components.rescale_cosines(cosines) > MAX_CLASS_SIMILARITY**2).any():
                continue
            closed_ids = np.setdiff1d(components.class_ids[self.is_closed], components.class_ids[~self.is_closed])
            if len(accepted) >= free_class_count + len(closed_ids):
                removable_evidence = np.where(self._is_removable & ~self.is_closed, components.evidence, np.inf)
                if removable_evidence.min() + HYSTERESIS > evidence:
                    break
                self.is_closed |= components.class_ids == components.class_ids[removable_evidence.argmin()]
            accepted.append(cluster)
            self.opened.append((clusters.get_members(cluster), evidence))
