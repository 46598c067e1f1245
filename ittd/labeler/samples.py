"""The labeler's inputs and outputs."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array

NO_CLUSTER = -1
DISMISSED = -2  # in place of a cluster that a person has dismissed: the sample takes its best named class
UNMATCHED = -1  # in place of a class: the sample fits no named class
POOL_SIZE = 6000
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / golden ratio, which spreads consecutive ids evenly


class Samples(NamedTuple):
    """Samples of a stream, one row each.

    Attributes:
        ids: Distinct non-negative integers. An id always stands for the same features.
        features: The encoder's output.
        clusters: The stream method's candidate cluster, `NO_CLUSTER` or `DISMISSED`.
        bursts: The burst number, or -1.
    """

    ids: Array
    features: Array
    clusters: Array
    bursts: Array

    def select_rows(self, rows: Array | slice) -> "Samples":
        return Samples(*(column[rows] for column in self))


class Labels(NamedTuple):
    """The standing answers, one row for each sample, in any order.

    Attributes:
        classes: Class indices, from 0.
        is_direct: A person labelled this very sample. Other labels, such as those of a named cluster's members, are
            weak: a direct label nearby overrides them.
    """

    samples: Samples
    classes: Array
    is_direct: Array


class LabelPredictions(NamedTuple):
    """The labeler's columns of the table.

    Attributes:
        classes: A class index, or `UNMATCHED`.
        clusters: The candidate cluster of an unmatched sample that has one, else `NO_CLUSTER`.
        closest: The best named class, or -1 if there is no class.
        scores: The probability that the class is right; for an unmatched sample, that it is of no named class.
    """

    classes: Array
    clusters: Array
    closest: Array
    scores: Array


class Query(NamedTuple):
    """A sample to ask about. `gain` estimates how many samples of the pool its label corrects."""

    id: int
    reason: str
    gain: float


def select_pool(ids: Array, size: int = POOL_SIZE) -> Array:
    """Return at most `size` of the ids, sorted: an even sample, which changes little when ids are added."""
    ids = np.asarray(ids, np.int64)
    if len(ids) > size:
        ids = ids[np.argpartition(ids.astype(np.uint64) * HASH_MULTIPLIER, size)[:size]]
    return np.sort(ids)
