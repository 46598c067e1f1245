"""Writing of the review sheet, and parsing of answers from a sheet or an exported table."""

import csv
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ittd.core.names import IGNORE, normalize_class_name, parse_cluster_id, validate_class_name
from ittd.core.sheets import Worksheet, read_worksheets
from ittd.core.storage import atomic_write, compute_digest
from ittd.core.types import InputError
from ittd.data.boxes import Box
from ittd.engine.records import escape_csv_formula, unescape_csv_formula
from ittd.project.columns import is_class_name
from ittd.project.table import Table

COLUMNS = ("item", "about", "current", "name", "dismiss", "split", "sheet")
TABLE_COLUMNS = ("path", "frame", "box", "source", "score", "closest")
TRUE_MARKS, FALSE_MARKS = {"yes", "y", "x", "true", "1", "dismiss", "split"}, {"no", "n", "false", "0"}
CLASS_PREFIX = "class:"
SPOT_CHECK_ITEM = re.compile(r"check-[0-9]+-[0-9a-f]{4}", re.IGNORECASE)
# The log's version, the end of the item ids, a checksum of the `current` cell, and a random id of the sheet.
STAMP = re.compile(r"sheet-([0-9]{1,9})-([0-9]{1,9})-([0-9a-f]{4})-([0-9a-f]{8})", re.IGNORECASE)
MAX_LISTED_MESSAGES = 20


class Position(NamedTuple):
    """The location of a row in a file. `worksheet` is empty if the file has only one table."""

    worksheet: str
    line: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.unit} {self.line}" + (f" of tab {self.worksheet!r}" if self.worksheet else "")


Message = tuple[Position, str]


class Stamp(NamedTuple):
    """The state of the project when a sheet was written. `sheet_id` identifies the sheet and all its copies."""

    sheet_id: str
    version: int
    item_end: int


class SheetRow(NamedTuple):
    """An answer as it is written in a file.

    Attributes:
        item: An item id, a class or a path, as typed.
        is_path: Whether `item` comes from the `path` column.
        dismiss: The mark under `dismiss`, or None if the cell is empty.
        stamp: None in a sheet that ittd did not write.
        source: `person` or `model` in an exported table, and otherwise empty.
        is_edited: Whether the name in an exported row of the model differs from its `closest` cell.
    """

    position: Position
    item: str
    name: str
    dismiss: bool | None = None
    split: bool = False
    is_path: bool = False
    frame: float | None = None
    box: Box | None = None
    stamp: Stamp | None = None
    source: str = ""
    score: float | None = None
    is_edited: bool = False

    @property
    def is_spot_check(self) -> bool:
        return SPOT_CHECK_ITEM.fullmatch(self.item) is not None

    @property
    def subject_key(self) -> str:
        """The stored form of what the row is about."""
        return self.item if self.frame is None and self.box is None else ascii((self.item, self.frame, self.box))

    @property
    def answer_key(self) -> str:
        """The stored form of the answer, which is equal for rows that say the same."""
        return make_answer_key(self.name, self.dismiss, self.split)


class ParsedSheet(NamedTuple):
    """The rows that hold an answer, the errors of the invalid rows, and hints about rows that are ignored."""

    rows: list[SheetRow]
    errors: list[Message]
    hints: list[Message]


def make_answer_key(name: str, dismiss: bool | None = None, split: bool = False) -> str:
    return ascii((normalize_class_name(name), None if name else dismiss, split))


def format_item_id(kind: str, number: int, token: str) -> str:
    """Return the `item` cell of a `class`, an `image` or a spot `check`. `token` identifies the project."""
    return f"{kind}-{number}-{token}"


