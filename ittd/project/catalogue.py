"""Queries about the images that a project has seen.

A *content* is a picture, a clip or a row of precomputed features. Any number of *files* may hold it, now or earlier.
It has one *item*, or one for each box, sampled frame or page. Answers, features and predictions belong to items.
"""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy

from ittd.core.types import Array, InputError
from ittd.data.items import Item
from ittd.data.listing import File
from ittd.project.database import Database
from ittd.project.locations import ItemLocation, parse_region

# The layout has a row for each item of each present file, sorted by item and file. It is stored as arrays, which load
# far more quickly than the join that defines them.
LAYOUT_DTYPE = np.dtype([("file", "<i4"), ("item", "<i4"), ("day", "<i4"), ("directory", "<i4")])


class Catalogue:
    def __init__(self, database: Database) -> None:
        self.database = database

    @property
    def root(self) -> Path:
        return Path(self.database.get_setting("root", ""))

    @property
    def item_end(self) -> int:
        """One more than the highest item id."""
        return (self.database.fetch_value("SELECT max(id) FROM items") or 0) + 1

    def load_layout(self) -> Array:
        if (stored := self.database.fetch_value("SELECT arrays FROM layout")) is None:
            return np.zeros(0, LAYOUT_DTYPE)
        columns = safetensors.numpy.load(stored)
        layout = np.empty(len(columns["item"]), LAYOUT_DTYPE)
        for name, column in columns.items():
            layout[name] = column
        return layout

    def get_errors(self) -> dict[int, str]:
        return dict(self.database.execute("SELECT id, error FROM items WHERE error IS NOT NULL"))

    def get_empty_items(self) -> list[int]:
        """Return the frames in which the detector found nothing."""
        return self.database.fetch_column("SELECT id FROM items WHERE is_empty")

    def get_burst_items(self, burst: int) -> list[int]:
        return self.database.fetch_column("SELECT id FROM items WHERE burst = ? ORDER BY id", burst)

    def get_directories(self) -> dict[int, str]:
        return {key: os.fsdecode(path) for key, path in self.database.execute("SELECT id, path FROM directories")}

    def get_paths(self, files: Iterable[int]) -> dict[int, str]:
        rows = self.database.execute_with_ids("SELECT id, path FROM files WHERE id IN IDS", files)
        return {file: os.fsdecode(path) for file, path in rows}

    def search_files(self, text: str) -> list[int]:
        """Return the present files whose path contains `text`, in any letter case and Unicode form."""
        needle = _fold_text(text.replace("\\", "/"))
        rows = self.database.execute("SELECT id, path FROM files WHERE is_present")
        return [file for file, path in rows if needle in _fold_text(os.fsdecode(path))]

    def locate_items(self, items: Iterable[int]) -> dict[int, ItemLocation]:
        """Return the location of each item, in a present file if there is one."""
        query = """SELECT items.id, path, size, modified_ns, is_present, error, width, height, digest,
            region, is_empty, items.taken, source, burst
            FROM items JOIN files USING (content) JOIN contents ON contents.id = content
            WHERE items.id IN IDS ORDER BY is_present, files.id DESC"""
        locations = {}
        for row in self.database.execute_with_ids(query, items):
            item_id, path, size, modified_ns, is_present, error, width, height, digest, region, is_empty, *rest = row
            item = Item(os.fsdecode(path), *parse_region(region), bool(is_empty), *rest)
            file, frame_size = File(item.path, size, modified_ns), (width, height) if width else None
            locations[item_id] = ItemLocation(item, file, bool(is_present), error, frame_size, digest)
        return locations

    def find_items(self, path: str, predicted_end: int | None = None) -> list[int]:
        """Return the items of the file at `path`, or of the last file that was there.

        Raises:
            InputError: If the file replaces an earlier one and its item ids are at least `predicted_end`. The person
                who gave `path` may then mean either image.
        """
        relative_path = Path(os.path.relpath(path, self.root) if Path(path).is_absolute() else path).as_posix()
        # Windows writes backslashes, and macOS stores accents in decomposed form.
        variants = (unicodedata.normalize(form, relative_path.replace("\\", "/")) for form in ("NFC", "NFD"))
        query = "SELECT content FROM files WHERE path = ? ORDER BY is_present DESC, id DESC"
        for variant in (relative_path, *variants):
            if contents := self.database.fetch_column(query, os.fsencode(variant)):
                break
        else:
            return []
        query = "SELECT id FROM items WHERE content = ? AND is_current AND (? OR error IS NULL)"
        items = self.database.fetch_column(query, contents[0], True)
        is_unpredicted = bool(items) and predicted_end is not None and min(items) >= predicted_end
        if is_unpredicted and any(self.database.fetch_column(query, content, False) for content in contents[1:]):
            raise InputError(
                f"{path} was replaced by another image after the last run, so the answer could mean either. "
                "Give the earlier image's id, or run `ittd predict` without the answers first."
            )
        return items


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
