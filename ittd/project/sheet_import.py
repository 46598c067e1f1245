"""Application of an answers sheet, which may be late, partly old, or given twice."""

import os
from collections import defaultdict
from pathlib import Path

from ittd.core.names import IGNORE, normalize_class_name
from ittd.core.types import InputError
from ittd.engine.records import format_cluster_name
from ittd.project.answer_writer import AnswerWriter
from ittd.project.columns import is_class_name
from ittd.project.overview import mark_reviewed
from ittd.project.sheet import (
    CLASS_PREFIX,
    Message,
    SheetRow,
    format_messages,
    make_answer_key,
    make_sheet_error,
    read_sheet,
)
from ittd.project.sheet_conflicts import ConflictDetector
from ittd.project.sheet_targets import Target, TargetResolver
from ittd.project.table import Row, Table

TargetedRow = tuple[Target, SheetRow]


def apply_sheet(table: Table, path: Path) -> list[str]:
    """Apply each row of the sheet as one answer or, if any row is invalid, none. Return lines for the console."""
    sheet = read_sheet(path)
    with table.open_write_transaction():
        importer = SheetImporter(table, path, sheet.errors, sheet.hints)
        importer.record_rows(sheet.rows)
        importer.apply_rows(importer.select_answers(importer.resolve_rows(sheet.rows))[0])
        if importer.errors:
            raise make_sheet_error(path, importer.errors)
        if importer.applied_count:
            mark_reviewed(table)
    lines = [f"Applied {importer.applied_count} answer(s) from {path}."]
    if importer.repeated_rows:
        lines.append(
            f"{len(importer.repeated_rows)} row(s) were given before and change nothing. "
            "To give one again, put it in a new sheet."
        )
    return lines + importer.describe_messages()


