"""The classifier and its probabilities for one set of labels."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array
from ittd.labeler import calibration
from ittd.labeler.classifier import Ranking, TransductiveClassifier, rank_scores
from ittd.labeler.context import EmbeddedLabels, LabelerContext
from ittd.labeler.embedding import Embeddings
from ittd.labeler.regression import RidgeRegression, compute_moments

WEAK_LABEL_WEIGHT = 0.6
VOTE_SHARPNESS = 8  # a directly labelled neighbour at the cosine s adds exp(8 (s - 1)) to the score of its class


class Assessment(NamedTuple):
    """What the model says of some samples.

    Attributes:
        scores: Of every class.
        novelty: The probability of being of no named class.
        confidence: The probability of being of the best class.
        is_in_open_cluster: No label has resolved the sample's cluster, and none is nearer than the cluster's centre.
    """

    scores: Array
    ranking: Ranking
    novelty: Array
    confidence: Array
    is_in_open_cluster: Array


class CalibratedModel:
    """Fitted from scratch on the labels, so it depends on nothing but them and the context.

    Args:
        labels: Their classes run from 0 to `class_count` - 1, and each of those has a label or a training sample.
        known_classes: The class of each class of the training samples.

    Attributes:
        is_trained: Whether each class has training samples.
        label_errors: The probability that each of `labels` is wrong.
        pool_assessment: Of the whole pool.
    """

    def __init__(self, context: LabelerContext, labels: EmbeddedLabels, known_classes: Array, class_count: int) -> None:
        self._context, self._labels = context, labels
        self._known_classes, self._class_count = known_classes, class_count
        self._graph_training_classes = known_classes[context.graph_training_classes]
        self.is_trained = np.isin(np.arange(class_count), known_classes)
        weights = np.where(labels.is_direct, 1, WEAK_LABEL_WEIGHT).astype(np.float32)
        self._validate_labels(weights)
        self._classifier = self._fit_classifier(weights * (1 - self.label_errors))
        is_typical = context.clusters.find_typical(labels.embeddings.smoothed, labels.clusters)
        self._resolved_clusters = np.unique(labels.clusters[is_typical])
        answer_counts = np.bincount(labels.classes[labels.is_direct], minlength=class_count)
        singleton_count = (answer_counts[~self.is_trained] == 1).sum()
        self._log_discovery_rate = float(np.log((singleton_count + 1) / (answer_counts.sum() + 2)))

        # By graph node: the class of its direct label or -1, and that class or else its best one.
        is_voter = labels.is_direct & (labels.pool_rows >= 0)
        self._direct_classes = np.full(len(context.space.nodes.plain), -1)
        self._direct_classes[labels.pool_rows[is_voter]] = labels.classes[is_voter]
        scores = self._compute_scores(context.pool_embeddings)
        best_classes = np.concatenate([scores.argmax(1), self._graph_training_classes])
        self._node_classes = np.where(self._direct_classes >= 0, self._direct_classes, best_classes)
        self.pool_assessment = self._calibrate_scores(context.pool_embeddings, context.pool.clusters, scores)

    def assess_embeddings(self, embeddings: Embeddings, clusters: Array) -> Assessment:
        return self._calibrate_scores(embeddings, clusters, self._compute_scores(embeddings))

    def _fit_regression(self, weights: Array) -> RidgeRegression:
        moments = compute_moments(self._labels.embeddings.smoothed, self._labels.classes, weights, self._class_count)
        training_moments = self._context.smoothed_moments.map_classes(self._known_classes, self._class_count)
        return RidgeRegression(moments.add_moments(training_moments))

    def _validate_labels(self, weights: Array) -> None:
        """Leave out each label, and each training sample of the graph, whose class has another one."""
        labels, training = self._labels, self._context.graph_training_embeddings.smoothed
        vectors, label_rows = np.concatenate([labels.embeddings.smoothed, training]), slice(len(labels.ids))
        classes = np.concatenate([labels.classes, self._graph_training_classes])
        all_weights = np.concatenate([weights, np.ones(len(training), np.float32)])
        regression = self._fit_regression(weights)
        own, other = regression.compute_held_out_scores(vectors, classes, all_weights)
        has_peer = regression.moments.masses[classes] > all_weights + 1e-3
        # One pseudo-observation of 0.5 defines the accuracy of a model that has no such label.
        self._held_out_accuracy = (int((own > other)[has_peer].sum()) + 0.5) / (int(has_peer.sum()) + 1)
        z_scores = regression.moments.compute_z_scores(labels.embeddings.smoothed, labels.classes, weights)
        predictors = calibration.LabelErrorPredictors(own[label_rows], other[label_rows], z_scores)
        errors = calibration.compute_probabilities(predictors, calibration.LABEL_ERROR_COEFFICIENTS)
        self.label_errors = errors * (has_peer[label_rows] & labels.is_direct & (self._class_count > 1))

    def _fit_classifier(self, weights: Array) -> TransductiveClassifier:
        context, labels = self._context, self._labels
        moments = compute_moments(labels.embeddings.plain, labels.classes, weights, self._class_count)
        moments = moments.add_moments(context.plain_moments.map_classes(self._known_classes, self._class_count))
        unlabeled = context.pool_embeddings.select_rows(~np.isin(context.pool.ids, labels.ids))
        return TransductiveClassifier(self._fit_regression(weights), moments, unlabeled)

    def _compute_scores(self, embeddings: Embeddings) -> Array:
        scores, classes = self._classifier.compute_scores(embeddings), self._direct_classes[embeddings.neighbors]
        rows, columns = np.nonzero(classes >= 0)
        votes = np.exp(VOTE_SHARPNESS * (embeddings.similarities[rows, columns] - 1))
        np.add.at(scores, (rows, classes[rows, columns]), votes)
        return scores

    def _calibrate_scores(self, embeddings: Embeddings, clusters: Array, scores: Array) -> Assessment:
        ranking = rank_scores(scores)
        is_open = self._find_open_members(embeddings, clusters)
        support = self._classifier.compute_support(embeddings, ranking.best)
        novelty_predictors = calibration.NoveltyPredictors(support, is_open, self._log_discovery_rate)
        agreements = self._node_classes[embeddings.neighbors] == ranking.best[:, None]
        correctness_predictors = calibration.CorrectnessPredictors(
            np.sqrt(ranking.margins), agreements.sum(1) / max(agreements.shape[1], 1), self._held_out_accuracy
        )
        novelty = calibration.compute_probabilities(novelty_predictors, calibration.NOVELTY_COEFFICIENTS)
        correctness = calibration.compute_probabilities(correctness_predictors, calibration.CORRECTNESS_COEFFICIENTS)
        confidence = (1 - novelty) * (correctness if self._class_count > 1 else 1)
        return Assessment(scores, ranking, novelty, confidence, is_open)

    def _find_open_members(self, embeddings: Embeddings, clusters: Array) -> Array:
        is_open = (clusters >= 0) & ~np.isin(clusters, self._resolved_clusters)
        members = embeddings.select_rows(is_open)
        is_labeled = self._direct_classes[members.neighbors] >= 0
        label_cosines = members.similarities.max(1, where=is_labeled, initial=-1)
        is_open[is_open] = label_cosines <= self._context.clusters.compute_centrality(members.plain, clusters[is_open])
        return is_open
