"""The project's side of the labeler: from items, answers and names to its arrays, and back."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ittd.core.names import IGNORE, UNMATCHED_NAME, normalize_class_name
from ittd.core.types import Array
from ittd.engine.records import format_cluster_name
from ittd.labeler import DISMISSED, NO_CLUSTER, UNMATCHED, Labeler, Labels, Samples, select_pool
from ittd.project.answer_state import AnswerState
from ittd.project.database import Database
from ittd.project.features import FeatureStore
from ittd.project.states import NOT_ENCODED, StateStore, StreamRecord

ZERO_SHOT_EXAMPLE_COUNT = 16  # for each class of a model that has no training images


class ItemPredictions(NamedTuple):
    """Predictions for some items. `name` and `closest` index `names`, and an empty name means none."""

    items: Array
    names: list[str]
    name: Array
    closest: Array
    score: Array


NO_PREDICTIONS = ItemPredictions(np.zeros(0, int), [], np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))


class SampleSource:
    """What depends only on the images and the model: the labeler's samples and the labeler itself.

    Attributes:
        known_names: The checkpoint's class names.
        encoded_items: The items that have features, in ascending order.
        pool: The samples on which the labeler is transductive.
    """

    def __init__(self, database: Database, record: StreamRecord) -> None:
        self._database, self.record = database, record
        states = StateStore(database)
        self.known_names = states.get_class_names(record.summary.model_id)
        self.encoded_items = np.flatnonzero(record.classes != NOT_ENCODED)
        self.pool = self._cached_samples = self._read_samples(select_pool(self.encoded_items))
        training = states.load_training_samples(record.summary.model_id)
        self.is_zero_shot = training is None and bool(self.known_names)
        self.labeler = Labeler(*(training or (self.pool.features[:0], np.zeros(0, np.int64))), self.pool)

    def load_samples(self, items: Sequence[int] | Array) -> Samples:
        """Return the samples of those `items` that have features, in the same order."""
        items = self.record.select_encoded(np.asarray(items, np.int64))
        rows = self.pool.ids.searchsorted(items).clip(max=len(self.pool.ids) - 1)
        return self.pool.select_rows(rows) if np.array_equal(self.pool.ids[rows], items) else self._read_samples(items)

    def load_labelled_samples(self, items: Array) -> Samples:
        """Return the samples of the encoded, sorted `items`. They are cached, because every fit needs them."""
        cached = self._cached_samples
        if len(missing := np.setdiff1d(items, cached.ids, assume_unique=True)):
            kept = cached.select_rows(np.isin(cached.ids, items))
            parts = kept, self.load_samples(missing)
            cached = self._cached_samples = Samples(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(cached.ids)
        return cached.select_rows(order[cached.ids.searchsorted(items, sorter=order)])

    def convert_to_clusters(self, stream_classes: Array) -> Array:
        return np.where(stream_classes >= len(self.known_names), stream_classes, NO_CLUSTER).astype(np.int64)

    def select_zero_shot_examples(self) -> dict[int, int]:
        """Map the most confident half of each class's pool items, up to a limit, to the index of that class."""
        items = self.pool.ids[np.argsort(-self.record.scores[self.pool.ids], kind="stable")]
        classes, examples = self.record.classes[items], dict[int, int]()
        for class_index in np.unique(classes[(classes >= 0) & (classes < len(self.known_names))]).tolist():
            members = items[classes == class_index].tolist()
            examples |= dict.fromkeys(members[: min((len(members) + 1) // 2, ZERO_SHOT_EXAMPLE_COUNT)], class_index)
        return examples

    def _read_samples(self, items: Array) -> Samples:
        found, features = FeatureStore(self._database).load_features(self.record.summary.space, items)
        query = "SELECT id, burst FROM items WHERE burst IS NOT NULL AND id IN IDS"
        bursts, ids = dict(self._database.execute_with_ids(query, found)), np.array(found, np.int64)
        burst_ids = np.array([bursts.get(item, -1) for item in found], np.int64)
        return Samples(ids, features, self.convert_to_clusters(self.record.classes[ids]), burst_ids)


class ProjectClassifier:
    """The labeler, fitted to one set of standing answers.

    Args:
        source: The samples. Its pool must not be empty.
        state: The standing answers.
        held_out: Items whose labels are left out.

    Attributes:
        names: The name of each of the labeler's classes. They are sorted, so the order of the answers does not matter.
    """

    def __init__(self, source: SampleSource, state: AnswerState, held_out: Collection[int] = ()) -> None:
        self.source = source
        known_names = state.rename_trained(source.known_names)
        labels = state.examples | state.labels
        for item in held_out:
            labels.pop(item, None)
        # An earlier format may have named a cluster without recording any of its images.
        self._clusters_without_examples = {cluster for cluster, answer in state.clusters.items() if not answer.items}
        class_ids = {class_id for class_id, _ in labels.values()}
        class_ids |= {state.clusters[cluster].class_id or 0 for cluster in self._clusters_without_examples}
        names_by_id = {class_id: state.class_names[class_id] for class_id in sorted(class_ids - {0})}
        names_by_id = {class_id: name for class_id, name in names_by_id.items() if name != IGNORE}
        spellings = {normalize_class_name(name): name for name in (*names_by_id.values(), *known_names)}
        self.names = [spellings[key] for key in sorted(spellings)]
        self._indices = {key: index for index, key in enumerate(sorted(spellings))}
        self._known_classes = self._find_indices(known_names)
        indices_by_id = dict(zip(names_by_id, self._find_indices(names_by_id.values()).tolist(), strict=True))
        self.answered_classes = list(set(indices_by_id.values()))

        classes = {item: indices_by_id[class_id] for item, (class_id, _) in labels.items() if class_id in indices_by_id}
        if source.is_zero_shot:
            for item, class_index in source.select_zero_shot_examples().items():
                if item not in labels:
                    classes[item] = int(self._known_classes[class_index])
        items = source.record.select_encoded(np.array(sorted(classes), np.int64))
        item_classes = np.array([classes[item] for item in items.tolist()], np.int64)
        is_direct = np.array([item in state.labels and item in labels for item in items.tolist()], bool)
        fitted_labels = Labels(source.load_labelled_samples(items), item_classes, is_direct)
        self.model = source.labeler.fit(fitted_labels, self._known_classes)

        cluster_names = {cluster: state.get_cluster_name(cluster) for cluster in state.clusters}
        self._named_clusters = {
            cluster: self._indices.get(normalize_class_name(name), UNMATCHED)
            for cluster, name in cluster_names.items()
            if name not in (None, format_cluster_name(cluster))
        }
        self._dismissed_items, self.dismissed_clusters = self._find_dismissed(state)

    def predict_items(self, items: Sequence[int] | Array) -> ItemPredictions:
        """Predict those of `items` that have features."""
        samples, record = self.source.load_samples(items), self.source.record
        if not len(samples.ids):
            return NO_PREDICTIONS
        classes, clusters, closest, scores = self.predict_samples(samples)
        if self.source.is_zero_shot:  # Only the stream knows the text, so it decides among the unanswered classes.
            stream_classes = record.classes[samples.ids]
            rows = (stream_classes >= 0) & (stream_classes < len(self._known_classes))
            rows &= ~np.isin(classes, self.answered_classes)
            classes[rows] = closest[rows] = self._known_classes[stream_classes[rows]]
            scores[rows] = record.scores[samples.ids[rows]]
        cluster_ids = np.unique(clusters[clusters >= 0])
        names = [*self.names, *map(format_cluster_name, cluster_ids.tolist()), UNMATCHED_NAME, ""]
        unnamed = np.where(clusters >= 0, len(self.names) + cluster_ids.searchsorted(clusters), len(names) - 2)
        name = np.where(classes == UNMATCHED, unnamed, classes)
        return ItemPredictions(samples.ids, names, name, np.where(closest < 0, len(names) - 1, closest), scores)

    def predict_samples(self, samples: Samples) -> tuple[Array, Array, Array, Array]:
        """Return the labeler's predictions, with the answers about whole clusters applied."""
        is_dismissed = np.isin(samples.ids, self._dismissed_items) | np.isin(samples.clusters, self.dismissed_clusters)
        predictions = self.model.predict(samples._replace(clusters=np.where(is_dismissed, DISMISSED, samples.clusters)))
        classes, clusters, closest, scores = map(np.array, predictions)
        # A named cluster no longer appears as `new_N`. A remaining member takes the name if no class is closer.
        for cluster in self._named_clusters.keys() & set(np.unique(clusters).tolist()):
            is_member = (clusters == cluster) & (classes == UNMATCHED)
            if cluster in self._clusters_without_examples:
                closest[is_member] = self._named_clusters[cluster]
            rows = is_member & (closest == self._named_clusters[cluster]) & (closest >= 0)
            classes[rows], scores[rows], clusters[is_member] = closest[rows], 1 - scores[rows], NO_CLUSTER
        return classes, clusters, closest, scores

    def _find_indices(self, names: Iterable[str]) -> Array:
        return np.array([self._indices[normalize_class_name(name)] for name in names], np.int64)

    def _find_dismissed(self, state: AnswerState) -> tuple[Array, Array]:
        """Return the dismissed items, and the stream's clusters that consisted mostly of them at the time.

        Later images of such a cluster are dismissed too, even if another checkpoint has given it a new number.
        """
        record, clusters = self.source.record, [cluster for cluster in state.clusters if state.is_dismissed(cluster)]
        item_sets = [record.select_encoded(np.array(state.clusters[cluster].items, np.int64)) for cluster in clusters]
        for items in filter(len, item_sets):
            candidates, counts = np.unique(record.classes[items], return_counts=True)
            earlier_classes = record.classes[: items.max() + 1]
            sizes = np.bincount(earlier_classes - NOT_ENCODED)[candidates - NOT_ENCODED]
            clusters += candidates[(2 * counts > sizes) & (candidates >= len(self.source.known_names))].tolist()
        return np.concatenate([np.zeros(0, np.int64), *item_sets]), np.array(clusters, np.int64)
