"""Choosing the samples to ask about, among the pool and further candidates."""

import heapq
from collections.abc import Collection, Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ittd.core.types import Array
from ittd.labeler.acquisition import (
    compute_class_weights,
    compute_kernel,
    compute_neighbor_kernel,
    find_nearest,
    rank_by_coverage,
)
from ittd.labeler.context import EmbeddedLabels, LabelerContext
from ittd.labeler.model import CalibratedModel
from ittd.labeler.samples import Query, Samples

CONTRADICTION_THRESHOLD = 0.5  # a label that is wrong with a higher probability covers nothing, and is asked again
CONTRADICTION_GAIN = 0.3  # of asking again about a label that is certainly wrong
REDUNDANCY_FACTOR = 0.5  # on the kernel of a sample that is atypical of an open cluster, or in an answered burst

NOVELTY_REASON = "It may be of a class that has no name yet."
CONFUSION_REASON = "It and similar images could be of several classes."
CONTRADICTION_REASON = "The other labels contradict its label."


class ExpectedErrors(NamedTuple):
    """For each sample: the probabilities of being of no named class and of being wrong, and the expected cost."""

    novelty: Array
    probabilities: Array
    costs: Array
    is_in_open_cluster: Array


class QuestionSelector:
    """Ranks the pool's samples and `candidates`, which are outside it. Its arrays hold the two in that order.

    `model` is None if there is no class yet.
    """

    def __init__(
        self, context: LabelerContext, labels: EmbeddedLabels, model: CalibratedModel | None, candidates: Samples
    ) -> None:
        self._context, self._labels, self._model = context, labels, model
        self._outside, self._outside_clusters = context.space.embed_features(candidates.features), candidates.clusters
        self._ids = np.concatenate([context.pool.ids, candidates.ids])
        self._bursts = np.concatenate([context.pool.bursts, candidates.bursts])
        self._label_errors = np.zeros(0) if model is None else model.label_errors

    def select_queries(self, count: int, excluded_ids: Collection[int]) -> list[Query]:
        excluded = np.fromiter(excluded_ids, np.int64)
        rankings = self._rank_contradicted(excluded), self._rank_unanswered(excluded)
        return [query for _, query in islice(heapq.merge(*rankings, key=itemgetter(0), reverse=True), count)]

    def _rank_contradicted(self, excluded_ids: Array) -> Iterator[tuple[float, Query]]:
        ids, errors = self._labels.ids, self._label_errors
        rows = np.flatnonzero((errors > CONTRADICTION_THRESHOLD) & ~np.isin(ids, excluded_ids))
        for row in rows[np.argsort(-errors[rows], kind="stable")]:
            yield CONTRADICTION_GAIN * errors[row], Query(int(ids[row]), CONTRADICTION_REASON, float(errors[row]))

    def _rank_unanswered(self, excluded_ids: Array) -> Iterator[tuple[float, Query]]:
        """Yield gains and queries, at most one for each burst."""
        errors, neighborhoods = self._estimate_errors(), self._list_neighborhoods()
        is_unanswered = ~np.isin(self._ids, self._labels.ids[self._labels.is_direct])
        probabilities, costs = (np.append(values * is_unanswered, 0) for values in (errors.probabilities, errors.costs))
        kernel, coverage = self._compute_kernel(errors.is_in_open_cluster), np.append(self._compute_coverage(), 1)
        is_eligible, asked_bursts = is_unanswered & ~np.isin(self._ids, excluded_ids), set[int]()
        for row, gain in rank_by_coverage(neighborhoods, kernel, coverage, costs, is_eligible):
            if self._bursts[row] < 0 or self._bursts[row] not in asked_bursts:
                asked_bursts.add(int(self._bursts[row]))
                reason = NOVELTY_REASON if 2 * errors.novelty[row] > probabilities[row] else CONFUSION_REASON
                yield gain, Query(int(self._ids[row]), reason, float(probabilities[neighborhoods[row]].sum()))

    def _list_neighborhoods(self) -> Array:
        """Return the rows of each sample and its neighbours. -1, an added row without cost, is any training sample."""
        neighbors = np.concatenate([self._context.pool_embeddings.neighbors, self._outside.neighbors])
        is_in_pool = neighbors < len(self._context.pool.ids)
        return np.column_stack([np.arange(len(neighbors)), np.where(is_in_pool, neighbors, -1)])

    def _estimate_errors(self) -> ExpectedErrors:
        if (model := self._model) is None:
            ones = np.ones(len(self._ids))
            return ExpectedErrors(ones, ones, ones, np.zeros(len(ones), bool))
        sizes = np.bincount(model.pool_assessment.ranking.best, minlength=len(model.is_trained))
        weights, parts = compute_class_weights(sizes, model.is_trained), []
        for assessment in model.pool_assessment, model.assess_embeddings(self._outside, self._outside_clusters):
            _, ranking, novelty, confidence, is_open = assessment
            confusion_costs = (1 - novelty - confidence) * (weights[ranking.best] + weights[ranking.second]) / 2
            # The root keeps questions exploring when the estimated novelty is low everywhere.
            parts.append(ExpectedErrors(novelty, 1 - confidence, np.sqrt(novelty) + confusion_costs, is_open))
        return ExpectedErrors(*map(np.concatenate, zip(*parts, strict=True)))

    def _compute_kernel(self, is_in_open_cluster: Array) -> Array:
        """Return the kernel between each sample and its neighbourhood."""
        context, labels = self._context, self._labels
        kernel = np.concatenate([context.neighbor_kernel, compute_neighbor_kernel(self._outside, context.space.nodes)])
        kernel = np.column_stack([np.ones(len(kernel), np.float32), kernel])
        is_typical = context.clusters.find_typical(self._outside.smoothed, self._outside_clusters)
        is_atypical = is_in_open_cluster & ~np.concatenate([context.is_typical, is_typical])
        is_in_answered_burst = np.isin(self._bursts, labels.bursts[labels.is_direct & (labels.bursts >= 0)])
        kernel[is_atypical | is_in_answered_burst] *= REDUNDANCY_FACTOR
        return kernel

    def _compute_coverage(self) -> Array:
        """Return the kernel between each sample and its nearest label or training sample."""
        context, labels = self._context, self._labels
        is_covering = self._label_errors <= CONTRADICTION_THRESHOLD
        vectors = labels.embeddings.smoothed[is_covering]
        cosines = context.nearest_labels.compute_cosines(labels.ids[is_covering], vectors)
        references = np.concatenate([vectors, context.graph_training_embeddings.smoothed])
        _, outside_cosines = find_nearest(self._outside.smoothed, references)
        return compute_kernel(np.concatenate([np.maximum(cosines, context.training_cosines), outside_cosines]))
