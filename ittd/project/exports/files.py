"""The table grouped by file, and a streaming JSON writer, for the formats that have one entry per file."""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ittd.core.storage import atomic_write
from ittd.core.types import InputError
from ittd.data.boxes import Box, Detection, read_boxes
from ittd.data.listing import is_clip
from ittd.project.answer_state import ClassAttributes
from ittd.project.table import Row, Table

WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)
RegionKey = tuple[str, float | None, Box | None]  # the path, frame and box


class FileTable:
    """Iterates over the path and the rows of each file.

    Attributes:
        names: The sorted names that have rows and are not ignored.
        omitted_count: The number of clips and later pages that the latest `iterate_images` left out.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.root = table, table.catalogue.root
        self.names = sorted(name for name in table.get_members() if not table.log.state.get_attributes(name).is_ignored)
        self.omitted_count = 0

    def __iter__(self) -> Iterator[tuple[str, list[Row]]]:
        rows = self.table.get_rows(np.argsort(self.table.layout["file"], kind="stable"))
        return ((path, list(file_rows)) for path, file_rows in groupby(rows, lambda row: row.path))

    def iterate_images(self) -> Iterator[tuple[str, list[Row]]]:
        """Yield each readable image with the rows of its first page, for formats that have no frames."""
        self.omitted_count = 0
        for path, rows in self:
            if is_clip(path):
                self.omitted_count += 1
            elif not is_unreadable(rows):
                first_page_rows = [row for row in rows if row.frame in (None, 1)]
                self.omitted_count += len(rows) - len(first_page_rows)
                yield path, first_page_rows

    def get_attributes(self, row: Row) -> ClassAttributes:
        """Return the attributes of the row's class, even if the class is ignored and the row shows no name."""
        columns = self.table.columns
        return self.table.log.state.get_attributes(columns.names[columns.name[row.id]])

    def is_blank(self, row: Row) -> bool:
        """Return whether the row shows no subject."""
        return self.get_attributes(row).kind == "blank" or (row.source == "model" and row.id in self._empty_items)

    @cached_property
    def has_boxes(self) -> bool:
        return any(row.box for _, rows in self for row in rows)

    @cached_property
    def detections(self) -> dict[RegionKey, Detection]:
        """The detections in the project's latest boxes file, which alone holds their categories and confidences.

        Raises:
            InputError: If the directory of the boxes file is offline.
        """
        if not (setting := self.table.database.get_setting("boxes")):
            return {}
        boxes_path = Path(setting[0])
        if not boxes_path.is_file() and not (boxes_path.parent.is_dir() and any(boxes_path.parent.iterdir())):
            raise make_offline_error(boxes_path)
        paths = {path for path, rows in self if any(row.box for row in rows)}
        try:  # The threshold is 0, because a labelled box stays in the table when the threshold rises.
            boxes = read_boxes(boxes_path, self.root, paths, 0)
        except InputError:
            return {}
        return {(path, each.frame, each.box): each for path, detections in boxes.items() for each in detections}

    def find_detection(self, row: Row) -> Detection | None:
        """Return the detector's record of the row's box, or None."""
        return self.detections.get((row.path, row.frame if is_clip(row.path) else None, row.box)) if row.box else None

    def describe_result(self, path: Path) -> str:
        omitted = f" The format cannot hold {self.omitted_count:,} clip(s) or later page(s)."
        return f"Wrote {path}.{omitted if self.omitted_count else ''}"

    @cached_property
    def _empty_items(self) -> set[int]:
        return set(self.table.catalogue.get_empty_items())


def is_unreadable(rows: list[Row]) -> bool:
    return all(row.error and not row.name for row in rows)


def make_offline_error(path: Path) -> InputError:
    return InputError(
        f"Nothing was written, because {path} is missing or has changed. If {path.parent} is offline, connect it. "
        "Otherwise run `ittd predict` to update the table."
    )


def write_json(path: Path, content: Any) -> None:
    """Write `content`, in which an iterator stands for an array and is consumed one element at a time."""
    with atomic_write(path, "w", encoding="ascii") as file:
        file.writelines(_iterate_json_chunks(content))


def _iterate_json_chunks(content: Any) -> Iterator[str]:
    if isinstance(content, Iterator):
        yield "["
        yield from (f"{',' if index else ''}\n{json.dumps(value)}" for index, value in enumerate(content))
        yield "\n]"
    elif isinstance(content, dict) and content:
        for index, (key, value) in enumerate(content.items()):
            yield f"{', ' if index else '{'}{json.dumps(key)}: "
            yield from _iterate_json_chunks(value)
        yield "}"
    else:
        yield json.dumps(content)
