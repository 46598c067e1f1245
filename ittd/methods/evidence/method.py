"""The evidence method's implementation of `Method`: predictions, structure updates and labels."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ittd.core.types import Array, Context, InputError, KnownClasses, Observation, Prediction, Question, State
from ittd.encoders import DINOV2
from ittd.methods.base import Method
from ittd.methods.evidence.assignment import ComponentAssignment
from ittd.methods.evidence.calibration import Calibration, create_default_calibration, fit_calibration
from ittd.methods.evidence.classifier import MixtureClassifier
from ittd.methods.evidence.cluster_scoring import ClusterScores, score_clusters
from ittd.methods.evidence.cluster_search import MemoryClusters, is_novel_run
from ittd.methods.evidence.constants import DEFAULT_MEMORY_SIZE, MIN_UPDATE_INTERVAL, UPDATES_PER_MEMORY
from ittd.methods.evidence.feature_transform import FeatureTransform
from ittd.methods.evidence.label_update import LabelUpdate
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.methods.evidence.mixture import MixtureComponents
from ittd.methods.evidence.questions import select_questions
from ittd.methods.evidence.restoration import restore_from_samples
from ittd.methods.evidence.structure_update import StructureUpdate
from ittd.methods.evidence.text_head import TextHead
from ittd.vectors import normalize, stack_features

MIN_MEMORY_SIZE = 100
MEMORY_PER_KNOWN_CLASS = 20
UNNAMED_PENALTY = 0.35  # subtracted from the score of an unnamed class when an oracle answers during the stream


@dataclass
class Evidence(Method):
    """Opens a class when a cluster of recent samples has enough evidence, and closes it when the evidence falls.

    Args:
        caution: The evidence, in log-odds, above which a class is opened. Higher values give fewer false classes
            and later discovery; the useful range is -1 to 2.
        memory_size: The number of samples in the memory. The default is 6,000, or 20 per known class if that is more.
        whiten: Whiten the features by the pooled within-class covariance of the training samples.
        adapt: Project out drift, and fit the text head's discriminant to the stream.
        use_training: Use the held-out term of the evidence.
        use_counts: Use the size and parent terms of the evidence.
        revise: Close classes whose evidence has fallen, and replace the weakest class at `max_new_classes`.
    """

    name = "evidence"
    needs = frozenset()
    default_encoder = DINOV2
    calibration_settings = ("whiten",)
    saves = (
        "memory",
        ("space", "transform"),
        ("looks", "components"),
        "head",
        "position",
        ("next_review", "next_update"),
        "next_adaptation",
        ("surprises", "novel_run_count"),
        ("is_answered", "has_oracle"),
    )

    caution: float = 0.0
    memory_size: int | None = None
    whiten: bool = True
    adapt: bool = True
    use_training: bool = True
    use_counts: bool = True
    revise: bool = True

    def __post_init__(self) -> None:
        if not math.isfinite(self.caution):
            raise InputError(f"`caution` must be a finite number, but it is {self.caution}.")
        if self.memory_size is not None and self.memory_size < MIN_MEMORY_SIZE:
            raise InputError(f"`memory_size` must be at least {MIN_MEMORY_SIZE}, but it is {self.memory_size}.")

    def build_network(self, dim: int, num_known: int, encoder: object) -> None:
        return None

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        return fit_calibration(known, self.whiten, rng)

    def start(self, context: Context) -> None:
        super().start(context)
        known = context.known
        if not context.calibration and known.features is None and known.text is not None:
            calibration = create_default_calibration(*known.text.shape)
        else:
            calibration = Calibration.from_state(context.calibration or self.calibrate(known, self.rng))
        self._capacity = self.memory_size or max(DEFAULT_MEMORY_SIZE, MEMORY_PER_KNOWN_CLASS * len(known))
        self.memory = SampleMemory(len(calibration.origin))
        self.transform, self.components = FeatureTransform(calibration), MixtureComponents(calibration)
        self.head = None if known.text is None else TextHead(known.text)
        self.position, self.next_update, self.next_adaptation = 0, MIN_UPDATE_INTERVAL, 0
        self.novel_run_count, self.has_oracle = 0, False
        self._neighbor_cache: tuple[tuple[int, int], tuple[Array, Array]] | None = None
        self._rebuild_classifier()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict({key: value for key, value in state.items() if key != "recollections"})
        if "recollections" in state:
            restore_from_samples(state["recollections"], self.class_ids, self.memory, self.components, self.transform)
        self._neighbor_cache = None
        self._rebuild_classifier()

    # Predictions

    def step(self, x: Observation) -> Prediction:
        features = normalize(x.features)
        point = self.transform.embed(features)
        scores = self._classifier.score_points(point)
        prediction = self.decide(self._compute_logits(features[None], point[None], scores[None], [x])[0])
        self._store_sample(x, features, point, scores, self.position)
        self.position += 1
        if self.position >= self.next_update:
            self._update_structure()
            self.next_update += max(MIN_UPDATE_INTERVAL, min(len(self.memory), self._capacity) // UPDATES_PER_MEMORY)
        elif self.position % MIN_UPDATE_INTERVAL == 0:
            is_novel = is_novel_run(self.components, self.memory.points[-MIN_UPDATE_INTERVAL:])
            self.novel_run_count = (self.novel_run_count + 1) * is_novel
            is_update_distant = self.next_update - self.position > UPDATES_PER_MEMORY * MIN_UPDATE_INTERVAL
            if is_update_distant and self.novel_run_count.bit_count() == 1:  # exponential backoff
                self._update_structure()
        return prediction

    def logits(self, batch: Sequence[Observation]) -> Array:
        """Return each class's log-probability. One minus a row's total is the probability of an unknown class."""
        features = normalize(stack_features(batch))
        points = self.transform.embed(features)
        return self._compute_logits(features, points, self._classifier.score_points(points), batch)

    def confidence(self, logits: Array) -> Array:
        return np.exp(logits)

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self.transform.embed(super().embed(batch))

    def _compute_logits(self, features: Array, points: Array, scores: Array, batch: Sequence[Observation]) -> Array:
        if self.head is not None and self.has_oracle:  # accuracy is then measured by class name
            scores = scores - np.float32(UNNAMED_PENALTY) * self._find_unnamed_components()
        return self._classifier.compute_logits(features, points, scores, batch)

    def _rebuild_classifier(self) -> None:
        self._classifier = MixtureClassifier(self.class_ids, self.memory, self.components, self.head)

    def _store_sample(self, x: Observation, features: Array, point: Array, scores: Array, position: int) -> int:
        burst, source = (NONE if value is None else value for value in (x.burst, x.source))
        metadata = {"positions": position, "bursts": burst, "sources": source, "labels": NONE}
        return self.memory.append_row(
            features=features, points=point, assignments=scores.argmax(), best_scores=scores.max(), **metadata
        )

    def _find_unnamed_components(self) -> Array:
        """Return a mask of the components of discovered classes that are not protected."""
        mask, num_known = np.zeros(len(self.components), bool), self._num_known
        mask[num_known:] = [self.is_unnamed(class_id) for class_id in self.components.class_ids[num_known:].tolist()]
        return mask

    # Labels

    def add_class(self, x: Observation, text: Array | None) -> int | None:
        if not self.has_room and not self._find_unnamed_components().any():
            return None
        update, components = self._begin_label_update(x), self.components
        names_component = self._find_unnamed_components()[update.component] and update.is_central
        if not names_component and not self.has_room:
            weakest = np.where(self._find_unnamed_components(), components.evidence, np.inf).argmin()
            self._close_components(np.flatnonzero(components.class_ids == components.class_ids[weakest]))
            update = LabelUpdate(update.row, self.memory, components)
        class_id = int(components.class_ids[update.component]) if names_component else self.issue_id()
        self.memory.labels[update.row] = class_id
        if names_component:
            update.join_component(update.component)
        else:
            update.create_component(class_id)
        if self.head is not None and text is not None:
            self.head.add_class(class_id, text)
        self._rebuild_classifier()
        return class_id

    def learn(self, x: Observation, class_id: int, is_heterogeneous: bool = False) -> None:
        update, components, is_unnamed = self._begin_label_update(x), self.components, self._find_unnamed_components()
        previous_id = int(components.class_ids[update.component])
        self.memory.labels[update.row] = class_id
        if previous_id == class_id:
            update.join_component(update.component)
        elif self.head is None and update.has_majority(class_id):
            update.relabel_component(class_id)
        elif not (is_heterogeneous or self.head is not None or update.is_plausible(class_id, ~is_unnamed)):
            update.join_component(int(np.flatnonzero(components.class_ids == class_id)[0]), has_weight=False)
        elif is_unnamed[update.component] and update.is_central:
            update.relabel_component(class_id)
            if previous_id not in components.class_ids:
                self.retire_id(previous_id, class_id)
        elif self.head is not None and class_id in self.head.class_ids:
            update.join_component(int(np.flatnonzero(components.class_ids == class_id)[0]))
        else:
            update.assign_to_class(class_id)
        self._rebuild_classifier()

    def learn_ignored(self, x: Observation, class_id: int) -> None:
        self.learn(x, class_id, is_heterogeneous=True)

    def questions(self, count: int, skipped: Collection[int] = ()) -> list[Question]:
        """Return the samples in the memory whose labels are most informative, best first. The state is unchanged."""
        if count < 1 or not len(self.memory):
            return []
        key = self.position, len(self.memory)
        if self._neighbor_cache is None or self._neighbor_cache[0] != key:
            self._neighbor_cache = key, self.memory.find_neighbors()
        assignment = self._assign_samples()
        unnamed = np.flatnonzero(self._find_unnamed_components() & (assignment.counts > 0))
        return select_questions(assignment, self._neighbor_cache[1], unnamed, self._score_clusters, count, skipped)

    def _find_memory_row(self, point: Array) -> int | None:
        return self.memory.find_row(point, tolerance=max(self.components.duplicate_distance / 16, 2e-6))

    def _begin_label_update(self, x: Observation) -> LabelUpdate:
        """Find or store the sample in the memory, and remove its earlier label."""
        memory, features = self.memory, normalize(x.features)
        point = self.transform.embed(features)
        if (row := self._find_memory_row(point)) is None:
            row = self._store_sample(x, features, point, self.components.score_points(point), NONE)
        # Only a label for the latest sample indicates an oracle. A user who labels later needs the unnamed classes.
        self.has_oracle |= bool(memory.positions[row] == self.position - 1 >= 0)
        self._remove_label(row)
        if row >= memory.indexed_count or not memory.weights[row]:  # the stored assignment may be stale
            memory.assignments[row], memory.weights[row] = self.components.score_points(memory.points[row]).argmax(), 0
        return LabelUpdate(row, memory, self.components)

    def _remove_label(self, row: int) -> None:
        """Remove a label. If it was its component's last one, restore the component's initial class or close it."""
        memory, components = self.memory, self.components
        if memory.labels[row] == NONE:
            return
        index, had_weight = int(memory.assignments[row]), memory.weights[row] > 0
        memory.labels[row], memory.weights[row] = NONE, 0
        components.update_centers(memory, np.array([index]))
        initial_id = int(components.initial_class_ids[index])
        if self.head is not None and index >= self._num_known and initial_id not in memory.labels:
            self.head.keep_classes(np.setdiff1d(self.head.class_ids, [initial_id]))
        has_label = ((memory.labels != NONE) & (memory.weights > 0))[memory.assignments == index].any()
        if not had_weight or initial_id == components.class_ids[index] or has_label:
            return
        if initial_id != NONE and (initial_id in self.class_ids or self.has_room):
            components.class_ids[index], self.class_ids = initial_id, np.union1d(self.class_ids, [initial_id])
            self.successors.pop(initial_id, None)
        else:
            self._close_components(np.array([index]))

    # Structure updates

    def _assign_samples(self) -> ComponentAssignment:
        return ComponentAssignment(self.memory, self.components, self.transform, self.head)

    def _score_clusters(self, assignment: ComponentAssignment, clusters: MemoryClusters) -> ClusterScores:
        return score_clusters(assignment, clusters, self.use_training, self.use_counts)

    def _update_structure(self) -> None:
        """Reassign the memory, then close and open classes."""
        memory, components = self.memory, self.components
        memory.labels[(memory.labels >= self._num_known) & ~np.isin(memory.labels, list(self.protected))] = NONE
        if self.adapt:
            self._adapt_to_stream()
        self._evict_samples()
        components.update_centers(memory)
        assignment = self._assign_samples()
        update = StructureUpdate(assignment, self._score_clusters, self.caution)
        update.close_components(self._find_unnamed_components(), self.revise)
        if (cap := self._max_new_classes) != 0:
            update.open_clusters(math.inf if cap is None else cap - self.num_discovered, self.rng)
        assignment.update_components()
        for members, evidence in update.opened:
            class_id = self.issue_id()
            memory.assignments[members] = components.add_component(class_id, class_id, len(members), evidence)
            memory.weights[members] = 1
        self._close_components(np.flatnonzero(update.is_closed), update.successors)
        components.update_centers(memory)
        self._rebuild_classifier()

    def _adapt_to_stream(self) -> None:
        memory = self.memory
        if self.head is not None:
            if self.position >= self.next_adaptation:  # at doubling intervals, of at most twice the capacity
                self.next_adaptation = self.position + min(self.position, 2 * self._capacity)
                self.head.update_precision(memory)
                if not self.components.base_weights.any():
                    self.transform.update_origin(memory)
            self.head.update_discriminant(memory)
        self.transform.correct_drift(memory, self.components)

    def _evict_samples(self) -> None:
        """Delete near-duplicates and the oldest samples. Labelled and unlabelled samples each have the capacity."""
        memory = self.memory
        memory.neighbors[:], memory.similarities[:] = memory.find_neighbors()
        originals = self.components.find_originals(memory, memory.neighbors, memory.similarities)
        for row in np.flatnonzero(originals != NONE)[::-1]:
            memory.duplicate_counts[originals[row]] += 1 + memory.duplicate_counts[row]
        is_evicted = np.zeros(len(memory), bool)
        for in_partition in (memory.labels != NONE, (memory.labels == NONE) & (originals == NONE)):
            is_evicted |= in_partition & (in_partition[::-1].cumsum()[::-1] > self._capacity)
        self.components.archive_members(memory, is_evicted)
        memory.indexed_count = len(memory)
        memory.filter_rows(~is_evicted & (originals == NONE))

    def _close_components(self, indices: Array, successors: dict[int, int] | None = None) -> None:
        """Remove components, and retire the unprotected classes that have no component left."""
        memory, components = self.memory, self.components
        components.remove_components(indices, memory)
        for class_id in np.setdiff1d(self.class_ids, [*components.class_ids, *self.protected]).tolist():
            successor = (successors or {}).get(class_id)
            self.retire_id(class_id, successor if successor in components.class_ids else None)
            memory.labels[memory.labels == class_id] = NONE
        if self.head is not None:
            self.head.keep_classes(components.class_ids)
