"""Summaries of the table: its classes, its days, and what is new. Counts leave duplicates out."""

import time
from datetime import date
from typing import Literal, NamedTuple

import numpy as np

from ittd.core.names import IGNORE, UNMATCHED_NAME, normalize_class_name, parse_cluster_id
from ittd.core.types import Array
from ittd.project.accuracy import Accuracy, Interval, LabelState, estimate_accuracy
from ittd.project.answers import ClassKind
from ittd.project.columns import is_class_name
from ittd.project.sampling import sample_rows
from ittd.project.table import Table
from ittd.vectors import normalize

NEAREST_COUNT, CENTRE_SAMPLE_SIZE = 3, 24
Kind = Literal["trained", "named", "group", "unmatched", "ignored"]
KIND_ORDER = {"group": 0, "trained": 1, "named": 1, "unmatched": 2, "ignored": 3}


class ClassInfo(NamedTuple):
    """A name of the table and its counts. The `kind` of an unnamed cluster is `group`."""

    name: str
    kind: Kind
    size: int
    answered: int  # rows that a person has labelled
    added: int  # rows that arrived after the last review
    is_new: bool  # a cluster that the last review did not show
    by_day: dict[str, int]
    nearest: list[str]
    class_kind: ClassKind
    is_private: bool


class Status(NamedTuple):
    root: str
    rows: int
    answered: int
    unread: int  # rows whose file could not be read
    pending: int  # rows that are not predicted yet, or whose prediction is stale
    classes: list[ClassInfo]  # unnamed clusters first, and each kind by size
    by_day: dict[str, int]
    reviewed: float | None  # the time of the last review
    added: int
    answers: int
    accuracy: Accuracy | None
    duplicates: int  # rows that the other counts leave out
    unmatched: int
    offline: dict[str, int]  # the number of files in each directory that was offline at the last run
    end: int  # for `mark_reviewed`
    version: int  # the id of the latest answer


def compute_status(table: Table, accuracy: Accuracy | None) -> Status:
    rows, columns, log = table.layout[~table.is_duplicate], table.columns, table.log
    items, reviewed = rows["item"], table.database.get_setting("reviewed", {})
    unnamed_items = items[columns.name[items] == 0]
    is_unread = np.isin(unnamed_items, list(table.catalogue.get_errors()))
    is_pending = table.is_stale(items) & ~columns.is_person[items] & (columns.name[items] > 0)
    standing = (answer for answer in log.answers if answer.id not in log.undone)
    return Status(
        root=table.database.get_setting("root", ""),
        rows=len(items),
        answered=int(columns.is_person[items].sum()),
        unread=int(is_unread.sum()),
        pending=int(is_pending.sum() + (~is_unread).sum()),
        classes=list_classes(table, with_nearest=False),
        by_day=_count_by_day(rows["day"]),
        reviewed=reviewed.get("time"),
        added=int((items >= reviewed.get("end", 0)).sum()),
        answers=sum(answer.operations[0].kind != "undo" for answer in standing),
        accuracy=accuracy,
        duplicates=int(table.is_duplicate.sum()),
        unmatched=int((columns.name[items] == columns.codes.get(UNMATCHED_NAME, -1)).sum()),
        offline=table.database.get_setting("offline", {}),
        end=table.summary.item_end,
        version=log.version,
    )


def list_classes(table: Table, with_nearest: bool = True) -> list[ClassInfo]:
    members, columns = table.get_members(include_duplicates=False), table.columns
    reviewed = table.database.get_setting("reviewed", {})
    nearest = _find_nearest_names(table, members) if with_nearest else {}
    class_names = (*table.trained_names_by_key.values(), *table.log.state.get_labelled_names())
    classes = []
    for name in dict.fromkeys(
        [*members, *(columns.names[columns.codes[normalize_class_name(name)]] for name in class_names)]
    ):
        rows, cluster = table.layout[members.get(name, np.zeros(0, int))], parse_cluster_id(name)
        attributes = table.log.state.get_attributes(name)
        is_from_stream = cluster is not None and table.log.state.find_class_id(name) is None
        classes.append(
            ClassInfo(
                name,
                "ignored" if attributes.is_ignored else _get_kind(table, name),
                len(rows),
                int(columns.is_person[rows["item"]].sum()),
                int((rows["item"] >= reviewed.get("end", 0)).sum()),
                is_from_stream and (cluster or 0) >= reviewed.get("next_class", 0),
                _count_by_day(rows["day"]),
                nearest.get(name, []),
                attributes.kind,
                attributes.is_private,
            )
        )
    return sorted(classes, key=lambda info: (KIND_ORDER[info.kind], -info.size))


def get_accuracy(table: Table) -> Accuracy | None:
    """Estimate the accuracy of the refreshed table. The result is cached, because it takes several fits."""
    database, state = table.database, table.log.state
    if not state.spot_checks:
        return None
    version = [table.generation, table.log.operation_count, database.get_setting("layout")]
    if (cached := database.get_setting("accuracy", {})).get("version") == version:
        accuracy = cached["value"] and Accuracy(*cached["value"])
        return accuracy and accuracy._replace(
            class_counts={name: Interval(*values) for name, values in accuracy.class_counts.items()}
        )
    table.refresh_blocks()
    columns, items = table.columns, table.layout["item"][~table.is_duplicate]
    items = items[columns.name[items] > 0]
    names = [IGNORE if is_ignored else name for name, is_ignored in zip(columns.names, columns.is_ignored, strict=True)]
    distinct_names, codes = np.unique(np.array(names, object), return_inverse=True)
    rows = LabelState(items, codes[columns.name[items]], distinct_names.tolist(), columns.label_answers[items])
    checks = sorted(state.spot_checks.values(), key=lambda check: check.answer)
    accuracy = estimate_accuracy(rows, checks, table.predict_held_out)
    database.set_cached_setting("accuracy", {"version": version, "value": accuracy})
    return accuracy


def mark_reviewed(table: Table, end: int | None = None) -> None:
    """Record that the person has seen the items with ids below `end`, by default all that are predicted."""
    next_cluster = table.database.get_setting("next_cluster", 0)
    end = table.summary.item_end if end is None else end
    table.database.set_setting("reviewed", {"time": time.time(), "end": end, "next_class": next_cluster})


def _get_kind(table: Table, name: str) -> Kind:
    if normalize_class_name(name) in table.trained_names_by_key:
        return "trained"
    return "named" if is_class_name(name) else "unmatched" if name == UNMATCHED_NAME else "group"


def _count_by_day(days: Array) -> dict[str, int]:
    ordinals, counts = np.unique(days, return_counts=True)
    return {date.fromordinal(day).isoformat(): int(count) for day, count in zip(ordinals, counts, strict=True)}


def _find_nearest_names(table: Table, members: dict[str, Array]) -> dict[str, list[str]]:
    names = [name for name in members if name != UNMATCHED_NAME and not table.log.state.get_attributes(name).is_ignored]
    samples = {name: sample_rows(table, members[name], CENTRE_SAMPLE_SIZE)[1] for name in names}
    if not (names := [name for name in names if len(samples[name])]):
        return {}
    centres = normalize(np.array([samples[name].mean(0) for name in names]))
    similarities = centres @ centres.T
    np.fill_diagonal(similarities, -np.inf)
    if not (count := min(NEAREST_COUNT, len(names) - 1)):
        return {}
    nearest = np.argpartition(-similarities, range(count), axis=1)[:, :count]
    return {name: [names[other] for other in others] for name, others in zip(names, nearest, strict=True)}
