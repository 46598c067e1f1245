"""A fixed-size record for each sample of a stream, and the writer of `predictions.csv`."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ittd.core.state import Stateful
from ittd.core.storage import atomic_write
from ittd.core.types import Array

if TYPE_CHECKING:
    from ittd.engine.stream import Event

SKIPPED = -1  # the prediction of an unreadable image
RECORD = np.dtype(
    [
        ("prediction", "i4"),
        ("is_named", "?"),  # at the time of the prediction
        ("score", "f4"),
        ("queried", "?"),
        ("added_class", "?"),
        ("query_score", "f4"),
        ("background_ratio", "f4"),
    ]
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Records(Stateful):
    """The events of all positions before `end`, as a structured array."""

    saves = ("raw", "errors", "names", "end")

    def __init__(self, length: int) -> None:
        self._table = np.zeros(length, RECORD)
        self._table["prediction"] = SKIPPED
        self.raw = self._table.view(np.uint8)  # the same memory, in a form that can be saved
        self.errors: dict[int, str] = {}
        self.names: dict[int, str] = {}
        self.end = 0

    def load_state_dict(self, state: dict[str, object]) -> None:
        super().load_state_dict(state)
        self._table = self.raw.view(RECORD)

    def __getitem__(self, column: str) -> Array:
        return self._table[column][: self.end]

    def add_events(self, events: dict[int, Event], errors: dict[int, str], end: int) -> None:
        self._table[list(events)] = [
            (
                event.class_id,
                event.name is not None,
                event.score,
                event.queried,
                event.added_class,
                event.verdict and event.verdict.score,
                event.verdict and event.verdict.background_ratio,
            )
            for event in events.values()
        ]
        self.names.update((event.class_id, event.name) for event in events.values() if event.name is not None)
        self.errors.update(errors)
        self.end = end

    def get_prediction(self, position: int) -> RecordedPrediction:
        class_id, is_named, score, queried, *_ = self._table[position].item()
        if class_id == SKIPPED:
            return RecordedPrediction(error=self.errors.get(position, ""))
        name = self.names[class_id] if is_named else format_cluster_name(class_id)
        return RecordedPrediction(class_id, name, score, queried)


class RecordedPrediction(NamedTuple):
    """A prediction as it was made. An unreadable image has only an `error`."""

    class_id: int | None = None
    name: str = ""
    score: float | None = None
    queried: bool = False
    error: str = ""


class PredictionRow(NamedTuple):
    """One row of `predictions.csv`. Its text is not escaped yet, and None is written as an empty cell."""

    position: int
    input_index: int
    path: str
    prediction: RecordedPrediction
    label: int | None = None
    post_prediction: int | None = None
    is_new: bool | None = None
    box: str = ""


def write_predictions(path: Path, columns: Sequence[str], rows: Iterable[PredictionRow]) -> None:
    """Write `predictions.csv` atomically. `columns` are keys of the dictionary in `_format_row`."""
    with atomic_write(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(itemgetter(*columns), map(_format_row, rows)))


def _format_row(row: PredictionRow) -> dict[str, object]:
    class_id, name, score, queried, error = row.prediction
    return {
        "position": row.position,
        "index": row.input_index,
        "path": escape_csv_formula(row.path),
        "label": row.label,
        "prediction": class_id,
        "prediction_name": escape_csv_formula(name),
        "score": None if score is None else f"{score:.4f}",
        "queried": int(queried),
        "post_prediction": row.post_prediction,
        "is_new": None if row.is_new is None else int(row.is_new),
        "error": escape_csv_formula(error),
        "box": row.box,
    }


def format_cluster_name(class_id: int) -> str:
    return f"new_{class_id}"


def escape_csv_formula(cell: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate the cell as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) or cell.lstrip().startswith(FORMULA_STARTS) else cell


def unescape_csv_formula(cell: str) -> str:
    """Reverse the escaping of a formula."""
    return cell[1:] if cell.startswith("'") and escape_csv_formula(cell[1:]) == cell else cell
