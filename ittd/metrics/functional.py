"""Metrics as functions of labels and predictions. None stands for a mean over no classes."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import entr

from ittd.core.types import Array

Score = float | None
MAX_DENSE_CELLS = 1_000_000  # below this size the dense solver is faster


class SparseTable(NamedTuple):
    """The nonzero cells of a table. A dense table of 10,000 classes would take gigabytes."""

    rows: Array
    columns: Array
    values: Array

    def filter_cells(self, mask: Array) -> "SparseTable":
        return SparseTable(self.rows[mask], self.columns[mask], self.values[mask])

    def find_best_matching(self) -> "SparseTable":
        """Return the cells with the largest sum among which no row or column occurs twice."""
        if not len(self.values):
            return self
        rows, columns = self.rows - self.rows.min(), self.columns - self.columns.min()
        height, width = rows.max() + 1, columns.max() + 1
        if height * width <= MAX_DENSE_CELLS:
            table = np.zeros((height, width))
            table[rows, columns] = self.values
            matched = linear_sum_assignment(table, maximize=True)
        else:  # this solver must match every row, so each row gets a dummy column of zero value
            dummy_rows = np.arange(height)
            coordinates = (
                np.append(rows, dummy_rows).astype(np.int32),
                np.append(columns, width + dummy_rows).astype(np.int32),
            )
            graph = csr_array((np.append(self.values, np.zeros(height)) + 1, coordinates))
            matched = min_weight_full_bipartite_matching(graph, maximize=True)
        matched_columns = np.full(height, -1)
        matched_columns[matched[0]] = matched[1]
        return self.filter_cells(matched_columns[rows] == columns)


class Contingency:
    """Counts N[y, p] over the classes and predictions that occur, and the scores that follow from them.

    Args:
        predictions: Predicted ids; those from `num_known` up are discovered classes.
        labels: True classes; those from `num_known` up are new.
        num_known: The number of known classes.
        drop_known: Follow the published entropies, which drop known entries without renormalising.
    """

    def __init__(self, predictions: Array, labels: Array, num_known: int, drop_known: bool = False) -> None:
        self.classes, rows = np.unique(labels, return_inverse=True)
        self.clusters, columns = np.unique(predictions, return_inverse=True)
        self.row_totals, self.column_totals = np.bincount(rows), np.bincount(columns)
        cells, counts = np.unique(rows * len(self.clusters) + columns, return_counts=True)
        self.cells = SparseTable(*np.divmod(cells, max(len(self.clusters), 1)), counts)
        self.total = len(labels)
        self.correct = np.bincount(rows[predictions == labels], minlength=len(self.classes))
        self.known_rows = slice(self.classes.searchsorted(num_known))
        self.new_rows = slice(self.known_rows.stop, None)
        self.new_columns = slice(self.clusters.searchsorted(num_known), None)
        self._in_new_row = self.cells.rows >= self.new_rows.start
        self._in_new_column = self.cells.columns >= self.new_columns.start
        self.novel = self.cells.filter_cells(self._in_new_row & self._in_new_column)
        self.drop_known = drop_known

    def compute_known_accuracy(self) -> Score:
        return _compute_mean(100 * (self.correct / self.row_totals)[self.known_rows])

    def compute_true_label_agreement(self) -> Score:
        return _compute_mean(
            100 * _compute_max_fractions(self.novel.rows, self.novel.values, self.row_totals)[self.new_rows]
        )

    def compute_cluster_agreement(self) -> Score:
        return _compute_mean(
            100 * _compute_max_fractions(self.novel.columns, self.novel.values, self.column_totals)[self.new_columns]
        )

    def compute_true_label_entropy(self) -> Score:
        cells = self.novel if self.drop_known else self.cells.filter_cells(self._in_new_row)
        return _compute_mean_entropy(cells.rows, cells.values, self.row_totals)

    def compute_cluster_entropy(self) -> Score:
        cells = self.novel if self.drop_known else self.cells.filter_cells(self._in_new_column)
        return _compute_mean_entropy(cells.columns, cells.values, self.column_totals)

    def compute_hungarian_accuracy(self) -> Score:
        return self.compute_matched_accuracy(slice(None))

    def compute_matched_accuracy(self, rows: slice) -> Score:
        """Accuracy on the samples of some classes, under the one matching that is best for all samples."""
        return _compute_percentage(self._matched_counts[rows].sum(), self.row_totals[rows].sum())

    @cached_property
    def _matched_counts(self) -> Array:
        matching = self.cells.find_best_matching()
        return np.bincount(matching.rows, matching.values, len(self.classes))

    def compute_novel_accuracy(self) -> Score:
        return _compute_percentage(self.novel.find_best_matching().values.sum(), self.row_totals[self.new_rows].sum())

    def compute_class_f1(self, match_groups: bool) -> dict[str, Score]:
        """Means over the classes present. `match_groups` first pairs discovered with new classes for the best sum."""
        rows, columns, counts = self.cells
        f1 = SparseTable(rows, columns, 200 * counts / (self.row_totals[rows] + self.column_totals[columns]))
        same_id = f1.filter_cells(self.classes[rows] == self.clusters[columns])
        new = f1.filter_cells(self._in_new_row & self._in_new_column).find_best_matching() if match_groups else same_id
        return {
            name: _compute_mean(np.bincount(cells.rows, cells.values, len(self.classes))[part])
            for name, cells, part in (("new_F1", new, self.new_rows), ("known_F1", same_id, self.known_rows))
        }

    def compute_adjusted_rand_index(self) -> Score:
        if not self.total:
            return None
        both, same_class, same_cluster = map(_count_pairs, (self.cells.values, self.row_totals, self.column_totals))
        if both == same_class == same_cluster:
            return 1.0
        expected = same_class * same_cluster / (self.total * (self.total - 1) // 2)
        return (both - expected) / ((same_class + same_cluster) / 2 - expected)

    def compute_normalized_mutual_information(self) -> Score:
        """With the arithmetic mean of the entropies, as in scikit-learn; this equals the V-measure."""
        return self._mutual_information

    @cached_property
    def _mutual_information(self) -> Score:
        if not self.total:
            return None
        if len(self.cells.values) == 1:
            return 1.0
        joint, class_entropy, cluster_entropy = (
            entr(counts / self.total).sum() for counts in (self.cells.values, self.row_totals, self.column_totals)
        )
        return max(float(2 - 2 * joint / (class_entropy + cluster_entropy)), 0.0)


SCORES: dict[str, Callable[[Contingency], Score]] = {
    "KA": Contingency.compute_known_accuracy,
    "TA": Contingency.compute_true_label_agreement,
    "TE": Contingency.compute_true_label_entropy,
    "CA": Contingency.compute_cluster_agreement,
    "CE": Contingency.compute_cluster_entropy,
    "novel_accuracy": Contingency.compute_novel_accuracy,
    "HCA": Contingency.compute_hungarian_accuracy,
    "ARI": Contingency.compute_adjusted_rand_index,
    "NMI": Contingency.compute_normalized_mutual_information,
    "VM": Contingency.compute_normalized_mutual_information,
    "All": Contingency.compute_hungarian_accuracy,
    "Old": lambda table: table.compute_matched_accuracy(table.known_rows),
    "New": lambda table: table.compute_matched_accuracy(table.new_rows),
}


def compute_discovery_scores(
    predictions: Array,
    labels: Array,
    num_known: int,
    keys: Iterable[str] = tuple(SCORES),
    window: int | None = None,
    stride: int = 50,
    drop_known: bool = False,
) -> dict[str, Score]:
    """Compute the scores in `keys` over all samples, or their means over the windows in which they are defined."""
    size = min(window or len(labels), len(labels))
    values: dict[str, list[float]] = {key: [] for key in keys}
    for start in range(0, len(labels) - size + 1, stride):
        part = slice(start, start + size)
        table = Contingency(predictions[part], labels[part], num_known, drop_known)
        for key, window_scores in values.items():
            if (value := SCORES[key](table)) is not None:
                window_scores.append(value)
    return {key: _compute_mean(np.array(window_scores)) for key, window_scores in values.items()}


def compute_known_forgetting(before: Array, after: Array, labels: Array, num_known: int) -> Score:
    """Known accuracy before the stream minus known accuracy after it."""
    first, last = (
        Contingency(predictions, labels, num_known).compute_known_accuracy() for predictions in (before, after)
    )
    return None if first is None or last is None else first - last


def compute_named_accuracies(predictions: Array, labels: Array, num_known: int) -> dict[str, Score]:
    """Accuracy by name: `predictions` holds the true class whose name was predicted, or -1."""
    correct, is_seen = predictions == labels, labels < num_known
    seen, unseen = _compute_mean(100.0 * correct[is_seen]), _compute_mean(100.0 * correct[~is_seen])
    harmonic_mean = None if seen is None or unseen is None else 2 * seen * unseen / (seen + unseen or 1)
    return {"seen_accuracy": seen, "unseen_accuracy": unseen, "harmonic_mean": harmonic_mean}


def compute_confident_row_scores(predictions: Array, labels: Array, is_sure: Array) -> dict[str, Score]:
    """Compute the percentage of confident rows, and the accuracy on those rows."""
    is_sure = is_sure.astype(bool)
    return {
        "sure_share": _compute_mean(100.0 * is_sure),
        "sure_accuracy": _compute_mean(100.0 * (predictions == labels)[is_sure]),
    }


def compute_detection_times(added: Array, labels: Array, num_known: int) -> tuple[Array, Array]:
    """Return the position of each new class's first sample, and that of its addition (the length, if never added)."""
    classes, first_seen = np.unique(labels, return_index=True)
    detected = np.full(len(classes), len(labels))
    positions = np.flatnonzero(added)
    np.minimum.at(detected, classes.searchsorted(labels[positions]), positions)
    return first_seen[classes >= num_known], detected[classes >= num_known]


def compute_detection_delay(added: Array, labels: Array, num_known: int) -> Score:
    """ICDD: the area between the curves of classes introduced and classes detected, as a percentage."""
    first_seen, detected = compute_detection_times(added, labels, num_known)
    return _compute_mean(100 * (detected - first_seen) / max(len(labels), 1))


def _compute_mean(values: Array) -> Score:
    return float(values.sum() / len(values)) if len(values) else None


def _compute_percentage(part: float, total: float | np.integer) -> Score:
    return float(100 * part / total) if total else None


def _compute_max_fractions(groups: Array, counts: Array, totals: Array) -> Array:
    largest = np.zeros_like(totals)
    np.maximum.at(largest, groups, counts)
    return largest / totals


def _compute_mean_entropy(groups: Array, counts: Array, totals: Array) -> Score:
    bits = np.bincount(groups, entr(counts / totals[groups])) / np.log(2)
    return _compute_mean(bits[np.unique(groups)])


def _count_pairs(counts: Array) -> int:
    return int((counts * (counts - 1)).sum()) // 2
