"""The sample memory: the latest distinct samples of the stream, and the labelled samples."""

from typing import Any

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array, State
from ittd.methods.evidence.constants import NEIGHBOR_COUNT

NONE = -1
STORED_COLUMN_KEYS = {
    "assignments": "owners",
    "best_scores": "best",
    "duplicate_counts": "copies",
    "neighbors": "neighbours",
}


class SampleMemory(Stateful):
    """A table with one row per sample, oldest first.

    Attributes:
        features: The encoder's features at unit length.
        points: The features after `FeatureTransform.embed`.
        positions: The position in the stream, or NONE for a sample that was only labelled.
        bursts: The burst number, or NONE.
        sources: The source number, or NONE.
        labels: The class id that a person gave, or NONE.
        assignments: The index of the sample's component.
        weights: The sample's weight in that component's mean.
        best_scores: The sample's highest score over all components.
        duplicate_counts: The number of later near-duplicates that were dropped in favour of the sample.
        neighbors: The rows of the most similar samples, nearest first.
        similarities: The cosine similarities to `neighbors`.
        indexed_count: The rows from this index on have no `neighbors` yet, and may be near-duplicates.
    """

    features: Array
    points: Array
    positions: Array
    bursts: Array
    sources: Array
    labels: Array
    assignments: Array
    weights: Array
    best_scores: Array
    duplicate_counts: Array
    neighbors: Array
    similarities: Array
    saves = (("num_reviewed", "indexed_count"),)

    def __init__(self, dim: int) -> None:
        self.indexed_count = 0
        self._size = 0
        integer_columns = ("positions", "bursts", "sources", "labels", "assignments", "duplicate_counts")
        self._columns: dict[str, Array] = {
            **{name: np.zeros((0, dim), np.float32) for name in ("features", "points")},
            **{name: np.zeros(0, np.int64) for name in integer_columns},
            **{name: np.zeros(0, np.float32) for name in ("weights", "best_scores")},
            "neighbors": np.zeros((0, NEIGHBOR_COUNT), np.int64),
            "similarities": np.zeros((0, NEIGHBOR_COUNT), np.float32),
        }

    def __len__(self) -> int:
        return self._size

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(name)
        return self._columns[name][: self._size]

    def state_dict(self) -> State:
        columns = {STORED_COLUMN_KEYS.get(name, name): getattr(self, name) for name in self._columns}
        return super().state_dict() | {"columns": columns}

    def load_state_dict(self, state: State) -> None:
        self.indexed_count, self._size = state["num_reviewed"], len(state["columns"]["points"])
        self._columns = {name: state["columns"][STORED_COLUMN_KEYS.get(name, name)].copy() for name in self._columns}

    def append_row(self, **values: Any) -> int:
        """Append a row and return its index. Columns that are missing from `values` are zero."""
        row = self._size
        if row == len(self._columns["points"]):
            self._columns = {name: _grow_column(column) for name, column in self._columns.items()}
        for name, column in self._columns.items():
            column[row] = values.get(name, 0)
        self._size += 1
        return row

    def filter_rows(self, is_kept: Array) -> None:
        """Delete the other rows. A deleted neighbour is replaced by the sample itself, with similarity 0."""
        is_deleted_neighbor = ~is_kept[self.neighbors]
        self.similarities[is_deleted_neighbor] = 0
        neighbors = np.where(is_deleted_neighbor, np.arange(len(self))[:, None], self.neighbors)
        self.neighbors[:] = (is_kept.cumsum() - 1)[neighbors]
        self.indexed_count = int(is_kept[: self.indexed_count].sum())
        first_deleted, size = int(is_kept.argmin()), int(is_kept.sum())
        if size < len(self):
            for column in self._columns.values():
                column[first_deleted:size] = column[first_deleted : len(self)][is_kept[first_deleted:]]
        self._size = size

    def find_neighbors(self) -> tuple[Array, Array]:
        """Return copies of `neighbors` and `similarities` that include the rows from `indexed_count` on."""
        start, rows = self.indexed_count, np.arange(len(self))
        neighbors, similarities = self.neighbors.copy(), self.similarities.copy()
        if start == len(self):
            return neighbors, similarities
        cosines = self.points[start:] @ self.points.T
        cosines[rows[start:] - start, rows[start:]] = -1
        changed = np.flatnonzero(cosines[:, :start].max(0) > similarities[:start, -1])
        columns, similarities[changed] = _pop_largest(np.hstack([similarities[changed], cosines.T[changed]]))
        candidates = np.hstack([neighbors[changed], np.broadcast_to(rows[start:], (len(changed), len(cosines)))])
        neighbors[changed] = np.take_along_axis(candidates, columns, 1)
        neighbors[start:], similarities[start:] = _pop_largest(cosines)
        return np.where(similarities > 0, neighbors, rows[:, None]), np.maximum(similarities, 0)

    def find_row(self, point: Array, tolerance: float) -> int | None:
        """Return a row within the cosine distance `tolerance` of `point`, preferring exact and labelled rows."""
        distances = 1 - self.points @ point
        rows = np.flatnonzero(distances < tolerance)
        return int(rows[np.lexsort((self.labels[rows] == NONE, distances[rows] > 1e-6))[0]]) if len(rows) else None


def _pop_largest(values: Array) -> tuple[Array, Array]:
    """Return the columns and values of each row's NEIGHBOR_COUNT largest entries, and overwrite those with -1.

    For so few entries, repeated `argmax` is faster than partitioning.
    """
    rows, columns, largest = np.arange(len(values)), [], []
    for _ in range(NEIGHBOR_COUNT):
        columns.append(values.argmax(1))
        largest.append(values[rows, columns[-1]])
        values[rows, columns[-1]] = -1
    return np.stack(columns, 1), np.stack(largest, 1)


def _grow_column(column: Array) -> Array:
    grown = np.empty((len(column) * 3 // 2 + 64, *column.shape[1:]), column.dtype)
    grown[: len(column)] = column
    return grown
