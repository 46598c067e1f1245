"""The current table, which is a function of the images, the checkpoint and the standing answers.

An *index* is a position in the catalogue's layout, which has a row for each item of each present file.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from ittd.core.names import IGNORE, normalize_class_name
from ittd.core.types import Array, InputError
from ittd.data.boxes import Box
from ittd.data.capture import format_time
from ittd.project.answer_log import AnswerLog
from ittd.project.backup import back_up_answers
from ittd.project.catalogue import Catalogue
from ittd.project.classifier import NO_PREDICTIONS, ProjectClassifier, SampleSource
from ittd.project.columns import EMPTY_NAME, Columns, build_columns, is_class_name
from ittd.project.database import Database
from ittd.project.features import FeatureStore
from ittd.project.locations import parse_region
from ittd.project.prediction_cache import BLOCK_SIZE, PredictionCache, Version
from ittd.project.states import StateStore, StreamRecord
from ittd.project.thumbnails import ThumbnailStore

BLOCKS_PER_COMMIT, ROWS_PER_QUERY = 64, 20_000
FULL_REFRESH_LIMIT = 100_000  # Up to this many items, refreshing the whole table takes a few seconds.
NOT_PREDICTED_TEXT = "not predicted yet"
Order = Literal["arrival", "newest", "doubtful", "sure"]


class Row(NamedTuple):
    """An image, a box, a page or a frame of a clip. Its `id` is permanent, and duplicates share it."""

    id: int
    path: str  # relative to the root
    name: str  # a class, `new_ID` or `unmatched`; empty if ignored or unreadable
    source: str  # `person` or `model`
    score: float | None
    closest: str
    taken: str
    burst: int | None
    box: Box | None  # x, y, width and height, as fractions of the frame
    error: str
    frame: float | None  # the second in a clip, or the page number
    day: str  # of the capture, or else of the file
    duplicate_of: str  # the path of the first file with the same picture, if this is a later one

    @property
    def box_text(self) -> str:
        return " ".join(f"{fraction:g}" for fraction in self.box or ())


class Table:
    """A project's data as of the last `reload_state`."""

    def __init__(self, database: Database) -> None:
        self.database, self.catalogue, self.states = database, Catalogue(database), StateStore(database)
        self.features, self.thumbnails = FeatureStore(database), ThumbnailStore(database)
        self.log = AnswerLog(database)
        self._reset_caches()
        self.reload_state()

    def reload_state(self) -> None:
        """Read what any process has written since the last call."""
        database = self.database
        with database.open_transaction(write=False):
            self.log.reload_state()
            self.generation = database.get_setting("generation", 0)
            if self._has_changed("generation", self.generation):
                self.summary = self.states.get_current_summary()
                self._known_names = self.states.get_class_names(self.summary.model_id)
                self._discard_properties("record", "sample_source")
            if self._has_changed("layout", layout_number := database.get_setting("layout", 0)):
                self.layout, self._empty_items = self.catalogue.load_layout(), self.catalogue.get_empty_items()
                self.is_duplicate = np.diff(self.layout["item"], prepend=0) == 0
            self._cache.reload_state(self.catalogue.item_end)
        if self._has_changed("version", self.version):
            self._discard_properties("classifier", "trained_names_by_key")
        if self._has_changed("answers", inputs := (self.generation, layout_number, self.log.operation_count)):
            self._discard_properties("class_names")
        if self._has_changed("columns", (inputs, self._cache.change_count)):
            self._discard_properties("columns")

    @contextmanager
    def open_write_transaction(self) -> Iterator[None]:
        """Open a write transaction on the up-to-date table. If it fails, its answers are discarded."""
        try:
            with self.database.open_transaction():
                self.reload_state()
                yield
        except BaseException:
            self.log.reset()
            self._reset_caches()
            self.reload_state()
            raise
        if not self.database.in_transaction:
            back_up_answers(self.database, self.log.answers)

    @property
    def version(self) -> Version:
        return self.generation, self.log.revision

    @cached_property
    def trained_names_by_key(self) -> dict[str, str]:
        """The present names of the checkpoint's classes."""
        return {normalize_class_name(name): name for name in self.log.state.rename_trained(self._known_names)}

    @cached_property
    def class_names(self) -> dict[str, str]:
        """The names of all named classes, by their keys."""
        state = self.log.state
        names = [*state.rename_trained([EMPTY_NAME] if self._empty_items else []), *state.get_labelled_names()]
        return {normalize_class_name(name): name for name in names if is_class_name(name)} | self.trained_names_by_key

    @cached_property
    def columns(self) -> Columns:
        return build_columns(self._cache, self.log.state, self.class_names.values(), self._empty_items)

    def get_input_paths(self) -> list[Path]:
        """Return the files that runs have read: checkpoints, class lists, embeddings, boxes and sheets."""
        return [Path(path) for path in self.database.get_setting("input_paths", [])]

    # Predictions

    @cached_property
    def record(self) -> StreamRecord:
        return self.states.load_record()

    @cached_property
    def sample_source(self) -> SampleSource | None:
        """None until an image has been encoded."""
        has_samples = len(self.record.select_encoded(np.arange(len(self.record.classes))))
        return SampleSource(self.database, self.record) if has_samples else None

    @cached_property
    def classifier(self) -> ProjectClassifier | None:
        return ProjectClassifier(self.sample_source, self.log.state) if self.sample_source else None

    def load_features(self, items: Sequence[int] | Array) -> tuple[list[int], Array]:
        return self.features.load_features(self.summary.space, items)

    def get_stream_members(self, cluster: int) -> Array:
        """Return the items that the stream method assigns to `cluster`."""
        return np.flatnonzero(self.record.classes == cluster) if cluster >= len(self._known_names) else np.zeros(0, int)

    def predict_held_out(self, items: Sequence[int]) -> list[str]:
        """Return the table's names for `items` under a fit that has no label of them."""
        state, names = self.log.state, dict.fromkeys(items, "")
        if self.sample_source is not None:
            predictions = ProjectClassifier(self.sample_source, state, items).predict_items(items)
            names |= zip(
                predictions.items.tolist(), (predictions.names[code] for code in predictions.name), strict=True
            )
        names |= dict.fromkeys(names.keys() & self._empty_items, state.rename_trained([EMPTY_NAME])[0])
        return [IGNORE if state.get_attributes(names[item]).is_ignored else names[item] for item in items]

    def find_stale_blocks(self) -> list[int]:
        """Return the stale blocks, starting with those that were never computed and then the oldest."""
        versions, block_count = self._cache.versions, -(-self.summary.item_end // BLOCK_SIZE)
        stale = [block for block in range(block_count) if versions.get(block, (-1, -1)) < self.version]
        return sorted(stale, key=lambda block: (versions.get(block, (-1, -1)), -block))

    def is_stale(self, items: Array) -> Array:
        is_stale_block = np.zeros(len(self._cache.values) // BLOCK_SIZE, bool)
        is_stale_block[self.find_stale_blocks()] = True
        return is_stale_block[items // BLOCK_SIZE]

    def count_stale_rows(self) -> int:
        items = self.layout["item"][~self.is_duplicate]
        return int((self.is_stale(items) & ~self.columns.is_person[items]).sum())

    def refresh_blocks(self, blocks: Sequence[int] | None = None) -> None:
        """Compute and store the predictions of `blocks`, by default of all stale ones."""
        blocks = self.find_stale_blocks() if blocks is None else blocks
        for start in range(0, len(blocks), BLOCKS_PER_COMMIT):
            batch = blocks[start : start + BLOCKS_PER_COMMIT]
            for block in batch:
                items = np.arange(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE)
                predictions = self.classifier.predict_items(items) if self.classifier else NO_PREDICTIONS
                self._cache.set_block(block, self.version, predictions)
            self._cache.store_blocks(batch)
            self._discard_properties("columns")

    def refresh_quickly(self) -> None:
        """Refresh a small table entirely, and a large one only where an encoded item has no prediction."""
        blocks = self.find_stale_blocks()
        if blocks and self.summary.item_end > FULL_REFRESH_LIMIT:
            unpredicted = self.record.select_encoded(np.flatnonzero(self._cache.values["name"] == 0))
            blocks = np.unique(unpredicted // BLOCK_SIZE).tolist()
        self.refresh_blocks(blocks)

    def refresh_items(self, items: Sequence[int]) -> None:
        """Bring the rows of a few items up to date, without refreshing their blocks."""
        stale_blocks = set(self.find_stale_blocks())
        if (stale := [item for item in items if item // BLOCK_SIZE in stale_blocks]) and self.classifier:
            self._cache.set_items(self.classifier.predict_items(stale))
            self._discard_properties("columns")

    # Rows

    def select_indices(
        self,
        name: str | None = None,
        day: str | None = None,
        folder: str | None = None,
        source: str | None = None,
        scores: tuple[float, float] | None = None,
        burst: int | None = None,
        order: Order = "arrival",
        search: str | None = None,
        is_new: bool | None = None,
    ) -> Array:
        """Return the indices of the rows that match all given filters. `Project.rows` describes them."""
        if source not in (None, "person", "model") or order not in get_args(Order):
            raise InputError(f"`source` must be person or model, and `order` one of {', '.join(get_args(Order))}.")
        columns, layout = self.columns, self.layout
        items, mask = layout["item"], np.ones(len(layout), bool)
        if name is not None and normalize_class_name(name) == IGNORE:
            mask &= columns.is_ignored[columns.name[items]]
        elif name is not None:
            mask &= columns.name[items] == columns.codes.get(normalize_class_name(name), -1)
        if day is not None:
            mask &= layout["day"] == _parse_day(day)
        if folder:
            paths = self.catalogue.get_directories()
            mask &= np.isin(layout["directory"], [key for key in paths if f"{paths[key]}/".startswith(f"{folder}/")])
        if source is not None:
            mask &= columns.is_person[items] == (source == "person")
        if scores is not None:
            mask &= (columns.score[items] >= scores[0]) & (columns.score[items] <= scores[1])
        if burst is not None:
            mask &= np.isin(items, self.catalogue.get_burst_items(burst))
        if search:
            mask &= np.isin(layout["file"], self.catalogue.search_files(search))
        if is_new is not None:
            mask &= (items >= self.database.get_setting("reviewed", {}).get("end", 0)) == is_new
        indices = np.flatnonzero(mask)
        if order in ("arrival", "newest"):
            return indices if order == "arrival" else indices[::-1]
        confidence = columns.score[items[indices]] + columns.is_person[items[indices]]
        return indices[np.argsort(confidence if order == "doubtful" else -confidence, kind="stable")]

    def find_indices(self, items: Sequence[int] | Array) -> Array:
        """Return the index of the first row of each of `items` that has one."""
        listed, queried = self.layout["item"], np.asarray(items, np.int64).clip(0, 2**31 - 1).astype(np.int32)
        indices = listed.searchsorted(queried)
        is_inside = indices < len(listed)
        return indices[is_inside][listed[indices[is_inside]] == queried[is_inside]]

    def get_item_rows(self, items: Sequence[int] | Array) -> list[Row]:
        return list(self.get_rows(self.find_indices(items)))

    def get_rows(self, indices: Array) -> Iterator[Row]:
        columns, layout = self.columns, self.layout
        names = ["" if is_ignored else name for name, is_ignored in zip(columns.names, columns.is_ignored, strict=True)]
        for start in range(0, len(indices), ROWS_PER_QUERY):
            rows = layout[batch := indices[start : start + ROWS_PER_QUERY]]
            items, first_files = rows["item"], rows["file"].copy()
            if (is_duplicate := self.is_duplicate[batch]).any():
                first_files[is_duplicate] = layout["file"][self.find_indices(items[is_duplicate])]
            paths = self.catalogue.get_paths(np.union1d(rows["file"], first_files).tolist())
            query = "SELECT id, region, taken, burst, error FROM items WHERE id IN IDS"
            details = {item: values for item, *values in self.database.execute_with_ids(query, items.tolist())}
            days = {day: date.fromordinal(day).isoformat() for day in np.unique(rows["day"]).tolist()}
            scores = columns.score[items].astype(float).round(4)
            arrays = (rows, first_files, scores, columns.name[items], columns.closest[items], columns.is_person[items])
            for row, first_file, score, name, closest, is_person in zip(*(a.tolist() for a in arrays), strict=True):
                file, item, day, _ = row
                region, taken, burst, error = details[item]
                frame, box = parse_region(region)
                yield Row(
                    item,
                    paths[file],
                    names[name],
                    "person" if is_person else "model",
                    score if name else None,
                    names[closest],
                    format_time(taken),
                    burst,
                    box,
                    error or ("" if name else NOT_PREDICTED_TEXT),
                    frame,
                    days[day],
                    "" if file == first_file else paths[first_file],
                )

    def get_members(self, include_duplicates: bool = True) -> dict[str, Array]:
        """Return the indices of each name that has rows. An ignored class appears under its own name."""
        codes = self.columns.name[self.layout["item"]] * (include_duplicates | ~self.is_duplicate)
        order = np.argsort(codes, kind="stable")
        used_codes, starts = np.unique(codes[order], return_index=True)
        groups = zip(used_codes.tolist(), np.split(order, starts[1:]), strict=False)
        return {self.columns.names[code]: indices for code, indices in groups if code}

    def _reset_caches(self) -> None:
        self._cache = PredictionCache(self.database)
        self._seen_values: dict[str, object] = {}

    def _has_changed(self, key: str, value: object) -> bool:
        previous_value, self._seen_values[key] = self._seen_values.get(key), value
        return previous_value != value

    def _discard_properties(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)


def _parse_day(day: str) -> int:
    try:
        return date.fromisoformat(day).toordinal()
    except ValueError as error:
        raise InputError(f"`day` must have the form 2026-05-01, not {day!r}.") from error
