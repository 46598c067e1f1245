"""Computes class probabilities from the mixture and the labelled samples."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ittd.core.types import Array, Observation
from ittd.methods.evidence.constants import CONCENTRATION
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.methods.evidence.mixture import MixtureComponents
from ittd.methods.evidence.text_head import TextHead
from ittd.vectors import softmax

MIN_PROBABILITY = np.float32(1e-30)
OUTLIER_THRESHOLD = 0.4  # the normalised similarity at which a sample is an outlier with probability 1/2


class MixtureClassifier:
    """Precomputed arrays for prediction. Rebuild it whenever a component, a label or the class list changes."""

    def __init__(
        self, class_ids: Array, memory: SampleMemory, components: MixtureComponents, head: TextHead | None
    ) -> None:
        self._components, self._head, self._num_classes = components, head, len(class_ids)
        self.priors = components.compute_priors(components.sizes)
        self.class_indices = class_ids.searchsorted(components.class_ids)
        self._order = np.argsort(self.class_indices, kind="stable")
        self._modelled_classes, self._class_starts = np.unique(self.class_indices[self._order], return_index=True)
        self._text_classes = None if head is None else class_ids.searchsorted(head.class_ids)
        labelled = np.flatnonzero(memory.labels != NONE)
        self._labelled_points, self._labelled_bursts = memory.points[labelled], memory.bursts[labelled]
        self._labelled_classes = class_ids.searchsorted(memory.labels[labelled])
        # The probability that a component contains one class. Each consistent label adds 1 to its log-odds.
        label_counts = np.bincount(memory.assignments[labelled], memory.weights[labelled] > 0, len(components))
        self._purities = expit(components.evidence + label_counts).astype(np.float32)
        self._purities[: components.num_known] = 1

    def score_points(self, points: Array) -> Array:
        return points @ self._components.centers.T + self.priors

    def compute_logits(self, features: Array, points: Array, scores: Array, batch: Sequence[Observation]) -> Array:
        """Return log-probabilities. One minus a row's total is the probability of a class without a component."""
        components, best_indices, best_scores = self._components, scores.argmax(1), scores.max(1)
        posteriors = softmax(np.maximum(components.concentration * (scores - best_scores[:, None]), -60))
        probabilities = np.zeros((len(points), self._num_classes), np.float32)
        probabilities[:, self._modelled_classes] = np.add.reduceat(posteriors[:, self._order], self._class_starts, 1)
        if self._head is not None:  # the text logits redistribute the total probability of their classes
            visual, text_logits = probabilities[:, self._text_classes], self._head.compute_logits(features)
            text_logits += np.log(visual + MIN_PROBABILITY) * bool(components.num_trained)
            probabilities[:, self._text_classes] = visual.sum(1, keepdims=True) * softmax(text_logits)
        if components.num_trained:
            similarities = components.normalize_similarities(best_scores - self.priors[best_indices])
            inlier_probabilities = expit(CONCENTRATION / 2 * (similarities - OUTLIER_THRESHOLD))
            probabilities *= (self._purities[best_indices] * inlier_probabilities)[:, None]
        if len(self._labelled_points):
            self._apply_labels(probabilities, points, batch)
        return np.log(probabilities + MIN_PROBABILITY)

    def _apply_labels(self, probabilities: Array, points: Array, batch: Sequence[Observation]) -> None:
        """Give each near-duplicate of a labelled sample that sample's class."""
        cosines = points @ self._labelled_points.T
        nearest, bursts = cosines.argmax(1), np.array([NONE if x.burst is None else x.burst for x in batch])
        is_duplicate = self._components.is_duplicate(cosines.max(1), bursts, self._labelled_bursts[nearest])
        if is_duplicate.any():
            probabilities[is_duplicate] /= CONCENTRATION
            probabilities[is_duplicate, self._labelled_classes[nearest[is_duplicate]]] += 1 - 1 / CONCENTRATION
