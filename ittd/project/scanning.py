"""Scanning the root directory, which is the only way in which files enter or leave the catalogue."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from ittd.core.processes import Interrupted, is_stop_requested
from ittd.core.progress import create_progress_bar
from ittd.core.storage import compute_digest
from ittd.data.boxes import BoxFile, read_boxes
from ittd.data.capture import Capture, read_capture
from ittd.data.identity import compute_picture_digest
from ittd.data.items import Item, arrange_items
from ittd.data.listing import File, list_directory
from ittd.project.catalogue_writer import CAPTURE_COLUMNS, UNREADABLE, CatalogueWriter
from ittd.project.database import Database
from ittd.project.legacy_digests import LEGACY_CONDITION, LEGACY_PREFIX, LegacyMatcher
from ittd.project.locations import WHOLE_REGION, format_region, get_parent_directory, parse_region, read_file_signature
from ittd.project.roots import find_offline_directories, is_below, validate_root

FILES_PER_COMMIT, READER_THREAD_COUNT = 2000, 4


class ScanResult(NamedTuple):
    paths: list[str]  # of the listed files, in listing order
    notes: list[str]  # for the console


class FileIdentity(NamedTuple):
    digest: str | None  # None if the file could not be opened
    legacy_digests: list[str]
    capture: Capture


class StoredItem(NamedTuple):
    id: int
    source: int
    burst: int | None


class DirectoryScanner:
    """Makes the files under `root` the catalogue's present files.

    Only files with a new path, size or modification time are opened, and none is decoded.
    """

    def __init__(self, database: Database, root: Path) -> None:
        self.database, self.root, self._writer = database, root, CatalogueWriter(database)

    def scan_root(self, boxes: BoxFile | None, labelled_items: Collection[int], drop_offline: bool) -> ScanResult:
        """Update the catalogue. The rows of offline directories stay, unless `drop_offline` is set."""
        database, root = self.database, self.root
        validate_root(database, root)
        listing = list_directory(root, exclude=[database.directory])
        previous_paths = self._get_present_paths()
        file_ids = self._get_identified_files()
        file_ids |= (read_ids := self._read_files([file for file in listing.files if file not in file_ids]))
        listed = {file.path: file_ids[file] for file in listing.files}
        arrived = set(listed.values()) - previous_paths.keys()
        missing = {file: path for file, path in previous_paths.items() if listed.get(path) != file}
        offline = {} if drop_offline else self._find_offline_files(missing, arrived, listed, listing.skipped)
        removed = missing.keys() - offline.keys()

        boxes_setting = boxes and [str(boxes.path.resolve()), *read_file_signature(boxes.path), boxes.threshold]
        has_new_boxes = boxes_setting is not None and boxes_setting != database.get_setting("boxes")
        changed = arrived | set(read_ids.values()) | set(database.get_setting("unarranged_files", []))
        directories = {get_parent_directory(path) for path, file in listed.items() if has_new_boxes or file in changed}
        arranged = {path: file for path, file in listed.items() if get_parent_directory(path) in directories}
        detections = read_boxes(boxes.path, root, listing.paths, boxes.threshold) if boxes and arranged else {}
        settings: dict[str, Any] = {"root": str(root), "boxes": boxes_setting, "offline": Counter(offline.values())}
        if arranged or removed or any(database.get_setting(key) != settings[key] for key in settings):
            with database.open_transaction():
                changed_contents = self._arrange_items(arranged, detections, labelled_items)
                self._writer.update_presence(arrived, removed, changed_contents)
                for key, value in settings.items():
                    database.set_setting(key, value)
                database.set_setting("unarranged_files", [])
        notes = [
            f"{root / directory} is empty or missing, so it counts as offline and its {count:,} file(s) keep their "
            "rows. If it was deleted, --drop_offline removes them."
            for directory, count in Counter(offline.values()).items()
        ]
        return ScanResult(listing.paths, listing.describe_skipped_entries() + notes)

    def upgrade_legacy_digests(self) -> None:
        """Give picture digests to the present files that have not changed since an earlier format catalogued them."""
        query = f"""SELECT path, size, modified_ns FROM contents JOIN files ON content = contents.id
            WHERE {LEGACY_CONDITION} AND is_present"""
        files = [File(os.fsdecode(path), *signature) for path, *signature in self.database.execute(query)]
        self._read_files([file for file in files if read_file_signature(self.root / file.path) == list(file[1:])])

    def _get_present_paths(self) -> dict[int, str]:
        rows = self.database.execute("SELECT id, path FROM files WHERE is_present AND size != -1")
        return {file: os.fsdecode(path) for file, path in rows}

    def _get_identified_files(self) -> dict[File, int]:
        """Return the files that need not be read again. Of two with equal attributes, the present one counts."""
        query = f"""SELECT path, size, modified_ns, id FROM files WHERE size >= 0
            AND content NOT IN (SELECT id FROM contents WHERE {LEGACY_CONDITION}) ORDER BY is_present"""
        return {File(os.fsdecode(path), size, time): file for path, size, time, file in self.database.execute(query)}

    def _find_offline_files(
        self, missing: dict[int, str], arrived: set[int], listed: Collection[str], unreachable: Collection[str]
    ) -> dict[int, str]:
        """Map the missing files that were neither deleted nor moved to their offline directories."""
        if not missing:
            return {}
        query = "SELECT id FROM files WHERE content IN (SELECT content FROM files WHERE id IN IDS)"
        moved = {file for (file,) in self.database.execute_with_ids(query, arrived)}
        paths = {file: path for file, path in missing.items() if path not in listed}
        by_path = {path: path for path in paths.values() if is_below(path, unreachable)}
        by_path |= find_offline_directories(paths.values(), listed)
        directories = {file: by_path[path] for file, path in paths.items() if path in by_path}
        # If most files of a directory have arrived elsewhere, it was moved, and its other files were deleted.
        file_counts = Counter(directories.values())
        moved_counts = Counter(directories[file] for file in moved & directories.keys())
        return {
            file: directory
            for file, directory in directories.items()
            if file not in moved and 2 * moved_counts[directory] <= file_counts[directory]
        }

    def _read_files(self, files: list[File]) -> dict[File, int]:
        """Identify `files` and return their ids. Each batch is committed, so a killed run does not read it again."""
        if not files:
            return {}
        database, matcher, file_ids = self.database, LegacyMatcher(self.database), dict[File, int]()

        def identify_file(file: File) -> FileIdentity:
            path = self.root / file.path
            try:
                legacy_digests = matcher.compute_file_digests(self.root, file)
                return FileIdentity(compute_picture_digest(path), legacy_digests, read_capture(path))
            except OSError:
                return FileIdentity(None, [], Capture())

        with (
            ThreadPoolExecutor(READER_THREAD_COUNT) as pool,
            create_progress_bar("Cataloguing", len(files), "file") as bar,
        ):
            for start in range(0, len(files), FILES_PER_COMMIT):
                batch = files[start : start + FILES_PER_COMMIT]
                identities = list(pool.map(identify_file, batch))
                with database.open_transaction():
                    ids = [self._add_file(file, identity) for file, identity in zip(batch, identities, strict=True)]
                    # An edited file keeps its id, so the next scan must be told if this one is killed.
                    rows = database.execute_with_ids("SELECT id FROM files WHERE is_present AND id IN IDS", ids)
                    edited = [file for (file,) in rows]
                    database.set_setting("unarranged_files", database.get_setting("unarranged_files", []) + edited)
                file_ids.update(zip(batch, ids, strict=True))
                bar.update(len(batch))
                if is_stop_requested() and len(files) > FILES_PER_COMMIT:  # Otherwise the stream stops on every rank.
                    raise Interrupted
        return file_ids

    def _add_file(self, file: File, identity: FileIdentity) -> int:
        database, writer = self.database, self._writer
        day = date.fromtimestamp(file.modified_ns / 1e9)
        query = """SELECT digest, content FROM files JOIN contents ON contents.id = content WHERE path = ?
            ORDER BY is_present"""
        earlier_contents = dict(database.execute(query, [os.fsencode(file.path)]))
        if identity.digest is None:
            # A file that cannot be opened, such as one without read permission, keeps its last known content.
            content = next(reversed(earlier_contents.values()), None) or writer.add_content(compute_digest(*file), day)
            return writer.add_file(file._replace(size=UNREADABLE), content)
        legacy_contents = map(writer.find_content, identity.legacy_digests)
        content = earlier_contents.get(identity.digest) or next(filter(None, legacy_contents), None)
        is_copy = False
        if content is None:
            content = writer.find_content(identity.digest)
            query = "SELECT 1 FROM files WHERE content = ? AND is_present"
            is_copy = content is not None and bool(database.fetch_value(query, content))
        elif database.fetch_value("SELECT digest FROM contents WHERE id = ?", content).startswith(LEGACY_PREFIX):
            writer.set_digest(content, identity.digest)
            if identity.capture.page_count > 1:  # Earlier formats read only the first page.
                query = "UPDATE items SET region = '[1, null]' WHERE content = ? AND region = ?"
                database.execute(query, (content, WHOLE_REGION))
        content = content or writer.add_content(identity.digest, day)
        if not is_copy:
            self._detect_rotation(content, identity.capture)
            writer.set_capture(content, identity.capture)
        return writer.add_file(file, content)

    def _detect_rotation(self, content: int, capture: Capture) -> None:
        """Have the next run encode `content` again if a new rotation flag has swapped its width and height."""
        database, query = self.database, "SELECT 1 FROM contents WHERE id = ? AND height = ? AND width = ?"
        if capture.width != capture.height and database.fetch_value(query, content, capture.width, capture.height):
            items = database.fetch_column("SELECT id FROM items WHERE content = ?", content)
            database.execute_with_ids("DELETE FROM thumbnails WHERE item IN IDS", items)
            database.set_setting("rotated_items", database.get_setting("rotated_items", []) + items)

    def _arrange_items(
        self, files: dict[str, int], detections: dict[str, Any], labelled_items: Collection[int]
    ) -> set[int]:
        """Create the items of whole directories in stream order, and return the contents whose rows changed."""
        database = self.database
        query = f"""SELECT files.id, content, {CAPTURE_COLUMNS} FROM files JOIN contents ON contents.id = content
            WHERE files.id IN IDS"""
        rows = database.execute_with_ids(query, files.values()).fetchall()
        contents, captures = {row[0]: row[1] for row in rows}, {row[0]: Capture(*row[2:]) for row in rows}
        stored: dict[int, dict[str, StoredItem]] = defaultdict(dict)
        query = "SELECT content, region, id, source, burst FROM items WHERE is_current AND content IN IDS"
        for content, region, *values in database.execute_with_ids(query, set(contents.values())):
            stored[content][region] = StoredItem(*values)

        # A moved directory keeps its source and its bursts, through the items that it already has.
        source_votes: dict[int, Counter[int]] = defaultdict(Counter)
        bursts: dict[int | None, int | None] = {None: None}
        items_by_content: dict[int, list[Item]] = defaultdict(list)
        for item in arrange_items({path: captures[file] for path, file in files.items()}, detections):
            items_by_content[content := contents[files[item.path]]].append(item)
            if stored_item := next(iter(stored[content].values()), None):
                source_votes[item.source][stored_item.source] += 1
                if stored_item.burst is not None:
                    bursts.setdefault(item.burst, stored_item.burst)
        sources = {source: votes.most_common(1)[0][0] for source, votes in source_votes.items()}

        changed_contents = set()
        for content, items in items_by_content.items():
            path = next((item.path for item in items if item.path in detections), items[0].path)
            regions = {format_region(item): item for item in items if item.path == path}
            if _keeps_regions(stored[content], regions, path in detections, labelled_items):
                if self._update_times(content, items[0], captures[files[items[0].path]]):
                    changed_contents.add(content)
                continue
            changed_contents.add(content)
            database.execute("UPDATE items SET is_current = 0 WHERE content = ?", [content])
            for region, item in regions.items():
                item_id = self._writer.add_item(content, region)
                source, burst = sources.get(item.source, item.source), bursts.setdefault(item.burst, item_id)
                query = "UPDATE items SET is_empty = ?, taken = ?, source = ?, burst = ? WHERE id = ?"
                database.execute(query, (item.is_empty, item.taken, source, burst, item_id))
        return changed_contents

    def _update_times(self, content: int, item: Item, capture: Capture) -> bool:
        """Give the stored items of `content` the capture time of its file, and return whether that changed any."""
        is_clip = capture.duration is not None
        start = item.taken and item.taken - is_clip * (item.frame or 0)
        query = """UPDATE items SET taken = ?1 + ?2 * coalesce(region ->> 0, 0)
            WHERE content = ?3 AND taken IS NOT ?1 + ?2 * coalesce(region ->> 0, 0)"""
        return self.database.execute(query, (start, is_clip, content)).rowcount > 0


def _keeps_regions(
    stored: dict[str, StoredItem], regions: Collection[str], has_detections: bool, labelled_items: Collection[int]
) -> bool:
    """Return whether a content keeps its stored items. New boxes never remove a row that a person has labelled."""
    if stored.keys() <= set(regions):
        is_labelled = any(item.id in labelled_items for item in stored.values())
        return len(stored) == len(regions) or (is_labelled and has_detections)
    had_detections = any(parse_region(region)[1] or "empty" in region for region in stored)
    return (had_detections and not has_detections) or any(item.id in labelled_items for item in stored.values())
