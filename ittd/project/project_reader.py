"""The read-only half of `Project`, and the thread that refreshes its table in the background."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ittd.core.types import InputError
from ittd.project import overview
from ittd.project.accuracy import Accuracy
from ittd.project.history import Entry, make_entry
from ittd.project.opening import open_database
from ittd.project.questions import ImageQuestion, find_similar_items, get_item_question, get_questions
from ittd.project.sampling import draw_spot_checks, sample_rows, select_typical
from ittd.project.table import FULL_REFRESH_LIMIT, Order, Row, Table
from ittd.project.thumbnails import encode_jpeg

IDLE_SECONDS = 0.2  # The background thread works only after this long without a call.
Image = int | str | Path  # an image's id, or its path relative to the root
Images = Image | Iterable[Image]


class Page(NamedTuple):
    rows: list[Row]
    total: int  # the number of rows that match, with duplicates
    pending: int  # the number of rows of the whole table that the background thread has yet to refresh


class ProjectReader:
    def __init__(self, folder: str | Path, background: bool = False) -> None:
        self.folder = Path(folder)
        self._table = Table(open_database(self.folder))
        self._lock, self._closed, self._last_call_time = threading.RLock(), threading.Event(), time.monotonic()
        self._worker = threading.Thread(target=self._refresh_in_background, daemon=True) if background else None
        if self._worker:
            self._worker.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the background thread and close the database. No answer depends on this call."""
        self._closed.set()
        if self._worker:
            self._worker.join()
        with self._lock:
            self._table.database.close()

    @property
    def version(self) -> int:
        """The id of the latest answer, for `expected_version`."""
        with self._open_table() as table:
            return table.log.version

    def rows(
        self,
        name: str | None = None,
        *,
        day: str | None = None,
        folder: str | None = None,
        source: str | None = None,
        scores: tuple[float, float] | None = None,
        burst: int | None = None,
        search: str | None = None,
        is_new: bool | None = None,
        order: Order = "arrival",
        offset: int = 0,
        limit: int | None = None,
    ) -> Page:
        """Return the rows of the current table that match all given filters.

        Args:
            name: A class, `new_ID`, `unmatched`, `ignore`, or an empty string for rows without a prediction.
            day: A date such as `2026-05-01`.
            folder: A directory relative to the root, with its subdirectories.
            source: `person` or `model`.
            scores: The lowest and the highest score.
            burst: A row's burst number.
            search: Text that the path contains, in any letter case.
            is_new: Whether the row arrived after the last `mark_reviewed`.
            order: `arrival`, `newest`, `doubtful` or `sure` first.
            offset: The number of rows to leave out at the start.
            limit: The maximum number of rows to return.
        """
        with self._open_refreshed_table() as table:
            indices = table.select_indices(name, day, folder, source, scores, burst, order, search, is_new)
            return Page(list(table.get_rows(indices[offset:][:limit])), len(indices), table.count_stale_rows())

    def ids(self, name: str | None = None, **filters: Any) -> list[int]:
        """Return the distinct ids of what `rows` returns, in its order. Later answers do not change the list."""
        with self._open_refreshed_table() as table:
            return list(dict.fromkeys(table.layout["item"][table.select_indices(name, **filters)].tolist()))

    def rows_of(self, ids: Sequence[int]) -> list[Row]:
        """Return a row for each of these images that is present."""
        with self._open_refreshed_table() as table:
            return table.get_item_rows(ids)

    def row(self, image: Image) -> Row:
        """Return the first row of an image."""
        with self._open_refreshed_table() as table:
            return self._get_first_row(table, image)

    def examples(self, name: str, count: int = 8) -> list[Row]:
        """Return typical rows of a class or cluster."""
        with self._open_refreshed_table() as table:
            return table.get_item_rows(select_typical(sample_rows(table, table.select_indices(name))[0])[:count])

    def find_similar(self, image: Image, count: int = 50) -> list[Row]:
        """Return the rows whose images are most similar to `image`, the most similar first."""
        with self._open_refreshed_table() as table:
            return table.get_item_rows(find_similar_items(table, self._get_first_row(table, image).id, count))

    def classes(self) -> list[overview.ClassInfo]:
        """Return the unnamed clusters and then the named classes, each by size."""
        with self._open_refreshed_table() as table:
            return overview.list_classes(table)

    def folders(self) -> dict[str, int]:
        """Return the number of rows in each directory."""
        with self._open_table() as table:
            paths, counts = table.catalogue.get_directories(), np.bincount(table.layout["directory"])
            return dict(sorted((paths[key], int(counts[key])) for key in np.flatnonzero(counts).tolist()))

    def status(self, with_accuracy: bool = True) -> overview.Status:
        """Return the project's counts. Above 100,000 images, it does not wait for `pending` rows."""
        with self._open_table() as table:
            if self._worker is None:
                table.refresh_quickly()
            if with_accuracy and (table.summary.item_end <= FULL_REFRESH_LIMIT or not table.find_stale_blocks()):
                return overview.compute_status(table, overview.get_accuracy(table))
            return overview.compute_status(table, None)

    def estimate_accuracy(self) -> Accuracy | None:
        """Estimate the share of rows whose name is right. Returns None before the first spot check."""
        with self._open_table() as table:
            return overview.get_accuracy(table)

    def refresh(self) -> None:
        """Bring every row up to date with the answers."""
        with self._open_table() as table:
            table.refresh_blocks()

    @contextmanager
    def table(self, is_complete: bool = True) -> Iterator[Table]:
        """Yield the refreshed table. Without `is_complete`, rows of a large table may be stale."""
        with self._open_table() as table:
            table.refresh_blocks() if is_complete else table.refresh_quickly()
            yield table

    def picture(self, image: int, size: int = 256, whole: bool = False) -> bytes | None:
        """Return a JPEG of at most `size` pixels a side, of the row's box or with `whole` of its frame, or None."""
        with self._open_table() as table:
            location, root = table.catalogue.locate_items([image]).get(image), table.catalogue.root
            thumbnail = table.thumbnails.get_thumbnail(image)
        decoded = location and location.read_image(root, size, whole)  # outside the lock, because it is slow
        return encode_jpeg(decoded) if decoded else thumbnail

    def export(
        self, path: str | Path, format: str | None = None, links: bool = False, include_private: bool = False
    ) -> str:
        """Write the table in one of `ittd.project.exports.FORMATS`, and return a summary. The root is not scanned.

        Formats that hold pixels leave out the private classes, unless `include_private` is set.
        """
        from ittd.project.exports import export_table

        with self.table() as table:
            return export_table(table, Path(path), format, links, include_private)

    def questions(self, count: int = 1) -> list[ImageQuestion]:
        """Return the images whose labels would help most, the best first. They reflect every answer so far."""
        with self._open_table() as table:
            return get_questions(table, count)

    def get_question(self, image: Image) -> ImageQuestion:
        """Return the question about any image: its likely names, similar images and burst."""
        with self._open_table() as table:
            return get_item_question(table, self._get_first_row(table, image).id)

    def spot_check(self, count: int = 20) -> list[Row]:
        """Return random rows that no person has labelled. Answer each with `label(row.id, name, spot_check=True)`."""
        with self._open_refreshed_table() as table:
            return list(table.get_rows(draw_spot_checks(table, count)))

    def history(self, offset: int = 0, limit: int | None = 100) -> list[Entry]:
        """Return the answers, the latest first."""
        with self._open_table() as table:
            return [make_entry(table, answer) for answer in table.log.answers[::-1][offset:][:limit]]

    def _find_items(self, images: Images, for_answer: bool = False) -> list[int]:
        items = []
        with self._open_table() as table:
            for image in [images] if isinstance(images, int | np.integer | str | Path) else images:
                if not isinstance(image, str | Path):
                    items.append(int(image))
                elif found := table.catalogue.find_items(str(image), table.summary.item_end if for_answer else None):
                    items += found
                else:
                    raise InputError(f"{image} is no image under {table.catalogue.root}.")
        return items

    def _get_first_row(self, table: Table, image: Image) -> Row:
        if not (rows := table.get_item_rows(self._find_items(image))):
            raise InputError(f"The table has no row for the image {image}.")
        return rows[0]

    @contextmanager
    def _open_table(self) -> Iterator[Table]:
        self._last_call_time = time.monotonic()
        with self._lock:
            self._table.reload_state()
            try:
                yield self._table
            finally:
                self._last_call_time = time.monotonic()

    @contextmanager
    def _open_refreshed_table(self) -> Iterator[Table]:
        with self._open_table() as table:
            if self._worker is None:
                table.refresh_blocks()
            yield table

    def _refresh_in_background(self) -> None:
        """Fit the labeler, and refresh one block at a time while no call is waiting."""
        try:
            timeout = 0.0
            while not self._closed.wait(timeout):
                timeout = IDLE_SECONDS
                if time.monotonic() - self._last_call_time > IDLE_SECONDS:
                    with self._lock:
                        self._table.reload_state()
                        if self._table.classifier and (blocks := self._table.find_stale_blocks()):
                            self._table.refresh_blocks(blocks[:1])
                            timeout = 0.001
        except Exception:
            logging.getLogger("ittd").exception("The table is no longer refreshed in the background.")
            self._worker = None
