"""Reading of tables and lists from CSV files and Excel workbooks."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ittd.core.names import normalize_class_name
from ittd.core.types import InputError

MAX_BYTES = 256 << 20  # of a text file, and of a workbook after decompression
# openpyxl streams worksheets, but loads the other parts of a workbook into memory.
MAX_LOADED_PART_BYTES = 32 << 20
STREAMED_PART_PREFIXES = ("xl/worksheets/", "xl/media/")
MAX_CELLS = 15_000_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SEPARATORS = ",;\t"
LIST_HEADERS = ("name", "names", "class name", "class names", "class", "classes", "label", "labels", "species")
Cells = list[tuple[int, list[str]]]  # each row with its line number


class CellGrid(NamedTuple):
    """A worksheet with its title, or a text file split at one separator. `error` says why `rows` ends early."""

    title: str
    rows: Cells
    error: str = ""


class Worksheet(NamedTuple):
    """The rows below a header. `title` is empty for a text file, and `header` if the worksheet has none."""

    title: str
    header: list[str]
    rows: Cells


def read_worksheets(path: Path, is_header: Callable[[list[str]], bool]) -> list[Worksheet]:
    """Return each non-empty worksheet of a workbook, or the one table in a text file.

    A table starts at the first row for whose cells, normalized by `normalize_class_name`, `is_header` is true.
    The separator of a text file is the first that produces such a row.
    """
    is_workbook, worksheets, errors = path.suffix.lower() in WORKBOOK_SUFFIXES, [], []
    for title, rows, error in _iterate_grids(path):
        headers = ([normalize_class_name(cell) for cell in cells] for _, cells in rows)
        index, header = next((entry for entry in enumerate(headers) if is_header(entry[1])), (-1, []))
        if error and header:
            raise InputError(f"{path} {error}.")
        errors.append(error)
        if header or (is_workbook and rows):
            worksheets.append(Worksheet(title, header, rows[index + 1 :]))
            if not is_workbook:
                break
    if errors and all(errors):
        raise InputError(f"{path} {errors[0]}.")
    return worksheets


def iterate_tables(path: Path) -> Iterator[Cells | str]:
    """Yield the rows of each worksheet, or of a text file for each separator. A string is a parse error."""
    return (error or rows for _, rows, error in _iterate_grids(path))


def read_class_list(path: Path) -> list[str]:
    """Return the names in a file that has one per line, all on one line, or a column under a header such as `name`."""
    tables = [[cells for _, cells in grid.rows] for grid in _iterate_grids(path) if grid.rows and not grid.error]
    if not tables:
        raise InputError(f"{path} holds no class names, or has a quote that does not close.")
    for rows in tables:
        for index, cells in enumerate(rows[:-1]):
            header = [normalize_class_name(cell) for cell in cells]
            columns = [header.index(word) for word in LIST_HEADERS if word in header]
            if columns and (index == 0 or sum(map(bool, header)) > 1):  # A single word on a later line is a class.
                selection = slice(None) if len(header) == 1 else slice(columns[0], columns[0] + 1)
                return [name for cells in rows[index + 1 :] if (name := _join_cells(cells[selection]))]
    rows = max(tables, key=lambda rows: sum(map(len, rows)))
    if len(rows) == 1:
        return [_join_cells([cell]) for cell in rows[0] if cell]
    return [_join_cells(cells) for cells in rows]


def _join_cells(cells: list[str]) -> str:
    """Join the cells of one line, because a name may contain commas, as ImageNet's do."""
    return ", ".join(cell[1:-1] if cell[0] == cell[-1] == "'" else cell for cell in cells if cell)


def _iterate_grids(path: Path) -> Iterator[CellGrid]:
    """Yield each worksheet of a workbook, or a text file once for each separator. Empty rows are omitted."""
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from _read_workbook(path)
    else:
        text = _decode_text(path)
        yield from (_parse_csv(text, separator) for separator in SEPARATORS)


def _decode_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Legacy code pages cannot be told apart, so they are refused."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not UTF-8 text (line {line_number}). Save it as UTF-8 (in Excel: File > Save As > "
            "CSV UTF-8), or as an .xlsx workbook."
        ) from error


def _parse_csv(text: str, separator: str) -> CellGrid:
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=True)
    rows: Cells = []
    cell_count = 0
    try:
        for cells in reader:
            if (cell_count := cell_count + len(cells)) > MAX_CELLS:
                return CellGrid("", rows, f"has more than the limit of {MAX_CELLS:,} cells")
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        return CellGrid("", rows, f"has a quote that does not close a cell (line {reader.line_num}: {error})")
    return CellGrid("", rows)


def _read_workbook(path: Path) -> list[CellGrid]:
    from openpyxl import load_workbook

    grids, cell_count = [], 0
    try:
        with path.open("rb") as file:
            _check_unpacked_size(file)
            for worksheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                worksheet.reset_dimensions()  # Some programs write wrong dimensions.
                grids.append(CellGrid(worksheet.title, []))
                for line_number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
                    if (cell_count := cell_count + len(values) + 1) > MAX_CELLS:
                        raise ValueError(f"it has more than the limit of {MAX_CELLS:,} cells")
                    if any(cells := ["" if value is None else str(value).strip() for value in values]):
                        grids[-1].rows.append((line_number, cells))
    except Exception as error:  # a damaged archive raises many types of exception
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from error
    return grids


def _check_unpacked_size(file: IO[bytes]) -> None:
    """Check the sizes in the archive's directory. `zipfile` never decompresses more than these."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    if sum(part.file_size for part in parts) > MAX_BYTES:
        raise ValueError(f"unpacked, it is larger than the limit of {MAX_BYTES >> 20} MiB; save it as CSV UTF-8")
    if sum(part.file_size for part in parts if not part.filename.startswith(STREAMED_PART_PREFIXES)) > (
        MAX_LOADED_PART_BYTES
    ):
        raise ValueError(
            f"unpacked, its texts and styles are larger than the limit of {MAX_LOADED_PART_BYTES >> 20} MiB; "
            "save it as CSV UTF-8"
        )
