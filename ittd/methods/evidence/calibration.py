"""Estimates the feature transform and the typical class geometry from the training samples."""

from typing import NamedTuple, Self

import numpy as np

from ittd.core.types import Array, KnownClasses, State
from ittd.methods.evidence.constants import (
    DEFAULT_MEMORY_SIZE,
    DUPLICATE_RATIO,
    MAX_INTRA_CLASS_SIMILARITY,
    PRIOR_CLASS_COUNT,
)
from ittd.methods.evidence.geometry import compute_whitening_matrix, estimate_directions, rescale_cosines
from ittd.vectors import class_sums, normalize, sample_per_class

DEFAULT_INTRA_CLASS_SIMILARITY = 0.2
DEFAULT_INTER_CLASS_SIMILARITY = 0.5
MAX_HELD_OUT_COUNT = DEFAULT_MEMORY_SIZE * 2 // 3
BLOCK_SIZE = 1024  # rows in a pairwise comparison
STORED_KEYS = {
    "whitening_matrix": "transform",
    "intra_class_similarity": "tightness",
    "inter_class_similarity": "spacing",
    "duplicate_distance": "copy_distance",
    "held_out_points": "controls",
    "held_out_labels": "control_labels",
    "held_out_similarities": "control_fits",
}


class Calibration(NamedTuple):
    """The statistics that `fit` stores.

    Attributes:
        whitening_matrix: Whitens unit features by the pooled within-class covariance.
        origin: Subtracted from whitened features.
        sums: The sum of each known class's transformed training samples.
        counts: The number of training samples of each known class.
        intra_class_similarity: The typical cosine between two samples of one class.
        inter_class_similarity: The typical cosine between a class and the nearest other class.
        duplicate_distance: The cosine distance below which two samples are near-duplicates.
        held_out_points: Training samples, each transformed as if the whitening had been fitted without it.
        held_out_labels: Their classes.
        held_out_similarities: Their leave-one-out cosines to their class means.
    """

    whitening_matrix: Array
    origin: Array
    sums: Array
    counts: Array
    intra_class_similarity: float
    inter_class_similarity: float
    duplicate_distance: float
    held_out_points: Array
    held_out_labels: Array
    held_out_similarities: Array

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(*(state[STORED_KEYS.get(name, name)] for name in cls._fields))

    def to_state(self) -> State:
        return {STORED_KEYS.get(name, name): value for name, value in self._asdict().items()}


def create_default_calibration(num_known: int, dim: int) -> Calibration:
    """Return the calibration for classes that have names and no training samples."""
    return Calibration(
        whitening_matrix=np.eye(dim, dtype=np.float32),
        origin=np.zeros(dim, np.float32),
        sums=np.zeros((num_known, dim), np.float32),
        counts=np.zeros(num_known, np.float32),
        intra_class_similarity=DEFAULT_INTRA_CLASS_SIMILARITY,
        inter_class_similarity=DEFAULT_INTER_CLASS_SIMILARITY,
        duplicate_distance=DUPLICATE_RATIO * (1 - DEFAULT_INTRA_CLASS_SIMILARITY),
        held_out_points=np.zeros((0, dim), np.float32),
        held_out_labels=np.zeros(0, np.int64),
        held_out_similarities=np.zeros(0, np.float32),
    )