class SheetImporter:
    """Turns the rows of one file into answers. Use it inside `Table.open_write_transaction`.

    Attributes:
        errors: The rows that make the whole file invalid.
        conflicts: The rows that are left out because a later answer stands.
        repeated_rows: The rows that `record_rows` has seen in an earlier run.
    """

    def __init__(self, table: Table, path: Path, errors: list[Message], hints: list[Message]) -> None:
        self._table, self._stored_path = table, os.fsencode(path.resolve())
        self.writer, self._detector = AnswerWriter(table, str(path)), ConflictDetector(table.log)
        self.errors, self.hints, self.conflicts = errors, hints, list[Message]()
        self.repeated_rows: set[SheetRow] = set()
        self.applied_count = 0
        self._previous_answer_keys: dict[SheetRow, str] = {}  # of the rows that were edited in this very file

    def record_rows(self, rows: list[SheetRow]) -> None:
        """Store the rows, and find the repeated ones. A row counts again only if its own file has changed it since."""
        rows_by_sheet: dict[str | bytes, list[SheetRow]] = defaultdict(list, {self._stored_path: []})
        for row in rows:
            if row.source != "model" or row.is_edited:
                rows_by_sheet[os.fsencode(row.stamp.sheet_id) if row.stamp else self._stored_path].append(row)
        for sheet_id, sheet_rows in rows_by_sheet.items():
            self._record_sheet_rows(sheet_id, sheet_rows)

    def resolve_rows(self, rows: list[SheetRow], failures: list[Message] | None = None) -> list[TargetedRow]:
        """Pair the rows with their targets. A row without one is added to `failures`, by default to `errors`."""
        resolver, targeted_rows = TargetResolver(self._table), []
        for row in rows:
            try:
                targeted_rows.append((resolver.resolve_row(row), row))
            except InputError as error:
                if row not in self.repeated_rows and (row.source != "model" or row.is_edited):
                    (self.errors if failures is None else failures).append((row.position, str(error)))
        return targeted_rows

    def select_answers(self, rows: list[TargetedRow]) -> tuple[list[TargetedRow], list[TargetedRow]]:
        """Split `rows` into answers and the exported predictions of a model. Rows equal to the table are dropped.

        A person has edited a prediction if its name differs from its `closest` cell, or if it is the closest
        class of a row that the table still has unnamed.
        """
        exported_items = [target.items[0] for target, row in rows if row.source and target.items]
        self._table.refresh_items(exported_items)
        table_rows = {row.id: row for row in self._table.get_item_rows(exported_items)}
        answers, predictions = [], []
        for target, row in rows:
            current = table_rows.get(target.items[0]) if row.source and target.items else None
            is_equal = current is not None and normalize_class_name(current.name or IGNORE) == normalize_class_name(
                row.name
            )
            if row.source != "model":
                if not (is_equal and current and current.source == "person"):
                    answers.append((target, row))
            elif not is_equal and (row.is_edited or (current and _is_closest_class_chosen(row, current))):
                answers.append((target, row))
            else:
                predictions.append((target, row))
        return answers, predictions

    def apply_rows(self, rows: list[TargetedRow]) -> None:
        """Apply spot checks, clusters, images and classes in this order, so that a renaming includes the others."""
        renaming_rows = {
            normalize_class_name(target.class_name): row for target, row in rows if target.class_name and row.name
        }
        first_rows: dict[Target, SheetRow] = {}
        for target, row in sorted(rows, key=_get_application_order):
            try:
                if (first_row := first_rows.setdefault(target, row)).answer_key != row.answer_key:
                    raise InputError(f"it contradicts {first_row.position}, which is about the same thing")
                other_row = renaming_rows.get(normalize_class_name(row.name))
                if other_row and normalize_class_name(target.class_name) not in ("", normalize_class_name(row.name)):
                    raise InputError(f"{other_row.position} renames {row.name}; use two sheets")
                if first_row is row and (target := self.remove_conflicts(target, row)) != Target():
                    self.write_row(target, row)
            except InputError as error:
                self.errors.append((row.position, str(error)))

    def remove_conflicts(self, target: Target, row: SheetRow) -> Target:
        """Return the part of `target` that `row` may change, which is `Target()` if there is none."""
        if not target.items:
            return target if self._is_applicable(target, row) else Target()
        return Target(tuple(item for item in target.items if self._is_applicable(Target((item,)), row)))

    def describe_messages(self) -> list[str]:
        lines = format_messages("Conflict, ", self.conflicts)
        if lines:
            lines.append("To apply a conflicting row, undo the later answer, or use the latest review.csv or the page.")
        return lines + format_messages("Note, ", self.hints)

    def _record_sheet_rows(self, sheet_id: str | bytes, rows: list[SheetRow]) -> None:
        database, own_path = self._table.database, self._stored_path
        history: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
        query = "SELECT item, answer, path FROM sheet_rows WHERE sheet = ? ORDER BY rowid"
        for subject_key, answer_key, path in database.execute(query, [sheet_id]).fetchall():
            history[subject_key].append((answer_key, path))
        new_entries = {}
        for row in rows:
            earlier = history.get(row.subject_key, [])
            if earlier and earlier[-1][1] == own_path and earlier[-1][0] != row.answer_key:
                self._previous_answer_keys[row] = next(key for key, _ in reversed(earlier) if key)
            elif any(key == row.answer_key for key, _ in earlier):
                self.repeated_rows.add(row)
                continue
            new_entries[row.subject_key] = row.answer_key
        for subject_key in history.keys() - {row.subject_key for row in rows}:
            if history[subject_key][-1][0] and history[subject_key][-1][1] == own_path:
                new_entries[subject_key] = ""  # The row was deleted, so adding it again is an edit.
        values = [(sheet_id, *entry, own_path) for entry in new_entries.items()]
        database.execute_many("INSERT INTO sheet_rows VALUES (?, ?, ?, ?)", values)

    def _is_applicable(self, target: Target, row: SheetRow) -> bool:
        """Return whether `row` changes a class, a cluster or one image. Record it if it is in conflict."""
        is_repeated = row in self.repeated_rows
        is_independent = row.split or bool(target.items and not row.name)  # of the target's name
        if is_independent or (standing := self._detector.get_standing_answer(target)) is None:
            return not is_repeated
        if standing.answer_key in (row.answer_key, make_answer_key(self._detector.update_name(row))):
            return False
        is_own_correction = self._previous_answer_keys.get(row) == standing.answer_key
        if is_repeated or (not is_own_correction and self._detector.is_outdated(row, target, standing)):
            later_answer = f"answer {standing.answer_id} ({standing.name or 'dismissed'})"
            self.conflicts.append((row.position, f"{row.item} is left out, because the later {later_answer} stands"))
            return False
        return True

    def write_row(self, target: Target, row: SheetRow) -> None:
        """Append the operations of `row` to the log, without a check for conflicts."""
        log, initial_version = self._table.log, self._table.log.version
        row = row._replace(name=self._detector.update_name(row))
        is_new_name = row.name and log.state.find_class_id(row.name) is None
        similar_name = self.writer.find_similar_name(row.name) if is_new_name and not self._is_trained(row) else None
        if target.items:
            self._apply_to_images(target.items, row)
        elif target.cluster is not None:
            self._apply_to_cluster(target.cluster, row)
        else:
            self._apply_to_class(target.class_name, row)
        if log.version > initial_version:
            self.applied_count += 1
            if similar_name and normalize_class_name(similar_name) not in (
                normalize_class_name(target.class_name),
                normalize_class_name(row.name),
            ):
                remedy = f"If it is a typing error, correct the row, or undo answer {log.version}"
                self.hints.append((row.position, f"{row.name!r} is a new name, close to {similar_name!r}. {remedy}"))

    def _is_trained(self, row: SheetRow) -> bool:
        return normalize_class_name(row.name) in self._table.trained_names_by_key

    def _apply_to_images(self, items: tuple[int, ...], row: SheetRow) -> None:
        if row.split:
            raise InputError("only a class can be split")
        item_end = (row.stamp and row.stamp.item_end) or self._table.summary.item_end
        spot_check_end = item_end if row.is_spot_check else 0
        if row.name:
            self.writer.label_items(items, row.name, spot_check_end)
        elif row.dismiss and not self._table.log.state.skipped.issuperset(items):
            self.writer.skip_items(items, spot_check_end)

    def _apply_to_cluster(self, cluster: int, row: SheetRow) -> None:
        name, state = format_cluster_name(cluster), self._table.log.state
        if row.split:
            self._table.refresh_quickly()
            self.writer.split_class(name)
        elif row.name:
            self.writer.rename_class(name, row.name)
        elif row.dismiss:
            self.writer.dismiss_cluster(name)
        elif state.is_dismissed(cluster) or state.get_attributes(name).is_ignored:
            self.writer.restore_class(name)

    def _apply_to_class(self, name: str, row: SheetRow) -> None:
        if normalize_class_name(name) not in self._table.class_names and not row.item.lower().startswith(CLASS_PREFIX):
            root = self._table.catalogue.root
            raise InputError(f"{row.item!r} is no class or image of this project, and no image under {root}")
        name = self.writer.find_class(name)
        if row.dismiss:
            raise InputError("only an unnamed cluster can be dismissed; to ignore a class, type `ignore` as its name")
        if row.split:
            self._table.refresh_quickly()
            self.writer.split_class(name)
        elif row.name and row.name != name:
            self.writer.rename_class(name, row.name)
        elif not row.name and self._table.log.state.get_attributes(name).is_ignored:
            self.writer.restore_class(name)


def _is_closest_class_chosen(row: SheetRow, current: Row) -> bool:
    is_unnamed = bool(current.name) and not is_class_name(current.name)
    return (
        is_unnamed
        and current.score == row.score
        and normalize_class_name(current.closest) == normalize_class_name(row.name)
    )


def _get_application_order(entry: TargetedRow) -> tuple[bool, bool, bool]:
    target, row = entry
    return not row.is_spot_check, bool(target.class_name), bool(target.items)
