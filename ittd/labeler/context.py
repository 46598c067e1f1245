"""What the labeler derives from the samples alone, and keeps while answers come and go."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ittd.core.types import Array
from ittd.labeler.acquisition import NearestLabelCache, compute_neighbor_kernel, find_nearest
from ittd.labeler.clusters import CandidateClusters
from ittd.labeler.embedding import Embeddings, FeatureSpace, concatenate_embeddings
from ittd.labeler.regression import compute_moments
from ittd.labeler.samples import Labels, Samples


class EmbeddedLabels(NamedTuple):
    """`Labels` in the order of their ids. `pool_rows` is -1 for a sample outside the pool."""

    ids: Array
    classes: Array
    is_direct: Array
    clusters: Array
    bursts: Array
    pool_rows: Array
    embeddings: Embeddings


class LabelerContext:
    """The pool and the training samples, embedded."""

    def __init__(self, training_features: Array, training_classes: Array, pool: Samples) -> None:
        self.pool = pool = pool.select_rows(np.argsort(pool.ids))
        self.space = space = FeatureSpace(training_features, training_classes, pool)
        self.pool_embeddings = space.nodes.select_rows(slice(len(pool.ids)))
        self.graph_training_embeddings = space.nodes.select_rows(slice(len(pool.ids), None))
        self.graph_training_classes = training_classes[space.graph_training_rows]
        self.clusters = CandidateClusters(self.pool_embeddings.smoothed, pool.clusters)
        self.is_typical = self.clusters.find_typical(self.pool_embeddings.smoothed, pool.clusters)
        self.nearest_labels = NearestLabelCache(self.pool_embeddings.smoothed)
        other_rows = np.delete(np.arange(len(training_classes)), space.graph_training_rows)
        parts = [self.graph_training_embeddings, space.embed_features(training_features[other_rows])]
        training = concatenate_embeddings(parts)
        classes = np.concatenate([self.graph_training_classes, training_classes[other_rows]])
        self.plain_moments, self.smoothed_moments = (
            compute_moments(vectors, classes, np.ones(len(classes)), classes.max(initial=-1) + 1)
            for vectors in (training.plain, training.smoothed)
        )
        self._outside_ids, self._outside = np.zeros(0, np.int64), training.select_rows(np.zeros(0, int))

    @cached_property
    def neighbor_kernel(self) -> Array:
        return compute_neighbor_kernel(self.pool_embeddings, self.space.nodes)

    @cached_property
    def training_cosines(self) -> Array:
        """Of each pool sample to its nearest training sample in the graph."""
        return find_nearest(self.pool_embeddings.smoothed, self.graph_training_embeddings.smoothed)[1]

    def embed_labels(self, labels: Labels, classes: Array) -> EmbeddedLabels:
        """`classes` replaces those of `labels`."""
        order = np.argsort(labels.samples.ids)
        ids, clusters, bursts = labels.samples.ids[order], labels.samples.clusters[order], labels.samples.bursts[order]
        pool_rows = self.space.find_pool_rows(ids)
        embeddings = self.space.merge_embeddings(pool_rows, self._embed_outside(labels.samples, order[pool_rows < 0]))
        return EmbeddedLabels(ids, classes[order], labels.is_direct[order], clusters, bursts, pool_rows, embeddings)

    def _embed_outside(self, samples: Samples, rows: Array) -> Embeddings:
        """Embed labelled samples that are not in the pool, given in the order of their ids, through a cache."""
        missing = rows[~np.isin(samples.ids[rows], self._outside_ids)]
        if len(missing):
            # One at a time: a matrix product's last bits depend on its shape, and so on the order of the answers.
            added = [self.space.embed_features(samples.features[row : row + 1]) for row in missing]
            self._outside = concatenate_embeddings([self._outside, *added])
            self._outside_ids = np.concatenate([self._outside_ids, samples.ids[missing]])
        order = np.argsort(self._outside_ids)
        return self._outside.select_rows(order[self._outside_ids.searchsorted(samples.ids[rows], sorter=order)])
