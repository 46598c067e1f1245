"""The saved states of a project's stream: a numbered file for each, and its record in the database."""

import dataclasses
import json
import re
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from ittd.core import storage
from ittd.core.runs import lock_directory
from ittd.core.types import Array, InputError, State
from ittd.project.database import Database
from ittd.project.features import FeatureStore

STATE_KIND = "stream state"
DEFAULT_KEEP_COUNT = 10
MIGRATED_CAUSE = "earlier release"
NOT_ENCODED, NOT_PREDICTED = -2, -1  # in place of a class id of the stream


@dataclass
class StateSummary:
    """The scalar part of a state's record. The defaults describe a project that has no state yet.

    Attributes:
        space: The id of its feature space.
        written_row_count: The rows in all `predictions.csv` files so far.
        item_end: One more than the highest item id at its run.
        cause: What created the state.
    """

    model_id: str = ""
    space: int = 0
    image_count: int = 0
    cluster_count: int = 0
    written_row_count: int = 0
    item_end: int = 0
    cause: str = ""
    time: float = 0


SUMMARY_COLUMNS = ", ".join(each.name for each in dataclasses.fields(StateSummary))


@dataclass
class StreamRecord:
    """What the labeler and the next run need to know of a stream, without loading it.

    Attributes:
        stepped: The items that the stream has seen, in order.
        classes: By item id, the stream's present prediction, `NOT_PREDICTED` or `NOT_ENCODED`.
        scores: By item id, the score of that prediction.
    """

    summary: StateSummary = field(default_factory=StateSummary)
    stepped: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    classes: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    scores: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    def pad_arrays(self, item_end: int) -> None:
        padding = (0, max(item_end - len(self.classes), 0))
        self.classes = np.pad(self.classes, padding, constant_values=NOT_ENCODED)
        self.scores = np.pad(self.scores, padding)

    def mark_encoded(self, items: Array) -> None:
        self.pad_arrays(int(items.max(initial=0)) + 1)
        self.classes[items] = np.maximum(self.classes[items], NOT_PREDICTED)

    def select_encoded(self, items: Array) -> Array:
        items = items[items < len(self.classes)]
        return items[self.classes[items] != NOT_ENCODED]


@contextmanager
def lock_project(directory: Path) -> Iterator[None]:
    """Hold the lock that lets one process at a time scan the root, or advance or replace the stream."""
    lock = lock_directory(directory)
    try:
        yield
    finally:
        lock.release()


