"""Manifests: CSV files that list the path, the label and the split of each image."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ittd.core.names import normalize_class_name
from ittd.core.sheets import iterate_tables
from ittd.core.types import InputError
from ittd.data.dataset import Dataset, build_dataset, create_file_split

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
REQUIRED_COLUMNS = ("path", "label", "split")


class ManifestRow(NamedTuple):
    """One image. `path` is relative to the directory of the manifest, or absolute."""

    path: str
    label: str
    split: str


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()


def read_manifest(path: Path, part: str) -> Dataset:
    """Read the rows whose split is `part`. Classes with training rows come first, and each group is sorted by name."""
    rows = read_manifest_rows(path)
    selected = [row for row in rows if row.split == part]
    training_names = _sort_names({row.label for row in rows if row.split == "train"})
    labels = [row.label for row in selected]
    split = create_file_split(path.parent, [row.path for row in selected], [])
    return build_dataset(part, split, labels, training_names, _sort_names(set(labels)))


def read_manifest_rows(path: Path) -> list[ManifestRow]:
    """Read and validate all rows. No image file is opened."""
    rows: list[ManifestRow] = []
    first_lines: dict[str, int] = {}
    for line, row in _parse_rows(path):
        if not row.path or not row.label:
            raise InputError(f"Line {line} of {path} has an empty `path` or `label`.")
        if row.split not in ("train", "test"):
            raise InputError(f"Line {line} of {path} has split={row.split!r}; expected 'train' or 'test'.")
        first_line = first_lines.setdefault(os.path.normpath(path.parent.absolute() / row.path), line)
        if first_line != line:
            raise InputError(f"Lines {first_line} and {line} of {path} both list {row.path}; list each image once.")
        rows.append(row)
    return rows


def _parse_rows(path: Path) -> Iterator[tuple[int, ManifestRow]]:
    """Yield each row with its line number, under the first separator that gives the required header."""
    parse_errors = []
    for table in iterate_tables(path):
        if isinstance(table, str):
            parse_errors.append(f" With one separator, it {table}.")
            continue
        lines = [(line, cells) for line, cells in table if any(cells)]
        header = [normalize_class_name(cell) for cell in lines[0][1]] if lines else []
        if all(header.count(column) == 1 for column in REQUIRED_COLUMNS):
            for line, cells in lines[1:]:
                values = dict(zip(header, cells, strict=False))
                image_path, label, split = (values.get(column, "") for column in REQUIRED_COLUMNS)
                yield line, ManifestRow(image_path.replace("\\", "/"), label, split.lower())
            return
    message = f"{path} needs a header with exactly one of each of the columns `path`, `label` and `split`."
    raise InputError(message + "".join(parse_errors[:1]))


def _sort_names(names: set[str]) -> list[str]:
    """Sort by code point, or by value if every name is an integer."""
    return sorted(sorted(names), key=int) if all(name.isdecimal() for name in names) else sorted(names)
