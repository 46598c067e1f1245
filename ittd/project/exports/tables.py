"""Export of the table to CSV files and Excel workbooks."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from ittd.core.storage import atomic_write
from ittd.core.types import InputError
from ittd.engine.records import escape_csv_formula
from ittd.project.table import Table

COLUMNS = ("path", "name", "source", "score", "closest", "taken", "burst", "box", "error", "frame", "duplicate_of")
COLUMN_WIDTHS = {"A": 45, "B": 22, "E": 22, "F": 19}
MAX_WORKSHEET_ROWS = 1_048_576
INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
CellFormatter = Callable[[str], object]


def write_csv(table: Table, path: Path) -> str:
    """Write UTF-8 with a byte order mark, without which Excel assumes a legacy code page."""
    with atomic_write(path, "w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows(_iterate_cells(table, escape_csv_formula, cache(escape_csv_formula)))
    return f"Wrote {len(table.layout):,} rows to {path}."


def write_xlsx(table: Table, path: Path) -> str:
    """Write one worksheet, in which no text is a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table.layout) >= MAX_WORKSHEET_ROWS:
        raise InputError(
            f"A worksheet holds {MAX_WORKSHEET_ROWS - 1:,} rows, not {len(table.layout):,}. Export a .csv."
        )
    workbook = Workbook(write_only=True)
    worksheet = workbook.create_sheet("ittd")
    worksheet.freeze_panes = "A2"
    for column, width in COLUMN_WIDTHS.items():
        worksheet.column_dimensions[column].width = width

    def make_text_cell(text: str) -> object:
        if not text:
            return None
        cell = WriteOnlyCell(worksheet, INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text))
        cell.data_type = "s"  # openpyxl would store a text that starts with = as a formula
        return cell

    worksheet.append(COLUMNS)
    for cells in _iterate_cells(table, make_text_cell, make_text_cell):
        worksheet.append(cells)
    with atomic_write(path) as file:
        workbook.save(file)
    return f"Wrote {len(table.layout):,} rows to {path}."


def _iterate_cells(table: Table, format_path: CellFormatter, format_name: CellFormatter) -> Iterator[list[object]]:
    """Yield each row's cells. `format_name` formats the texts that repeat, so it may cache its results."""
    for row in table.get_rows(table.select_indices()):
        prediction = format_name(row.name), row.source, row.score, format_name(row.closest)
        details = row.taken, row.burst, row.box_text, format_name(row.error), row.frame
        yield [format_path(row.path), *prediction, *details, row.duplicate_of and format_path(row.duplicate_of)]