def list_state_files(directory: Path) -> dict[int, Path]:
    matches = ((re.fullmatch(r"state_(\d+)\.pt", path.name), path) for path in directory.glob("state_*.pt"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


class StateStore:
    """The highest number in the database is the current state. A killed run may have left a later file."""

    def __init__(self, database: Database) -> None:
        self.database = database

    @property
    def current_number(self) -> int | None:
        return self.database.fetch_value("SELECT max(number) FROM states")

    def get_path(self, number: int) -> Path:
        return self.database.directory / f"state_{number}.pt"

    def is_intact(self, number: int) -> bool:
        try:
            with zipfile.ZipFile(self.get_path(number)) as archive:
                return archive.testzip() is None
        except (OSError, zipfile.BadZipFile):
            return False

    def get_summaries(self) -> dict[int, StateSummary]:
        rows = self.database.execute(f"SELECT number, {SUMMARY_COLUMNS} FROM states ORDER BY number")
        return {number: StateSummary(*values) for number, *values in rows}

    def get_current_summary(self) -> StateSummary:
        rows = self.database.execute(f"SELECT {SUMMARY_COLUMNS} FROM states ORDER BY number DESC LIMIT 1").fetchall()
        return StateSummary(*rows[0]) if rows else StateSummary()

    def load_record(self, number: int | None = None) -> StreamRecord:
        """Return the record of the state `number`, by default the current one."""
        query = f"""SELECT arrays, {SUMMARY_COLUMNS} FROM states
            WHERE number = coalesce(?, (SELECT max(number) FROM states))"""
        for arrays, *values in self.database.execute(query, [number]).fetchall():
            return StreamRecord(StateSummary(*values), **safetensors.numpy.load(arrays))
        return StreamRecord()

    def get_class_names(self, model_id: str) -> list[str]:
        return json.loads(self.database.fetch_value("SELECT class_names FROM models WHERE id = ?", model_id) or "[]")

    def load_training_samples(self, model_id: str) -> tuple[Array, Array] | None:
        """Return the features and class indices of a model's training images, if it has any."""
        stored = self.database.fetch_value("SELECT arrays FROM models WHERE id = ?", model_id)
        arrays = safetensors.numpy.load(stored) if stored else {}
        return (arrays["features"].astype(np.float32), arrays["classes"]) if arrays else None

    def store_model(self, model_id: str, names: list[str], features: Array | None, classes: Array | None) -> None:
        if not self.database.fetch_value("SELECT 1 FROM models WHERE id = ?", model_id):
            arrays = {} if features is None else {"features": storage.narrow_losslessly(features), "classes": classes}
            stored = safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
            self.database.execute("REPLACE INTO models VALUES (?, ?, ?)", (model_id, json.dumps(names), stored))

    def store_record(self, number: int, record: StreamRecord) -> None:
        record.summary.image_count = len(record.stepped)
        arrays = {"stepped": record.stepped.astype(np.int32), "classes": record.classes, "scores": record.scores}
        values = [number, safetensors.numpy.save(arrays), *dataclasses.astuple(record.summary)]
        placeholders = ", ".join("?" * len(values))
        self.database.execute(f"INSERT INTO states (number, arrays, {SUMMARY_COLUMNS}) VALUES ({placeholders})", values)
        self.database.increment_counter("generation")

    def save_state(self, content: State, record: StreamRecord, cause: str, number: int | None = None) -> None:
        """Write a state's file and make it the current state. The caller holds the project's lock."""
        record.summary.cause, record.summary.time = cause, time.time()
        number = self._choose_next_number() if number is None else number
        storage.save_payload(self.get_path(number), STATE_KIND, content)
        with self.database.open_transaction():
            self.store_record(number, record)

    def roll_back(self, number: int) -> int:
        """Copy the state `number` to a new current state, so that the rollback can be reversed. Returns its number."""
        summaries = self.get_summaries()
        if number not in summaries:
            listed = ", ".join(map(str, summaries))
            raise InputError(f"{self.database.directory} has no state {number}. It has: {listed}.")
        if not self.is_intact(number):
            raise InputError(f"State {number} is damaged. Choose another.")
        new_number, record = self._choose_next_number(), self.load_record(number)
        with self.get_path(number).open("rb") as source, storage.atomic_write(self.get_path(new_number)) as copy:
            shutil.copyfileobj(source, copy)
        record.mark_encoded(FeatureStore(self.database).list_encoded(record.summary.space))
        record.summary.cause, record.summary.time = f"rollback to {number}", time.time()
        record.summary.item_end = max(summary.item_end for summary in summaries.values())
        with self.database.open_transaction():
            self.store_record(new_number, record)
        return new_number

    def prune_states(self, keep_count: int) -> None:
        """Delete the oldest states, and the models and features that no other state uses."""
        database = self.database
        with database.open_transaction():
            summaries = [(number, summary) for number, summary in self.get_summaries().items() if number]
            kept = dict(summaries[-keep_count:])
            database.execute("DELETE FROM states WHERE number < ?", [min(kept)])
            database.execute("DELETE FROM models WHERE id NOT IN (SELECT model_id FROM states)")
            FeatureStore(database).delete_other_spaces({summary.space for summary in kept.values()})
        for number, path in list_state_files(database.directory).items():
            if number < max(kept) and number not in kept:
                path.unlink(missing_ok=True)

    def _choose_next_number(self) -> int:
        return max([self.current_number or 0, *list_state_files(self.database.directory)]) + 1