def write_sheet(table: Table, path: Path, rows: Iterable[tuple[str, str, str]]) -> None:
    """Write a review sheet whose first three columns are `rows`.

    The answer columns are empty, so a name that a spreadsheet reformats is never read as an answer.
    """
    prefix, sheet_id = f"sheet-{table.log.version}-{table.catalogue.item_end}", secrets.token_hex(4)
    with atomic_write(path, "w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for row in rows:
            writer.writerow(
                [*map(escape_csv_formula, row), "", "", "", f"{prefix}-{_compute_checksum(row[2])}-{sheet_id}"]
            )


def read_sheet(path: Path) -> ParsedSheet:
    """Parse every worksheet of `path` that has the column `name`, and `item` or `path`."""
    worksheets = read_worksheets(path, lambda header: "name" in header and ("item" in header or "path" in header))
    if not any(worksheet.header for worksheet in worksheets):
        raise InputError(f"{path} has no header with the columns `name` and either `item` or `path`.")
    sheet = ParsedSheet([], [], [])
    for worksheet in worksheets:
        title = worksheet.title if len(worksheets) > 1 else ""
        if repeated := [column for column in (*COLUMNS, *TABLE_COLUMNS) if worksheet.header.count(column) > 1]:
            raise InputError(f"{path}: the column `{repeated[0]}` appears twice in the header.")
        if worksheet.header:
            _parse_worksheet(worksheet._replace(title=title), sheet)
        else:
            hint = "the tab is ignored, because it has no header with `name` and either `item` or `path`"
            sheet.hints.append((Position(title, worksheet.rows[0][0]), hint))
    return sheet


def format_messages(prefix: str, messages: list[Message]) -> list[str]:
    """Return a console line for each of the first `MAX_LISTED_MESSAGES` messages, and one that counts the rest."""
    lines = [f"{prefix}{position}: {text.rstrip('.')}." for position, text in sorted(messages)[:MAX_LISTED_MESSAGES]]
    remaining_count = len(messages) - len(lines)
    return lines + ([f"{prefix}and {remaining_count:,} more."] if remaining_count else [])


def make_sheet_error(path: Path, errors: list[Message]) -> InputError:
    summary = f"No answer was applied, because {path} has {len(errors)} wrong row(s):"
    return InputError("\n".join([summary, *format_messages("  ", errors)]))


def _parse_worksheet(worksheet: Worksheet, sheet: ParsedSheet) -> None:
    """Append the worksheet's rows to `sheet`. A row that a person added takes the stamp of the first stamped row."""
    header = worksheet.header
    stamp_cells = (dict(zip(header, values, strict=False)).get("sheet") for _, values in worksheet.rows)
    default_stamp = _parse_stamp(next(filter(None, stamp_cells), "")) if "sheet" in header else None
    for line, values in worksheet.rows:
        if normalize_class_name(values[0]) == header[0] and [normalize_class_name(value) for value in values] == header:
            continue  # the header of a second sheet that was appended
        position = Position(worksheet.title, line)
        cells = {column: unescape_csv_formula(value) for column, value in zip(header, values, strict=False)}
        try:
            if any(values[len(header) :]):
                raise InputError("it has more cells than the header; put a name that holds a separator in quotes")
            row = _parse_row(position, cells, _parse_stamp(cells.get("sheet", "")) or default_stamp)
        except InputError as error:
            sheet.errors.append((position, str(error)))
            continue
        if row.name or row.split or row.dismiss is not None:
            sheet.rows.append(row)
        elif _is_current_edited(cells):
            hint = f"{cells['current']!r} under `current` is ignored. To give it as an answer, type it under `name`"
            sheet.hints.append((position, hint))


def _parse_row(position: Position, cells: dict[str, str], stamp: Stamp | None) -> SheetRow:
    name, source, item = cells.get("name", ""), cells.get("source", "").lower(), cells.get("item", "")
    is_exported = source in ("person", "model")
    if source and not is_exported and "closest" in cells:
        raise InputError(f"`source` must be person, model or empty, not {cells['source']!r}")
    score = _parse_number(cells, "score") if is_exported else None
    if is_exported and not is_class_name(name) and normalize_class_name(name) != IGNORE:
        # An ignored row has a score and no name. A cluster's number is valid only in its own project.
        name = IGNORE if not name and score is not None else ""
    elif name and parse_cluster_id(name) is None:
        name = validate_class_name(name)
    dismiss, split = _parse_mark(cells, "dismiss"), bool(_parse_mark(cells, "split"))
    if bool(name) + bool(dismiss) + split > 1:
        raise InputError("it has more than one of a name, `dismiss` and `split`; keep one")
    return SheetRow(
        position,
        item or cells.get("path", ""),
        name,
        dismiss,
        split,
        is_path=not item,
        frame=_parse_number(cells, "frame"),
        box=_parse_box(cells.get("box", "")),
        stamp=stamp,
        source=source if is_exported else "",
        score=score,
        is_edited=source == "model" and _is_name_edited(cells.get("name", ""), cells.get("closest", "")),
    )


def _is_name_edited(name: str, closest: str) -> bool:
    """An export writes the same class under `name` and `closest`, unless the row is unnamed or ignored."""
    return bool(name and closest) and normalize_class_name(name) != normalize_class_name(closest)


def _parse_stamp(text: str) -> Stamp | None:
    """A stamp of format 2 has no version, so every answer counts as later than it."""
    if match := STAMP.fullmatch(text):
        return Stamp(f"sheet-{match[4].lower()}", int(match[1]), int(match[2]))
    return Stamp(text, 0, 0) if text.startswith("sheet-") else None


def _is_current_edited(cells: dict[str, str]) -> bool:
    match = STAMP.fullmatch(cells.get("sheet", ""))
    return bool(cells.get("current")) and (
        match[3].lower() != _compute_checksum(cells["current"]) if match else not cells.get("sheet")
    )


def _compute_checksum(name: str) -> str:
    return compute_digest(normalize_class_name(name))[:4]


def _parse_mark(cells: dict[str, str], column: str) -> bool | None:
    if (mark := cells.get(column, "").lower()) and mark not in TRUE_MARKS | FALSE_MARKS:
        raise InputError(f"`{column}` must be yes, no or empty, not {cells[column]!r}")
    return mark in TRUE_MARKS if mark else None


def _parse_number(cells: dict[str, str], column: str) -> float | None:
    """A spreadsheet may save a decimal comma, or format a score as a percentage."""
    text = cells.get(column, "").replace(",", ".")
    try:
        return None if not text else float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError as error:
        raise InputError(f"`{column}` must be a number or empty, not {cells[column]!r}") from error


def _parse_box(text: str) -> Box | None:
    if not text:
        return None
    try:
        left, top, width, height = map(float, text.split())
    except ValueError as error:
        raise InputError(f"`box` must be x, y, width and height, separated by spaces, not {text!r}") from error
    return left, top, width, height