def fit_calibration(known: KnownClasses, whiten: bool, rng: np.random.Generator) -> State:
    """Return `Calibration.to_state`, with the `notes` and the `misfiled` samples that `fit` prints."""
    features, all_labels = known.samples()
    unit_features = normalize(features.astype(np.float32))
    calibration, residuals = _fit_transform(unit_features, all_labels, len(known), whiten)
    rows = np.flatnonzero(calibration.counts[all_labels] > 1)
    if not len(rows):
        return calibration.to_state()
    labels, class_sizes = all_labels[rows], calibration.counts[all_labels[rows]]
    whitened = unit_features[rows] @ calibration.whitening_matrix - calibration.origin
    points = _compute_held_out_points(whitened, residuals[rows] @ calibration.whitening_matrix * whiten, class_sizes)
    leave_one_out_sums = calibration.sums[labels] - normalize(whitened)
    pair_terms = np.vecdot(points, leave_one_out_sums) / (class_sizes * (class_sizes - 1))
    intra_class_similarity = float(np.clip(np.median(np.bincount(labels, pair_terms)[np.unique(labels)]), 0.05, 0.9999))
    similarities = np.vecdot(points, normalize(leave_one_out_sums))
    held_out = sample_per_class(labels, max(MAX_HELD_OUT_COUNT // len(known), 1), rng)
    mislabelled, suggested_labels = _find_label_errors(points, labels, similarities, calibration.sums)
    return calibration._replace(
        intra_class_similarity=intra_class_similarity,
        inter_class_similarity=_estimate_inter_class_similarity(calibration, intra_class_similarity),
        duplicate_distance=_estimate_duplicate_distance(whitened, labels, intra_class_similarity),
        held_out_points=points[held_out],
        held_out_labels=labels[held_out],
        held_out_similarities=similarities[held_out],
    ).to_state() | {
        "misfiled": list(zip(rows[mislabelled].tolist(), suggested_labels.tolist(), strict=True)),
        "notes": _describe_accuracy(unit_features, known, whiten),
    }


def _fit_transform(features: Array, labels: Array, num_known: int, whiten: bool) -> tuple[Calibration, Array]:
    """Return a calibration with the transform and the class sums, and each row's residual from its class mean."""
    counts, dim = np.bincount(labels, minlength=num_known).astype(np.float32), features.shape[1]
    means = class_sums(features, labels, num_known) / np.maximum(counts, 1)[:, None]
    residuals = features - means[labels]
    scatter = residuals.T @ residuals
    degrees_of_freedom = max(len(features) - int(np.count_nonzero(counts)), 1)
    ridge = np.trace(scatter) / degrees_of_freedom + 1e-9
    matrix = compute_whitening_matrix(whiten * scatter + (ridge + (not whiten)) * np.eye(dim))
    origin = _estimate_origin(means[counts > 0] @ matrix, np.vdot(scatter @ matrix, matrix) / degrees_of_freedom)
    sums = class_sums(normalize(features @ matrix - origin), labels, num_known)
    default = create_default_calibration(num_known, dim)
    return default._replace(whitening_matrix=matrix, origin=origin, sums=sums, counts=counts), residuals


def _find_label_errors(points: Array, labels: Array, similarities: Array, sums: Array) -> tuple[Array, Array]:
    """Return the probably mislabelled rows, clearest first, and their nearest classes.

    Such a row's similarity to another class exceeds both the median of `similarities` and twice its own.
    """
    nearest, highest = _find_nearest_classes(points, sums)
    rows = np.flatnonzero((nearest != labels) & (highest > np.median(similarities)) & (similarities < highest / 2))
    rows = rows[np.argsort((similarities - highest)[rows], kind="stable")]
    return rows, nearest[rows]


def _describe_accuracy(features: Array, known: KnownClasses, whiten: bool) -> list[str]:
    (is_fitted, is_held_out), labels = known.get_calibration_split(), known.samples()[1]
    if (is_fitted & is_held_out).any():
        return []
    calibration, _ = _fit_transform(features[is_fitted], labels[is_fitted], len(known), whiten)
    whitened = features[is_held_out] @ calibration.whitening_matrix - calibration.origin
    correct_count = np.count_nonzero(_find_nearest_classes(whitened, calibration.sums)[0] == labels[is_held_out])
    return [f"Fitted without them, it classifies {correct_count:,} of {len(whitened):,} held-out samples correctly."]


def _find_nearest_classes(points: Array, sums: Array) -> tuple[Array, Array]:
    """Return each point's nearest class and its similarity to it, computed in blocks to bound the memory."""
    blocks = (block @ normalize(sums).T for block in np.array_split(points, len(points) // BLOCK_SIZE + 1))
    classes, similarities = zip(*((block.argmax(1), block.max(1)) for block in blocks), strict=True)
    return np.concatenate(classes), np.concatenate(similarities)


def _estimate_origin(means: Array, within_class_variance: float) -> Array:
    """Estimate the mean of all classes, known and new, by shrinking the mean of the known `means` toward zero.

    The retained part of the mean is bounded by the variance, so that it cannot dominate every point's direction.
    """
    count, mean = len(means), means.mean(0)
    squared_norm = mean @ mean + 1e-12
    mean_pair_product = (count**2 * squared_norm - np.vdot(means, means)) / max(count * (count - 1), 1)
    retained = 1 - np.clip(mean_pair_product / squared_norm, 0, 1) * count / (count + PRIOR_CLASS_COUNT)
    if variance := within_class_variance + means.var(0).sum():
        retained = min(retained, np.sqrt(variance / (1 - MAX_INTRA_CLASS_SIMILARITY) / 2 / squared_norm))
    return mean * np.float32(1 - retained)


def _estimate_duplicate_distance(points: Array, labels: Array, intra_class_similarity: float) -> float:
    """Return a distance far below both the mean intra-class distance and the median nearest-neighbour distance."""
    subset = points[np.argsort(labels, kind="stable")[:BLOCK_SIZE]]
    nearest = np.sort(normalize(subset) @ normalize(subset).T, axis=1)[:, -2]
    return float(max(min(DUPLICATE_RATIO * (1 - intra_class_similarity), np.median(1 - nearest) / 4), 1e-5))


def _estimate_inter_class_similarity(calibration: Calibration, intra_class_similarity: float) -> float:
    """Return the median cosine between a class and the nearest other class, shrunk toward the default."""
    directions = estimate_directions(calibration.sums, calibration.counts, intra_class_similarity)
    stride = len(directions) // BLOCK_SIZE + 1
    cosines = directions[::stride] @ directions.T
    cosines[np.arange(len(cosines)), np.arange(len(directions))[::stride]] = 0
    median = rescale_cosines(np.median(cosines.max(1)), intra_class_similarity)
    return float(np.average([median, DEFAULT_INTER_CLASS_SIMILARITY], weights=[len(directions), PRIOR_CLASS_COUNT]))


def _compute_held_out_points(whitened: Array, residuals: Array, class_sizes: Array) -> Array:
    """Return rows whose dot products are the cosines under a whitening fitted without them (Sherman-Morrison).

    Whitening shrinks the residuals that it was fitted on, so training samples lie nearer to their class mean than
    stream samples do, especially when there are fewer samples than dimensions.
    """
    inflation = class_sizes / (class_sizes - 1)
    leverage = np.minimum(inflation * np.vecdot(residuals, residuals), 0.99)
    corrected = whitened + residuals * (inflation * np.vecdot(residuals, whitened) / (1 - leverage))[:, None]
    return corrected / np.sqrt(np.vecdot(corrected, whitened) + 1e-12)[:, None]
