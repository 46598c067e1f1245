"""The result of applying the standing answers in order."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ittd.core.names import IGNORE, normalize_class_name, parse_cluster_id
from ittd.project.accuracy import SpotCheck
from ittd.project.answers import ClassKind, Operation

DEFAULT_KINDS: dict[str, ClassKind] = {
    "person": "human",
    "human": "human",
    "vehicle": "vehicle",
    "empty": "blank",
    "blank": "blank",
}
PRIVATE_KINDS = ("human", "vehicle")


class Label(NamedTuple):
    class_id: int
    answer_id: int


class ClusterAnswer(NamedTuple):
    """The latest answer about a cluster. `class_id` is None if it was dismissed."""

    class_id: int | None
    answer_id: int
    items: list[int]


class ClassAttributes(NamedTuple):
    kind: ClassKind
    is_private: bool
    is_ignored: bool


class AnswerState:
    """A class is an id with a name. The id is that of the operation that introduced the class, and merged classes
    share a name.

    Attributes:
        labels: The label that a person gave each item.
        examples: The weak labels, of items that a person judged as part of a set.
        confirmed: The items that a person has labelled more than once.
        clusters: The answers about clusters, by the number in `new_N`.
        renames: The operations that changed a name, in order.
    """

    def __init__(self, operations: Iterable[Operation] = ()) -> None:
        self.labels: dict[int, Label] = {}
        self.examples: dict[int, Label] = {}
        self.confirmed: set[int] = set()
        self.skipped: set[int] = set()
        self.spot_checks: dict[int, SpotCheck] = {}
        self.clusters: dict[int, ClusterAnswer] = {}
        self.renames: list[Operation] = []
        self.class_names: dict[int, str] = {}
        self._class_ids: dict[str, list[int]] = defaultdict(list)  # by the name's key
        self._attributes: dict[str, ClassAttributes] = {}
        for operation in operations:
            self.apply_operation(operation)

    def get_name(self, label: Label) -> str:
        return self.class_names[label.class_id]

    def find_class_id(self, name: str) -> int | None:
        return next(iter(self._class_ids.get(normalize_class_name(name), ())), None)

    def get_labelled_names(self) -> list[str]:
        """Return the names that an item has a label of, in the order in which the classes were introduced."""
        class_ids = {class_id for labels in (self.examples, self.labels) for class_id, _ in labels.values()}
        return list(dict.fromkeys(self.class_names[class_id] for class_id in sorted(class_ids)))

    def get_labelled_items(self) -> set[int]:
        return self.labels.keys() | self.examples.keys()

    def get_cluster_name(self, cluster: int) -> str | None:
        """Return the name that a person gave the cluster, or None."""
        answer = self.clusters.get(cluster)
        return None if answer is None or answer.class_id is None else self.class_names[answer.class_id]

    def is_dismissed(self, cluster: int) -> bool:
        return cluster in self.clusters and self.clusters[cluster].class_id is None

    def get_attributes(self, name: str) -> ClassAttributes:
        key = normalize_class_name(name)
        kind = DEFAULT_KINDS.get(key, "other")
        return self._attributes.get(key) or ClassAttributes(kind, kind in PRIVATE_KINDS, key == IGNORE)

    def rename_trained(self, names: list[str]) -> list[str]:
        """Return the present names of a checkpoint's classes. One fitted after a renaming is not renamed again."""
        keys = [normalize_class_name(name) for name in names]
        for operation in self.renames:
            old_key, new_key = normalize_class_name(operation.old_name), normalize_class_name(operation.name)
            if old_key in keys and (operation.is_merge or old_key == new_key or new_key not in keys):
                names = [operation.name if key == old_key else name for key, name in zip(keys, names, strict=True)]
                keys = [new_key if key == old_key else key for key in keys]
        return names

    def apply_operation(self, operation: Operation) -> None:
        name, items, answer_id = operation.name, operation.items, operation.answer_id
        if operation.spot_check_end:
            for item in items:
                self.spot_checks[item] = SpotCheck(item, answer_id, operation.spot_check_end, operation.kind == "skip")
        match operation.kind:
            case "label":
                self.confirmed.update(item for item in items if item in self.labels)
                self.labels.update(dict.fromkeys(items, self._create_label(operation)))
            case "examples":
                self.examples.update(dict.fromkeys(items, self._create_label(operation)))
            case "skip":
                self.skipped.update(items)
            case "rename":
                self._rename_class(operation)
            case "name_cluster":
                self._rename_class(operation)
                self.examples.update(dict.fromkeys(items, label := self._create_label(operation)))
                self.clusters[_get_cluster_id(operation.old_name)] = ClusterAnswer(*label, items)
            case "dismiss":
                self._dismiss_cluster(operation)
            case "ignore" | "restore":
                self._set_attributes(name, is_ignored=operation.kind == "ignore")
                if (cluster := parse_cluster_id(name)) is not None and self.is_dismissed(cluster):
                    del self.clusters[cluster]
            case "set_kind":
                if operation.class_kind is not None:
                    self._set_attributes(
                        name, kind=operation.class_kind, is_private=operation.class_kind in PRIVATE_KINDS
                    )
                if operation.is_private is not None:
                    self._set_attributes(name, is_private=bool(operation.is_private))

    def _create_label(self, operation: Operation) -> Label:
        class_ids = self._class_ids[normalize_class_name(operation.name)]
        if not class_ids:
            class_ids.append(operation.id)
            self.class_names[operation.id] = operation.name
        return Label(class_ids[0], operation.answer_id)

    def _set_attributes(self, name: str, **values: object) -> None:
        self._attributes[normalize_class_name(name)] = self.get_attributes(name)._replace(**values)  # type: ignore[arg-type]

    def _rename_class(self, operation: Operation) -> None:
        old_key, new_key = normalize_class_name(operation.old_name), normalize_class_name(operation.name)
        class_ids = self._class_ids.pop(old_key, [])
        self._class_ids[new_key] += class_ids
        self.class_names.update(dict.fromkeys(self._class_ids[new_key], operation.name))
        self.renames.append(operation)
        if old_key != new_key:  # A class stays private under any name, so that renaming it cannot publish its images.
            source, target = self.get_attributes(operation.old_name), self.get_attributes(operation.name)
            kind = source.kind if target.kind == "other" and not operation.is_merge else target.kind
            self._attributes.pop(old_key, None)
            self._set_attributes(operation.name, kind=kind, is_private=source.is_private or target.is_private)

    def _dismiss_cluster(self, operation: Operation) -> None:
        """Remove every label that holds the cluster together: confirmations, merges and an earlier name."""
        cluster, class_ids = (
            _get_cluster_id(operation.name),
            set(self._class_ids.pop(normalize_class_name(operation.name), ())),
        )
        self._attributes.pop(normalize_class_name(operation.name), None)
        earlier = self.clusters.get(cluster)
        self.labels = {item: label for item, label in self.labels.items() if label.class_id not in class_ids}
        self.examples = {
            item: label
            for item, label in self.examples.items()
            if label.class_id not in class_ids and not (earlier and label == earlier[:2])
        }
        self.confirmed &= self.labels.keys()
        merged = [other for other, answer in self.clusters.items() if answer.class_id in class_ids]
        self.clusters = {other: answer for other, answer in self.clusters.items() if other not in merged}
        self.clusters[cluster] = ClusterAnswer(None, operation.answer_id, operation.items)


def _get_cluster_id(name: str) -> int:
    cluster = parse_cluster_id(name)
    assert cluster is not None, name
    return cluster
