"""The mixture model. A class has one or more components, each with a mean direction on the unit sphere."""

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array
from ittd.methods.evidence.calibration import Calibration
from ittd.methods.evidence.constants import CONCENTRATION, DUPLICATE_RATIO, MAX_ARCHIVE_WEIGHT, PRIOR_COUNT
from ittd.methods.evidence.geometry import (
    build_membership,
    compute_distance_scale,
    estimate_directions,
    rescale_cosines,
)
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.vectors import normalize

SIZE_PRIOR_WEIGHT = 0.7  # of a component's log size in its logit, when `imbalance` is 1
SIZE_SMOOTHING = 2.0  # added to a size before its logarithm is taken
COLUMNS = {  # attributes by stored key
    "classes": "class_ids",
    "born_as": "initial_class_ids",
    "base": "base_sums",
    "base_weights": "base_weights",
    "sums": "sums",
    "masses": "total_weights",
    "centres": "centers",
    "sizes": "sizes",
    "evidence": "evidence",
}


class MixtureComponents(Stateful):
    """A table with one row per component. Component k belongs to known class k, for k below `num_known`.

    Attributes:
        class_ids: The class of each component.
        initial_class_ids: Its class before any label, or NONE for a component that a label created.
        base_sums: The sum of its training points, or of its members that were evicted from the memory.
        base_weights: The total weight in `base_sums`.
        sums: `base_sums` plus the weighted members in the memory.
        total_weights: The total weight in `sums`.
        centers: Rows whose dot product with a point estimates the cosine to the component's population mean.
        sizes: Its expected number of members in the memory.
        evidence: The latest log-odds that it is a separate class.
        imbalance: From 0, if all components are equally large, to 1.
        concentration: Converts scores to logits.
        num_trained: The number of components with training samples, which is `num_known` or 0.
    """

    saves = (*COLUMNS.items(), ("unevenness", "imbalance"))

    def __init__(self, calibration: Calibration) -> None:
        self.intra_class_similarity = calibration.intra_class_similarity
        self.inter_class_similarity = calibration.inter_class_similarity
        self.duplicate_distance = calibration.duplicate_distance
        self.distance_scale = compute_distance_scale(self.intra_class_similarity)
        self.concentration = CONCENTRATION * self.distance_scale
        self.num_known = len(calibration.counts)
        self.num_trained = self.num_known * bool(calibration.counts.any())
        self.class_ids, self.initial_class_ids = np.arange(self.num_known), np.arange(self.num_known)
        self.base_sums, self.base_weights = calibration.sums.copy(), calibration.counts.copy()
        self.sums, self.total_weights = self.base_sums.copy(), self.base_weights.copy()
        self.centers = self.compute_centers(self.sums, self.total_weights)
        self.sizes, self.evidence = np.zeros(self.num_known, np.float32), np.zeros(self.num_known, np.float32)
        self.imbalance = 0.0

    def __len__(self) -> int:
        return len(self.class_ids)

    @property
    def member_similarity(self) -> float:
        """The typical cosine between a sample and the mean direction of its class."""
        return self.intra_class_similarity**0.5

    def add_component(self, class_id: int, initial_class_id: int, size: float, evidence: float = 0) -> int:
        """Append a component without members, and return its index."""
        values = {"class_ids": class_id, "initial_class_ids": initial_class_id, "sizes": size, "evidence": evidence}
        for name in COLUMNS.values():
            column = getattr(self, name)
            setattr(self, name, np.concatenate([column, np.full_like(column[:1], values.get(name, 0))]))
        return len(self) - 1

    def remove_components(self, indices: Array, memory: SampleMemory) -> None:
        """Delete components, and assign their members to the best remaining component with weight 0."""
        is_kept = ~np.isin(np.arange(len(self)), indices)
        is_orphan = ~is_kept[memory.assignments]
        for name in COLUMNS.values():
            setattr(self, name, getattr(self, name)[is_kept])
        memory.assignments[:] = (is_kept.cumsum() - 1)[memory.assignments]
        scores = self.score_points(memory.points[is_orphan])
        memory.assignments[is_orphan], memory.best_scores[is_orphan] = scores.argmax(1), scores.max(1)
        memory.weights[is_orphan] = 0

    def score_points(self, points: Array) -> Array:
        """Return each component's log-posterior divided by `concentration`, up to a constant per point."""
        return points @ self.centers.T + self.compute_priors(self.sizes)

    def compute_priors(self, sizes: Array) -> Array:
        """Return the size term of the score. It scales with `imbalance`, since otherwise sizes differ by error."""
        weight = SIZE_PRIOR_WEIGHT * self.imbalance / self.concentration
        return np.log(sizes + SIZE_SMOOTHING, dtype=np.float32) * np.float32(weight)

    def update_centers(self, memory: SampleMemory, indices: Array | slice = slice(None)) -> None:
        """Recompute the sums and centres of the components at `indices` from their members."""
        membership = build_membership(memory.assignments, len(self), memory.weights)[indices]
        self.sums[indices] = self.base_sums[indices] + membership @ memory.points
        self.total_weights[indices] = self.base_weights[indices] + membership.sum(1)
        self.centers[indices] = self.compute_centers(self.sums[indices], self.total_weights[indices])

    def compute_centers(self, sums: Array, weights: Array) -> Array:
        """Normalise `sums`, and lengthen those of low weight, whose cosine to new members is biased downward."""
        correction = np.sqrt(1 + (1 / self.intra_class_similarity - 1) / (weights + PRIOR_COUNT + 2))
        return normalize(sums) * correction[:, None]

    def estimate_directions(self, sums: Array, counts: Array) -> Array:
        return estimate_directions(sums, counts, self.intra_class_similarity)

    def rescale_cosines(self, cosines: Array) -> Array:
        return rescale_cosines(cosines, self.intra_class_similarity)

    def normalize_similarities(self, similarities: Array) -> Array:
        """Map similarities to a centre to [0, 1], where 1 is that of a typical member."""
        return self.rescale_cosines(similarities / self.member_similarity)

    def is_duplicate(self, cosines: Array, bursts: Array, other_bursts: Array) -> Array:
        """Return whether pairs of samples are near-duplicates. Frames of one burst have a larger tolerance."""
        is_same_burst = (bursts == other_bursts) & (bursts != NONE)
        burst_distance = DUPLICATE_RATIO**0.5 * (1 - self.intra_class_similarity)
        return 1 - cosines < np.where(is_same_burst, burst_distance, self.duplicate_distance)

    def find_originals(self, memory: SampleMemory, neighbors: Array, similarities: Array) -> Array:
        """Return, for each unindexed and unlabelled row, the earlier row that it duplicates; otherwise NONE."""
        rows = np.arange(len(memory))
        is_eligible = (rows >= memory.indexed_count) & (memory.labels == NONE)
        is_original = self.is_duplicate(similarities, memory.bursts[:, None], memory.bursts[neighbors])
        is_original &= (neighbors < rows[:, None]) & is_eligible[:, None]
        return np.where(is_original.any(1), neighbors[rows, is_original.argmax(1)], NONE)

    def archive_members(self, memory: SampleMemory, is_evicted: Array) -> None:
        """Add evicted members to `base_sums`, so that a class without recent samples keeps its centre."""
        # The unlabelled members of an inactive component are mostly outliers, so they are not archived.
        is_adaptive = (memory.assignments >= self.num_trained) & ~self.find_inactive(memory)[memory.assignments]
        is_archived = is_evicted & (is_adaptive | (memory.labels != NONE))
        membership = build_membership(memory.assignments, len(self), memory.weights * is_archived)
        weights = self.base_weights + membership.sum(1)
        # The archived weight is bounded by the component's peak size, or every small component would become inactive.
        member_counts = np.bincount(memory.assignments, minlength=len(self)).astype(np.float32)
        peak_sizes = np.maximum(member_counts, self.base_weights)
        # It exceeds MAX_ARCHIVE_WEIGHT only by evicted members that no new member has replaced.
        start = memory.indexed_count
        new_counts = np.bincount(memory.assignments[start:], is_adaptive[start:], len(self)).astype(np.float32)
        target_weights = np.maximum(np.minimum(peak_sizes, MAX_ARCHIVE_WEIGHT), weights - new_counts)
        decay = np.minimum(target_weights / np.maximum(weights, 1), 1)
        decay[: self.num_trained] = 1
        self.base_sums = (self.base_sums + membership @ memory.points) * decay[:, None]
        self.base_weights = weights * decay

    def find_inactive(self, memory: SampleMemory) -> Array:
        """Return a mask of the components whose members have mostly been evicted from `memory`."""
        return np.bincount(memory.assignments, minlength=len(self)) < self.base_weights / 2
