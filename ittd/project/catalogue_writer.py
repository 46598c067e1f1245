"""Changes to the catalogue. Every method must be called in a write transaction."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from datetime import date

import numpy as np
import safetensors.numpy

from ittd.core.storage import compute_digest
from ittd.core.types import Array
from ittd.data.capture import Capture
from ittd.data.dataset import Split
from ittd.data.listing import File
from ittd.project.catalogue import LAYOUT_DTYPE, Catalogue
from ittd.project.database import Database
from ittd.project.locations import NO_FILE, WHOLE_REGION, get_parent_directory

UNREADABLE = -2  # the size of a file that could not be opened, so that the next scan tries again
CAPTURE_COLUMNS = ", ".join(field.name for field in dataclasses.fields(Capture))
EPOCH_ORDINAL, SECONDS_PER_DAY = date(1970, 1, 1).toordinal(), 86400


class CatalogueWriter:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._directory_ids: dict[str, int] = {}

    def find_content(self, content_digest: str) -> int | None:
        return self.database.fetch_value("SELECT min(id) FROM contents WHERE digest = ?", content_digest)

    def add_content(self, content_digest: str, day: date | None = None) -> int:
        query = "INSERT INTO contents (digest, day) VALUES (?, ?) RETURNING id"
        return self.database.fetch_value(query, content_digest, (day or date.today()).toordinal())

    def set_digest(self, content: int, content_digest: str) -> None:
        self.database.execute("UPDATE contents SET digest = ? WHERE id = ?", (content_digest, content))

    def set_capture(self, content: int, capture: Capture) -> None:
        values = dataclasses.astuple(capture)
        placeholders = ", ".join("?" * len(values))
        query = f"UPDATE contents SET ({CAPTURE_COLUMNS}) = ({placeholders}) WHERE id = ?"
        self.database.execute(query, (*values, content))

    def add_file(self, file: File, content: int) -> int:
        """Record that `file` holds `content`. A file keeps its id when only its metadata changes."""
        if (directory := get_parent_directory(file.path)) not in self._directory_ids:
            self._directory_ids[directory] = self.database.get_or_create_id(
                "directories", "path", os.fsencode(directory)
            )
        query = """INSERT INTO files (path, size, modified_ns, content, directory) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET size = excluded.size, modified_ns = excluded.modified_ns RETURNING id"""
        values = os.fsencode(file.path), file.size, file.modified_ns, content, self._directory_ids[directory]
        return self.database.fetch_value(query, *values)

    def add_item(self, content: int, region: str = WHOLE_REGION) -> int:
        query = """INSERT INTO items (content, region) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET is_current = 1 RETURNING id"""
        return self.database.fetch_value(query, content, region)

    def add_absent_item(self, path: str, content_digest: str, region: str = WHOLE_REGION) -> int:
        """Return the item of an image of which only a record is left. A scan that finds the image completes it."""
        if (content := self.find_content(content_digest)) is None:
            self.add_file(File(path, NO_FILE, 0), content := self.add_content(content_digest))
        query = """INSERT INTO items (content, region, is_current) VALUES (?, ?, 0)
            ON CONFLICT DO UPDATE SET region = region RETURNING id"""
        return self.database.fetch_value(query, content, region)

    def add_feature_rows(
        self, name: str, split: Split, match_paths: bool = False, legacy_digests: Sequence[str] = ()
    ) -> Array:
        """Catalogue precomputed features, and return each row's item. Rows that were added earlier stay.

        Args:
            name: The prefix of the path of a row that has none.
            split: The rows.
            match_paths: The features come from another encoder, so a known path identifies a known image.
            legacy_digests: For each row, the digest under which a project in format 1 may know it.
        """
        assert split.features is not None
        database, items, files, replaced_files = self.database, [], set[int](), set[int]()
        bursts: dict[int, int] = {}
        for row, features in enumerate(split.features):
            path, row_digest = split.get_path(row) or f"{name}:{row}", compute_digest(features.astype(np.float32))
            if (content := self.find_content(row_digest)) is None:
                if match_paths and split.paths:
                    query = "SELECT content FROM files WHERE path = ? AND is_present"
                    content = database.fetch_value(query, os.fsencode(path))
                elif legacy_digests:
                    content = self.find_content(legacy_digests[row])
                if content is not None:
                    self.set_digest(content, row_digest)
            is_new = content is None
            items.append(item := self.add_item(content := content or self.add_content(row_digest)))
            if is_new and (split.sources or split.bursts):
                source, burst = (numbers[row] if numbers else None for numbers in (split.sources, split.bursts))
                values = source, None if burst is None else bursts.setdefault(burst, item), item
                database.execute("UPDATE items SET source = ?, burst = ? WHERE id = ?", values)
            query = "SELECT id FROM files WHERE (path = ? OR content = ?) AND is_present"
            replaced_files.update(database.fetch_column(query, os.fsencode(path), content))
            files.add(self.add_file(File(path, NO_FILE, 0), content))
        self.update_presence(files - replaced_files, replaced_files - files)
        return np.array(items)

    def update_presence(self, arrived: set[int], removed: set[int], changed_contents: Collection[int] = ()) -> None:
        """Mark files as present or absent, and renew their rows of the layout and those of `changed_contents`."""
        database = self.database
        if not (arrived or removed or changed_contents):
            return
        database.execute_with_ids("UPDATE files SET is_present = 1 WHERE id IN IDS", arrived)
        database.execute_with_ids("UPDATE files SET is_present = 0 WHERE id IN IDS", removed)
        rows = database.execute_with_ids("SELECT id FROM files WHERE content IN IDS", changed_contents)
        files = arrived | removed | {file for (file,) in rows}
        query = f"""SELECT files.id, items.id,
            coalesce({EPOCH_ORDINAL} + CAST(items.taken / {SECONDS_PER_DAY} AS INTEGER), day), directory
            FROM files JOIN contents ON contents.id = files.content JOIN items USING (content)
            WHERE is_present AND is_current AND files.id IN IDS"""
        layout = Catalogue(database).load_layout()
        added = np.fromiter(database.execute_with_ids(query, files), LAYOUT_DTYPE)
        self.store_layout(np.concatenate([layout[~np.isin(layout["file"], list(files))], added]))

    def store_layout(self, layout: Array) -> None:
        order = np.argsort(layout["item"].astype(np.int64) << 32 | layout["file"], kind="stable")
        columns = {name: layout[name][order] for name in LAYOUT_DTYPE.names or ()}
        self.database.execute("REPLACE INTO layout VALUES (1, ?)", [safetensors.numpy.save(columns)])
        self.database.increment_counter("layout")
