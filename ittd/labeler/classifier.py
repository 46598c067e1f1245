"""The transductive classifier: a ridge regression on the labels, corrected by the pool's own class means."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array
from ittd.labeler.embedding import Embeddings, compute_whitening, sum_by_class
from ittd.labeler.regression import Moments, RidgeRegression, compute_moments
from ittd.vectors import normalize

CENTROID_WEIGHT = 2
METRIC_SHRINKAGE = 0.7
CONFIDENT_MARGIN = 0.5  # a pseudo-label with this margin weighs as much as a label


class Ranking(NamedTuple):
    """The two best classes of each sample, and the difference of their scores."""

    best: Array
    second: Array
    margins: Array


def rank_scores(scores: Array) -> Ranking:
    """With one class, `second` equals `best` and the margin is the score."""
    rows, best = np.arange(len(scores)), scores.argmax(1)
    top, others = scores[rows, best], scores.copy()
    others[rows, best] = -np.inf
    second = others.argmax(1)
    return Ranking(best, second, np.maximum(top - np.maximum(others[rows, second], 0), 0))


def _assign_pseudo_labels(scores: Array) -> tuple[Array, Array]:
    """Return each sample's best class and its weight."""
    ranking = rank_scores(scores)
    return ranking.best, np.minimum(ranking.margins / CONFIDENT_MARGIN, 1)


class TransductiveClassifier:
    """Scores the classes that have a label.

    Args:
        regression: Fitted on the smoothed vectors of all labelled samples.
        labeled_moments: Of the plain vectors of those samples.
        unlabeled: The other samples of the pool. Their pseudo-labels refine the metric and the class means.
    """

    def __init__(self, regression: RidgeRegression, labeled_moments: Moments, unlabeled: Embeddings) -> None:
        self._coefficients = regression.compute_relative_coefficients()
        class_count, scores = len(labeled_moments.sums), self._compute_regression_scores(unlabeled)
        moments = compute_moments(unlabeled.plain, *_assign_pseudo_labels(scores), class_count)
        moments = moments.add_moments(labeled_moments)
        self._whitening = compute_whitening(moments.compute_scatter(), METRIC_SHRINKAGE)
        self._centroids = normalize(moments.sums @ self._whitening)
        scores += self._compute_centroid_scores(unlabeled)
        sums = labeled_moments.sums + sum_by_class(unlabeled.plain, *_assign_pseudo_labels(scores), class_count)
        self._centroids = normalize(sums @ self._whitening)

    def compute_scores(self, embeddings: Embeddings) -> Array:
        """Return a (samples, classes) matrix."""
        return self._compute_regression_scores(embeddings) + self._compute_centroid_scores(embeddings)

    def compute_support(self, embeddings: Embeddings, classes: Array) -> Array:
        """Return each sample's regression score for its class, which no pseudo-label affects."""
        return np.vecdot(embeddings.smoothed, self._coefficients.T[classes])

    def _compute_regression_scores(self, embeddings: Embeddings) -> Array:
        return embeddings.smoothed @ self._coefficients

    def _compute_centroid_scores(self, embeddings: Embeddings) -> Array:
        return normalize(embeddings.plain @ self._whitening) @ (CENTROID_WEIGHT * self._centroids.T)
