"""The labeler's interface: samples and labels in; classes, probabilities and questions out."""

from collections.abc import Collection

import numpy as np

from ittd.core.threads import get_learner_context
from ittd.core.types import Array
from ittd.labeler.context import LabelerContext
from ittd.labeler.model import CalibratedModel
from ittd.labeler.questions import QuestionSelector
from ittd.labeler.samples import DISMISSED, NO_CLUSTER, UNMATCHED, LabelPredictions, Labels, Query, Samples
from ittd.vectors import softmax

MIN_CONFIDENCE = 0.3  # a less probable name lowers the expected F1 score of its class
ALTERNATIVE_TEMPERATURE = 0.15  # shares out, among the other classes, the probability that the best one lacks


class Labeler:
    """Holds what depends on no answer. Keep it until the samples change.

    Args:
        training_features: One row for each training sample; none for a cold start.
        training_classes: Their classes, from 0.
        pool: The unlabelled samples that shape the classifier; see `select_pool`.
    """

    @get_learner_context()
    def __init__(self, training_features: Array, training_classes: Array, pool: Samples) -> None:
        self._trained_classes, classes = np.unique(np.asarray(training_classes, int), return_inverse=True)
        self._context = LabelerContext(training_features, classes, pool)

    @get_learner_context()
    def fit(self, labels: Labels, known_classes: Array) -> "LabelModel":
        """Return the model for these labels, whatever labels earlier calls had.

        Args:
            labels: All standing labels.
            known_classes: The present class of each class of the training samples, after renames and merges.
        """
        return LabelModel(self._context, labels, np.asarray(known_classes, int)[self._trained_classes])


class LabelModel:
    """The classifier and the acquisition function for one set of labels."""

    def __init__(self, context: LabelerContext, labels: Labels, known_classes: Array) -> None:
        # Inside, only the classes that have a label or a training sample are numbered.
        self._classes = np.union1d(known_classes, labels.classes).astype(int)
        self._context, known_classes = context, self._classes.searchsorted(known_classes)
        self._labels = context.embed_labels(labels, self._classes.searchsorted(labels.classes))
        self._model = None
        if len(self._classes):
            self._model = CalibratedModel(context, self._labels, known_classes, len(self._classes))

    @get_learner_context()
    def predict(self, samples: Samples) -> LabelPredictions:
        """Predict samples in or outside the pool. The caller overrides those that have a direct label."""
        clusters = np.maximum(samples.clusters, NO_CLUSTER)
        if self._model is None:
            no_class = np.full(len(clusters), UNMATCHED)
            return LabelPredictions(no_class, clusters, no_class.copy(), np.ones(len(clusters), np.float32))
        _, ranking, novelty, confidence, is_open = self._model.assess_embeddings(
            self._context.space.embed_samples(samples), clusters
        )
        is_unmatched = (is_open | (confidence < np.maximum(novelty, MIN_CONFIDENCE))) & (samples.clusters != DISMISSED)
        closest = self._classes[ranking.best]
        return LabelPredictions(
            classes=np.where(is_unmatched, UNMATCHED, closest),
            clusters=np.where(is_open, clusters, NO_CLUSTER),
            closest=closest,
            scores=np.where(is_unmatched, novelty, confidence),
        )

    @get_learner_context()
    def rank_classes(self, samples: Samples, count: int) -> list[list[tuple[int, float]]]:
        """Return each sample's `count` most probable classes, with their probabilities."""
        if self._model is None:
            return [[] for _ in samples.ids]
        assessment = self._model.assess_embeddings(self._context.space.embed_samples(samples), samples.clusters)
        rankings = []
        for scores, novelty, confidence in zip(
            assessment.scores, assessment.novelty, assessment.confidence, strict=True
        ):
            order = np.argsort(-scores, kind="stable")
            shares = softmax(scores[order[1:]] / ALTERNATIVE_TEMPERATURE) if len(order) > 1 else np.zeros(0)
            probabilities = [float(confidence), *np.minimum((1 - novelty - confidence) * shares, confidence).tolist()]
            rankings.append(list(zip(self._classes[order[:count]].tolist(), probabilities[:count], strict=True)))
        return rankings

    @get_learner_context()
    def select_queries(
        self, count: int, excluded_ids: Collection[int], candidates: Samples | None = None
    ) -> list[Query]:
        """Return the `count` best questions among the pool and `candidates`, the best first.

        A directly labelled sample is among them if the other labels contradict it, unless it is in `excluded_ids`.
        """
        pool = self._context.pool
        candidates = pool if candidates is None else candidates
        outside = candidates.select_rows(np.flatnonzero(~np.isin(candidates.ids, pool.ids)))
        selector = QuestionSelector(self._context, self._labels, self._model, outside)
        return selector.select_queries(count, excluded_ids)

    @get_learner_context()
    def find_neighbors(self, samples: Samples, candidates: Samples | None, count: int) -> list[Array]:
        """Return for each sample the ids of the `count` most similar candidates, by default of the pool."""
        context, project_features = self._context, self._context.space.project_features
        ids = context.pool.ids if candidates is None else candidates.ids
        vectors = context.pool_embeddings.plain if candidates is None else project_features(candidates.features)
        return [
            ids[np.argsort(-cosines, kind="stable")[:count]]
            for cosines in project_features(samples.features) @ vectors.T
        ]
