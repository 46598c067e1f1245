"""The head of DP-BOA: Dirichlet-process birth or assignment (Gu, Teng and He, 2026)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, State, require_positive
from ittd.encoders import Encoder
from ittd.methods.base import Method
from ittd.vectors import class_sums, stack_features

MAX_PRIOR_SIZE = 50
RIDGE = 1e-4  # of the mean variance; a final layer norm leaves one direction without any


@dataclass
class DPBOA(Method):
    """Each class is a Gaussian under one normal-inverse-Wishart prior, which is fitted on the known classes.

    A sample joins the class with the highest size × Student-t predictive density, or opens a class if `alpha` times
    the prior's own density is higher. The assigned class is updated, even if it is a known class.

    Features are whitened so that the prior's scale matrix is I. A class's is then I + Σ vvᵀ over its samples, and
    its inverse is kept as I − FᵀF, to which a sample adds one row of F. So no step factorises a matrix.

    Args:
        alpha: The concentration of the Dirichlet process.
        mean_weight: κ₀, the pseudo-count of the prior's mean. The default is the authors' estimate.
        prior_size: The pseudo-count of the prior's covariance. The default is half the mean class size, at most 50.
    """

    name = "dp_boa"
    saves = ("sizes", "means", "factors", "log_determinants")
    calibration_settings = ("prior_size",)
    alpha: float = 1e-9
    mean_weight: float | None = None
    prior_size: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "alpha", "mean_weight", "prior_size")

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> None:
        return None

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        features, labels = known.samples()
        sizes, origin = np.bincount(labels), features.mean(0, np.float64)
        means = class_sums(features, labels, len(known)) / sizes[:, None]
        residuals = features - means[labels]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / max(len(labels) - len(known), 1))
        between = sizes @ np.square(means - origin).sum(1) / max(len(known) - 1, 1)
        if not variances.sum() > 0:  # one sample per class, so the distance between classes is the only scale
            variances[:] = (between or 1) / len(variances)
        within = variances.sum()
        prior_size = self.prior_size or min(max(len(labels) // (2 * len(known)), 1), MAX_PRIOR_SIZE)
        whitening_matrix = axes / np.sqrt(prior_size * (np.maximum(variances, 0) + RIDGE * variances.mean()))
        return {
            "origin": origin.astype(np.float32),
            "whitener": whitening_matrix.astype(np.float32),
            "prior_size": prior_size,
            "mean_weight": float(within / max(between - within / sizes.mean(), 1e-8)),
        }

    def start(self, context: Context) -> None:
        super().start(context)
        calibration = context.calibration
        self._origin, self._whitening_matrix = calibration["origin"], calibration["whitener"]
        self._prior_size, self._weight = calibration["prior_size"], self.mean_weight or calibration["mean_weight"]
        features, labels = context.known.samples()
        self.sizes = np.bincount(labels)
        self.means = np.zeros((len(self.sizes), features.shape[1]), np.float32)
        self.log_determinants = np.zeros(len(self.sizes))
        self.factors: list[Array] = []
        by_class = np.split(self._whiten_features(features)[labels.argsort(kind="stable")], self.sizes.cumsum()[:-1])
        for row, members in enumerate(by_class):
            mean, shrinkage = members.mean(0), len(members) / (self._weight + len(members))
            squared_norms, axes = _orthogonalize_rows(
                np.vstack([members - mean, math.sqrt(self._weight * shrinkage) * mean])
            )
            self.means[row], self.log_determinants[row] = shrinkage * mean, np.log1p(squared_norms).sum()
            self.factors.append((axes / np.sqrt(1 + squared_norms)[:, None]).astype(np.float32))

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self._whiten_features(stack_features(batch))

    def logits(self, batch: Sequence[Observation]) -> Array:
        return self._score_points(self.embed(batch))

    def step(self, x: Observation) -> Prediction:
        point = self.embed([x])[0]
        prediction = self.decide(self._score_points(point[None])[0])
        new_class_score = math.log(self.alpha) + self._compute_log_density(point @ point, 0, 0)
        if new_class_score > prediction.logits.max() and self.has_room:
            prediction = prediction._replace(class_id=self._open_class())
        self._update_posterior(point, prediction.class_id)
        return prediction

    def add_class(self, x: Observation, text: Array | None) -> int | None:
        class_id = self.decide(self.logits([x])[0]).class_id
        if self.is_unnamed(class_id):
            return class_id
        if not self.has_room:
            return None
        self.learn(x, class_id := self._open_class())
        return class_id

    def learn(self, x: Observation, class_id: int) -> None:
        self._update_posterior(self.embed([x])[0], class_id)

    def _whiten_features(self, features: Array) -> Array:
        return (features - self._origin) @ self._whitening_matrix

    def _score_points(self, points: Array) -> Array:
        squared_norms = np.empty((len(points), len(self.means)))
        for row, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            offsets = points - mean
            explained = offsets @ factor.T
            squared_norms[:, row] = np.vecdot(offsets, offsets) - np.vecdot(explained, explained)
        return np.log(self.sizes) + self._compute_log_density(
            np.maximum(squared_norms, 0), self.sizes, self.log_determinants
        )

    def _compute_log_density(self, squared_norms: Array, sizes: Array | int, log_determinants: Array | int) -> Array:
        """Return the log Student-t density, up to a constant, from squared Mahalanobis distances."""
        dim, degrees_of_freedom = self.means.shape[1], self._prior_size + 2 + sizes
        variance_scale = 1 + 1 / (self._weight + np.float64(sizes))
        scale = (
            gammaln((degrees_of_freedom + dim) / 2)
            - gammaln(degrees_of_freedom / 2)
            - (dim * np.log(variance_scale) + log_determinants) / 2
        )
        return scale - (degrees_of_freedom + dim) / 2 * np.log1p(squared_norms / variance_scale)

    def _open_class(self) -> int:
        """Append a class whose posterior equals the prior, and return its id."""
        self.sizes, self.log_determinants = np.append(self.sizes, 0), np.append(self.log_determinants, 0)
        self.means = np.pad(self.means, ((0, 1), (0, 0)))
        self.factors.append(self.means[:0].copy())
        return self.issue_id()

    def _update_posterior(self, point: Array, row: int) -> None:
        factor, offset, weight = self.factors[row], point - self.means[row], self._weight + int(self.sizes[row])
        update = math.sqrt(weight / (weight + 1)) * offset
        solved = update - factor @ update @ factor
        determinant_ratio = 1 + max(float(update @ solved), 0)
        factor = np.vstack([factor, solved / math.sqrt(determinant_ratio)])  # Sherman and Morrison's formula
        self.factors[row] = (
            _orthogonalize_rows(factor)[1].astype(np.float32) if len(factor) > 2 * len(point) else factor
        )
        self.log_determinants[row] += math.log(determinant_ratio)
        self.means[row] += offset / (weight + 1)
        self.sizes[row] += 1


def _orthogonalize_rows(rows: Array) -> tuple[Array, Array]:
    """Return the squared norms of orthogonal rows with the same RᵀR, and those rows (at most one per column)."""
    rows = rows.astype(np.float64)
    if len(rows) > rows.shape[1]:
        rows = np.linalg.qr(rows).R
    squared_norms, rotation = np.linalg.eigh(rows @ rows.T)
    return np.maximum(squared_norms, 0), rotation.T @ rows
