"""A categorical outcome for each new class of a stream: found, split, merged or missed."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ittd.core.types import Array
from ittd.metrics.functional import Contingency

CATEGORIES = ("found", "split", "merged", "missed")


class ClassOutcome(NamedTuple):
    """How the samples of one new class were predicted."""

    label: int
    category: str  # one of `CATEGORIES`
    size: int
    predictions: Array  # the predicted ids, most frequent first
    counts: Array  # the number of samples with each of those ids
    merged_with: int | None  # the label of the other class, if the category is `merged`


def compute_class_outcomes(predictions: Array, labels: Array, num_known: int) -> list[ClassOutcome]:
    """Return the outcome of each new class present, in the order of `CATEGORIES`.

    A class is missed if most of its samples are predicted as known classes. Otherwise its main cluster is the
    discovered class with most of its samples. The class is merged if another class has at least half as many samples
    in that cluster, and split if another cluster has at least half as many of its samples.
    """
    table = Contingency(predictions, labels, num_known)
    if not table.total:
        return []
    by_row = csr_array((table.cells.values, table.cells[:2]))
    by_column, outcomes = by_row.T.tocsr(), []
    for row in range(len(table.classes))[table.new_rows]:
        columns, counts = _sort_row_entries(by_row, row)
        is_cluster = columns >= table.new_columns.start
        category, merged_with, cluster_counts = "missed", None, counts[is_cluster]
        if 2 * cluster_counts.sum() >= counts.sum():
            member_rows, member_counts = _sort_row_entries(by_column, columns[is_cluster][0])
            other_rows = member_rows[(member_rows != row) & (2 * member_counts >= cluster_counts[0])]
            if len(other_rows):
                category, merged_with = "merged", int(table.classes[other_rows[0]])
            else:
                category = "split" if (2 * cluster_counts[1:] >= cluster_counts[0]).any() else "found"
        label, size = int(table.classes[row]), int(counts.sum())
        outcomes.append(ClassOutcome(label, category, size, table.clusters[columns], counts, merged_with))
    return sorted(outcomes, key=lambda outcome: CATEGORIES.index(outcome.category))


def _sort_row_entries(table: csr_array, row: int) -> tuple[Array, Array]:
    """Return the columns and the values of a row's entries, in descending order of value."""
    entries = slice(*table.indptr[row : row + 2])
    order = np.argsort(-table.data[entries], kind="stable")
    return table.indices[entries][order], table.data[entries][order]
