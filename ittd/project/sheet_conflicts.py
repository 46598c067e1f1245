"""Comparison of a sheet's row with the standing answer about the same target."""

from collections import defaultdict
from typing import NamedTuple

from ittd.core.names import IGNORE, normalize_class_name, parse_cluster_id
from ittd.engine.records import format_cluster_name
from ittd.project.answer_log import AnswerLog
from ittd.project.answers import Operation
from ittd.project.sheet import SheetRow, make_answer_key
from ittd.project.sheet_targets import Target


class StandingAnswer(NamedTuple):
    """The answer that currently holds for a target. `name` is empty if the target is dismissed."""

    name: str
    answer_id: int

    @property
    def answer_key(self) -> str:
        return make_answer_key(self.name, dismiss=True)


class ConflictDetector:
    """Decides whether a row is older than the standing answer. Create it before applying any row.

    A row with a stamp is older if the answer was given after its sheet was written. A row without one is older if it
    repeats an answer that has since been replaced. No file time is used, because copying a file changes it.
    """

    def __init__(self, log: AnswerLog) -> None:
        self._log, self._initial_version = log, log.version
        # By item id, or by the key of a class or cluster name: each answer's key, and whether a file held it.
        self._history: dict[int | str, list[tuple[str, bool]]] = defaultdict(list)
        self._latest_class_answers: dict[str, StandingAnswer] = {}
        for answer in log.answers:
            for operation in answer.operations if answer.id not in log.undone else ():
                if operation.kind == "label":
                    entry = make_answer_key(operation.name), bool(answer.via)
                    for item in operation.items:
                        self._history[item].append(entry)
                elif operation.kind in ("rename", "name_cluster", "ignore", "dismiss", "restore"):
                    self._record_class_operation(operation, bool(answer.via))

    def get_standing_answer(self, target: Target) -> StandingAnswer | None:
        """Return the standing answer about a cluster, a class or one image."""
        if target.items:
            label = self._log.state.labels.get(target.items[0])
            return label and StandingAnswer(self._log.state.get_name(label), label.answer_id)
        return self._latest_class_answers.get(str(_get_subject(target)))

    def is_outdated(self, row: SheetRow, target: Target, standing: StandingAnswer) -> bool:
        """Return whether applying `row` would overwrite an answer that its author did not know of."""
        if standing.answer_id > self._initial_version:
            return False
        if row.stamp is not None:
            return standing.answer_id > row.stamp.version
        history = self._history.get(_get_subject(target), ())
        return any(key == row.answer_key and (is_from_file or row.source) for key, is_from_file in history)

    def update_name(self, row: SheetRow) -> str:
        """Return the row's name after the renamings that were made since its sheet was written."""
        name = row.name
        for operation in self._log.state.renames if row.stamp and parse_cluster_id(name) is None else ():
            is_later = row.stamp and row.stamp.version < operation.answer_id <= self._initial_version
            if is_later and normalize_class_name(operation.old_name) == normalize_class_name(name):
                name = operation.name
        return name

    def _record_class_operation(self, operation: Operation, is_from_file: bool) -> None:
        if operation.name == operation.old_name:  # This only records a cluster's examples.
            return
        subject = normalize_class_name(operation.old_name or operation.name)
        name = {"ignore": IGNORE, "dismiss": ""}.get(operation.kind, operation.name)
        standing = self._latest_class_answers[subject] = StandingAnswer(name, operation.answer_id)
        self._history[subject].append((standing.answer_key, is_from_file))


def _get_subject(target: Target) -> int | str:
    if target.items:
        return target.items[0]
    return normalize_class_name(target.class_name if target.cluster is None else format_cluster_name(target.cluster))
