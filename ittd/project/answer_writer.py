"""Validating what a person says, and appending it to the log."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

import numpy as np

from ittd.core.names import IGNORE, normalize_class_name, parse_cluster_id, validate_class_name
from ittd.core.types import Array, InputError
from ittd.engine.records import format_cluster_name
from ittd.project.answers import ClassKind, Operation
from ittd.project.history import describe_answer
from ittd.project.sampling import EXAMPLE_COUNT, sample_rows, select_typical
from ittd.project.table import Table
from ittd.project.typos import find_similar_name

# Clusters that a person opens are numbered from here, so that an answer never changes the stream's own numbers.
FIRST_SPLIT_CLUSTER = 1_000_001
SPLIT_SAMPLE_SIZE, SPLIT_EXAMPLE_COUNT = 2000, 4 * EXAMPLE_COUNT


class ConflictError(InputError):
    """An answer that the person has not seen concerns the same images or classes."""


class AnswerWriter:
    """Each method stores one answer, or extends the open group, and returns its id.

    Use the writer inside `Table.open_write_transaction`.

    Args:
        table: The project's table.
        via: The file that holds the answers.
        expected_version: The version of the log that the person saw. An answer raises `ConflictError` if another
            writer has since changed one of its images or classes.
    """

    def __init__(self, table: Table, via: str = "", expected_version: int | None = None) -> None:
        self.table, self.log, self.via, self.expected_version = table, table.log, via, expected_version
        self._initial_version = self.log.version
        self._group_text: str | None = None
        self._group_answer_id = 0

    @contextmanager
    def group_operations(self, text: str = "") -> Iterator[None]:
        """Store everything inside the block as one answer, which the history describes by `text`."""
        if self._group_text is not None:
            yield
            return
        self._group_text = text
        try:
            yield
        finally:
            self._group_text, self._group_answer_id = None, 0

    def label_items(self, items: Sequence[int], name: str, spot_check_end: int = 0) -> int:
        """Label `items`. A positive `spot_check_end` marks a single item as drawn at random from the lower ids."""
        items = self._validate_items(items, spot_check_end)
        return self._append_answer(
            Operation("label", self.resolve_name(name), items=items, spot_check_end=spot_check_end)
        )

    def skip_items(self, items: Sequence[int], spot_check_end: int = 0) -> int:
        items = self._validate_items(items, spot_check_end)
        return self._append_answer(Operation("skip", items=items, spot_check_end=spot_check_end))

    def rename_class(self, old_name: str, name: str, examples: Sequence[int] | None = None) -> int:
        """Rename or merge a class, or name a cluster. `examples` are the cluster's images that the person saw."""
        if normalize_class_name(name) == IGNORE:
            return self.ignore_class(old_name, examples)
        cluster = parse_cluster_id(old_name)
        if cluster is not None and parse_cluster_id(name) == cluster:
            if self.log.state.is_dismissed(cluster):
                return self.restore_class(old_name)
            return self._append_answer(self._make_naming(cluster, format_cluster_name(cluster), examples))
        old_name = self.find_class(old_name) if cluster is None else format_cluster_name(cluster)
        is_respelling = cluster is None and normalize_class_name(old_name) == normalize_class_name(name)
        name = validate_class_name(name) if is_respelling else self.resolve_name(name)
        target_cluster = parse_cluster_id(name)
        is_merge = not is_respelling and (
            target_cluster is not None or normalize_class_name(name) in self.table.class_names
        )
        operation = (
            Operation("rename", name, old_name) if cluster is None else self._make_naming(cluster, name, examples)
        )
        operation.is_merge = is_merge
        if target_cluster is None:
            return self._append_answer(operation)
        return self._append_answer(self._make_naming(target_cluster, name), operation)

    def ignore_class(self, name: str, examples: Sequence[int] | None = None) -> int:
        if (cluster := parse_cluster_id(name)) is None:
            return self._append_answer(Operation("ignore", self.find_class(name)))
        name = format_cluster_name(cluster)
        return self._append_answer(self._make_naming(cluster, name, examples), Operation("ignore", name))

    def dismiss_cluster(self, name: str) -> int:
        if (cluster := parse_cluster_id(name)) is None:
            raise InputError(f"Only an unnamed cluster can be dismissed, not {name!r}.")
        table, name = self.table, format_cluster_name(cluster)
        members = np.union1d(table.layout["item"][table.select_indices(name)], table.get_stream_members(cluster))
        items = sorted({*members.tolist(), *self._find_examples(cluster)})
        return self._append_answer(Operation("dismiss", name, items=items))

    def restore_class(self, name: str) -> int:
        state, cluster = self.log.state, parse_cluster_id(name)
        name = self.find_class(name) if cluster is None else format_cluster_name(cluster)
        if not (state.get_attributes(name).is_ignored or (cluster is not None and state.is_dismissed(cluster))):
            raise InputError(f"{name} is neither ignored nor dismissed.")
        return self._append_answer(Operation("restore", name))

    def set_class_kind(self, name: str, kind: ClassKind | None = None, is_private: bool | None = None) -> int:
        if kind not in (None, *get_args(ClassKind)) or (kind, is_private) == (None, None):
            raise InputError(f"Give `is_private`, or a `kind` from {', '.join(get_args(ClassKind))}; got {kind!r}.")
        cluster = parse_cluster_id(name := self._resolve_existing_name(name))
        naming = [] if cluster is None else [self._make_naming(cluster, name)]
        return self._append_answer(*naming, Operation("set_kind", name, class_kind=kind, is_private=is_private))

    def split_class(self, name: str, items: Sequence[int] | None = None) -> int:
        """Open a cluster with `items`, or else with the smaller of the two main parts of the class `name`."""
        name, new_name = self._resolve_existing_name(name), self._create_cluster_name()
        if items is not None:
            operations = [Operation("label", new_name, items=self._validate_items(items))]
        else:
            kept, moved = self._divide_class(name)
            operations = [Operation("examples", name, items=kept), Operation("examples", new_name, items=moved)]
        with self.group_operations(f"Split {new_name} from {name}"):
            return self._append_answer(*operations)

    def undo_answer(self, target: int | None = None) -> int:
        """Undo the answer `target`, by default the latest standing one. Undoing an undo reinstates its answer."""
        answers, undone = self.log.answers, self.log.undone
        if target is None:
            standing = (answer for answer in reversed(answers) if answer.id not in undone)
            target = next((answer.id for answer in standing if answer.operations[0].kind != "undo"), None)
            if target is None:
                raise InputError("There is no answer to undo.")
        if not 1 <= target <= len(answers) or target in undone or target == self._group_answer_id:
            raise InputError(f"Answer {target} {'is undone already' if target in undone else 'does not exist'}.")
        return self._append_answer(Operation("undo", target=target))

    def find_class(self, name: str) -> str:
        """Return the spelling in use of the named class `name`, or raise `InputError`."""
        if (spelling := self.table.class_names.get(normalize_class_name(name))) is None:
            similar = self.find_similar_name(name)
            raise InputError(f"There is no class {name!r}." + (f" Did you mean {similar!r}?" if similar else ""))
        return spelling

    def find_similar_name(self, name: str) -> str | None:
        return find_similar_name(name, [*self.table.class_names.values(), IGNORE])

    def resolve_name(self, name: str) -> str:
        """Validate a class name or `new_N`, and return the spelling in use or the cluster's present name."""
        state = self.log.state
        if (cluster := parse_cluster_id(name)) is None:
            key = normalize_class_name(name := validate_class_name(name))
            if (class_id := state.find_class_id(name)) is not None:
                name = state.class_names[class_id]
            return IGNORE if key == IGNORE else self.table.trained_names_by_key.get(key, name)
        if state.is_dismissed(cluster):
            raise InputError(f"The cluster {name} has been dismissed.")
        if (present_name := state.get_cluster_name(cluster)) is None:
            self._find_examples(cluster)  # raises if there is no such cluster
        return present_name or format_cluster_name(cluster)

    def _resolve_existing_name(self, name: str) -> str:
        return self.find_class(name) if parse_cluster_id(name) is None else self.resolve_name(name)

    def _make_naming(self, cluster: int, name: str, examples: Sequence[int] | None = None) -> Operation:
        typical_items = self._find_examples(cluster)
        items = self._validate_items(examples) if examples else typical_items
        return Operation("name_cluster", name, format_cluster_name(cluster), items=items)

    def _find_examples(self, cluster: int) -> list[int]:
        """Return typical images of `cluster`: from the table, or else those that were recorded for it earlier."""
        table, state, name = self.table, self.log.state, format_cluster_name(cluster)
        if len(indices := table.select_indices(name, source="model")):
            return select_typical(sample_rows(table, indices)[0])
        if cluster in state.clusters and not state.is_dismissed(cluster):
            return state.clusters[cluster].items
        if recorded := table.database.fetch_column("SELECT item FROM cluster_examples WHERE cluster = ?", cluster):
            return recorded
        members = state.clusters[cluster].items if cluster in state.clusters else table.get_stream_members(cluster)
        if not len(members) and cluster not in state.clusters and state.find_class_id(name) is None:
            raise InputError(f"There is no cluster {name}.")
        return select_typical(sample_rows(table, table.find_indices(members))[0])

    def _create_cluster_name(self) -> str:
        names = (operation.name for answer in self.log.answers for operation in answer.operations)
        used_ids = (parse_cluster_id(name) or 0 for name in set(names))
        return format_cluster_name(max([FIRST_SPLIT_CLUSTER - 1, *used_ids]) + 1)

    def _divide_class(self, name: str) -> tuple[list[int], list[int]]:
        """Return examples of the two main parts of a class. Its earlier examples are assigned to a part too."""
        table, state = self.table, self.log.state
        earlier = {item for item, label in state.examples.items() if state.get_name(label) == name}
        sampled = sample_rows(table, table.select_indices(name), SPLIT_SAMPLE_SIZE)[0]
        items, features = table.load_features(sorted({*sampled, *earlier}))
        if sum(item not in state.labels for item in items) < 2:
            raise InputError(f"{name} has fewer than 2 images without a label. Label its images one by one.")
        parts = [[items[row] for row in rows if items[row] not in state.labels] for rows in _bisect_rows(features)]
        if not parts[1]:
            raise InputError(f"A person has labelled all images of the second part as {name}. Relabel them.")
        kept, moved = (sorted({*select_typical(part, SPLIT_EXAMPLE_COUNT), *earlier & {*part}}) for part in parts)
        return kept, moved

    def _validate_items(self, items: Sequence[int], spot_check_end: int = 0) -> list[int]:
        item_end = self.table.catalogue.item_end
        if unknown := [item for item in items if not 0 < item < item_end]:
            raise InputError(f"There is no image with the id {unknown[0]}.")
        if not len(items):
            raise InputError("No image was given.")
        if spot_check_end and len(items) != 1:
            raise InputError("A spot check answers one image at a time.")
        return sorted(set(map(int, items)))

    def _append_answer(self, *operations: Operation) -> int:
        self._check_conflicts(operations)
        answer_id = self._group_answer_id or self.log.append_answer(time.time(), self.via, self._group_text or "")
        if self._group_text is not None:
            self._group_answer_id = answer_id
        for operation in operations:
            self.log.append_operation(answer_id, operation)
        self.table.reload_state()
        return answer_id

    def _check_conflicts(self, operations: Sequence[Operation]) -> None:
        if self.expected_version is None:
            return
        subjects = set(self._list_subjects(operations))
        used_names = {normalize_class_name(operation.name) for operation in operations}
        for answer in self.log.answers[self.expected_version : self._initial_version]:
            removals = (each for each in answer.operations if each.old_name or each.kind in ("ignore", "dismiss"))
            removed_names = {
                normalize_class_name(each.old_name or each.name) for each in removals if each.old_name != each.name
            }
            if subjects & set(self._list_subjects(answer.operations)) or used_names & removed_names:
                text = describe_answer(self.table, answer)
                raise ConflictError(f"Nothing was saved, because answer {answer.id} came in between: {text}.")

    def _list_subjects(self, operations: Iterable[Operation]) -> Iterator[int | str]:
        """Yield the ids of the images and the keys of the classes that `operations` change."""
        for operation in operations:
            if operation.kind == "undo":
                yield from self._list_subjects(self.log.answers[operation.target - 1].operations)
            elif operation.kind in ("label", "skip"):
                yield from operation.items
            else:
                yield from map(normalize_class_name, filter(None, (operation.old_name, operation.name)))


def _bisect_rows(features: Array) -> list[Array]:
    """Return the rows of two k-means clusters, the larger first, each sorted by falling margin."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    distances = KMeans(2, n_init=3, random_state=0).fit_transform(normalize(features))
    margins = distances[:, 0] - distances[:, 1]
    order = np.argsort(-np.abs(margins), kind="stable")
    return sorted((order[margins[order] <= 0], order[margins[order] > 0]), key=len, reverse=True)
