"""The transform from encoder features to points, and its correction for drift."""

from typing import NamedTuple

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array, State
from ittd.methods.evidence.calibration import Calibration
from ittd.methods.evidence.constants import ITERATION_COUNT, MIN_CLUSTER_SIZE, MIN_UPDATE_INTERVAL, PRIOR_COUNT
from ittd.methods.evidence.geometry import build_membership, rescale_cosines
from ittd.methods.evidence.memory import SampleMemory
from ittd.methods.evidence.mixture import MixtureComponents
from ittd.vectors import normalize

DRIFT_WINDOW = 128  # the minimum number of latest samples that are tested for drift
MIN_LARGE_SHIFT_COUNT = 64
MIN_SQUARED_OFFSET = 0.04


class DriftThresholds(NamedTuple):
    """Conditions that the points must satisfy after a candidate offset is subtracted."""

    inlier_similarity: float  # relative to that of a typical member
    min_inlier_fraction: float
    max_concentration: float  # the sum of the squared component weights
    min_similarity_ratio: float  # of the mean similarity after the subtraction to that before it


MILD_SHIFT = DriftThresholds(0.5, 0.3, 0.4, 0.95)
LARGE_SHIFT = DriftThresholds(0.25, 0.15, 0.45, 1.05)  # few points are inliers, so the similarity must increase


class FeatureTransform(Stateful):
    """Whitens, centres and normalises unit features.

    Attributes:
        origin: Subtracted from whitened features.
        drift_directions: Orthonormal rows that are projected out.
        held_out_points: The calibration's held-out points without `drift_directions`.
    """

    saves = ("origin", ("nuisances", "drift_directions"))

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.origin = calibration.origin
        self.drift_directions: Array = np.zeros((0, len(self.origin)), np.float32)
        self.held_out_points = calibration.held_out_points

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._project_held_out_points()

    def embed(self, features: Array) -> Array:
        return normalize(self._remove_drift(features @ self.calibration.whitening_matrix - self.origin))

    def update_origin(self, memory: SampleMemory) -> None:
        """Set `origin` to the mean of `memory`, for a stream without training samples."""
        self.origin = memory.features.sum(0) / (len(memory) + 1)
        memory.points[:] = self.embed(memory.features)

    def correct_drift(self, memory: SampleMemory, components: MixtureComponents) -> None:
        """Project out the direction of any offset that a source's latest samples share across components."""
        is_recent = np.arange(len(memory)) >= min(len(memory) - DRIFT_WINDOW, memory.indexed_count)
        sources, counts = np.unique(memory.sources[is_recent], return_counts=True)
        for source in sources[counts >= MIN_UPDATE_INTERVAL]:
            offset = self._find_drift(memory, components, is_recent & (memory.sources == source))
            if offset is not None and len(self.drift_directions) < len(self.origin) ** 0.5:
                self.drift_directions = np.vstack([self.drift_directions, normalize(self._remove_drift(offset))])
                memory.points[:] = normalize(self._remove_drift(memory.points))
                components.base_sums = self._remove_drift(components.base_sums)
                self._project_held_out_points()

    def _find_drift(self, memory: SampleMemory, components: MixtureComponents, in_window: Array) -> Array | None:
        points, similarity = memory.points[in_window], components.intra_class_similarity
        earlier = build_membership(memory.assignments, len(components), memory.weights * ~in_window)
        is_supported = components.base_weights + earlier.sum(1) >= MIN_CLUSTER_SIZE
        centers = normalize(components.base_sums + earlier @ memory.points)[is_supported]
        offset = estimate_shared_offset(points, centers, similarity)
        if offset is not None or not components.num_trained:
            return offset
        # The centres may have absorbed the offset, so the training means are tested too.
        training_centers = normalize(components.base_sums[: components.num_known])
        if len(self.drift_directions):
            return estimate_shared_offset(points, training_centers, similarity)
        if len(points) >= MIN_LARGE_SHIFT_COUNT and _is_above_chance(LARGE_SHIFT, components):
            return estimate_shared_offset(points, training_centers, similarity, LARGE_SHIFT)
        return None

    def _remove_drift(self, rows: Array) -> Array:
        return rows - rows @ self.drift_directions.T @ self.drift_directions if len(self.drift_directions) else rows

    def _project_held_out_points(self) -> None:
        points = self.calibration.held_out_points
        removed = np.square(points @ self.drift_directions.T).sum(1, keepdims=True)
        self.held_out_points = self._remove_drift(points) / np.sqrt(np.maximum(1 - removed, 1e-3))


def _is_above_chance(thresholds: DriftThresholds, components: MixtureComponents) -> bool:
    """Return whether random points stay well below `inlier_similarity`, so that one new class is not read as drift."""
    chance_similarity = np.sqrt(2 * np.log(components.num_known) / components.centers.shape[1])
    return bool(2 * chance_similarity < thresholds.inlier_similarity * components.member_similarity)


def estimate_shared_offset(
    points: Array, centers: Array, intra_class_similarity: float, thresholds: DriftThresholds = MILD_SHIFT
) -> Array | None:
    """Return the offset from their nearest `centers` that the points of different components share, or None.

    A new class is also an offset, but subtracting that one lowers the points' similarity to `centers`.
    """
    if len(centers) < 2:
        return None
    member_similarity = intra_class_similarity**0.5
    offset = points.mean(0) - centers.mean(0) * np.float32(member_similarity)
    for _ in range(ITERATION_COUNT):
        cosines = normalize(points - offset) @ centers.T
        relative_similarities = rescale_cosines(cosines.max(1) / member_similarity, intra_class_similarity)
        is_inlier = relative_similarities > thresholds.inlier_similarity
        membership = build_membership(cosines.argmax(1), len(centers), is_inlier.astype(np.float32))
        counts = membership.sum(1)
        if np.count_nonzero(counts) < 2:
            return None
        means = membership @ points / np.maximum(counts, 1)[:, None]
        offsets = means - np.vecdot(means, centers)[:, None] * centers
        weights = counts / (counts + PRIOR_COUNT)
        weights /= weights.sum()
        offset = weights @ offsets
    # The mean dot product between the offsets of different components, which is unbiased for the squared length.
    squared_length = (offset @ offset - weights**2 @ np.vecdot(offsets, offsets)) / (1 - weights @ weights)
    is_drift = (
        squared_length > MIN_SQUARED_OFFSET
        and is_inlier.mean() > thresholds.min_inlier_fraction
        and weights @ weights < thresholds.max_concentration
        and cosines.max(1).mean() > thresholds.min_similarity_ratio * (points @ centers.T).max(1).mean()
    )
    return offset if is_drift else None
