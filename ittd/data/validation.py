"""The validation protocol: a training part and a stream with pseudo-novel classes, from training samples alone."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array, InputError
from ittd.data.benchmarks import DAA_KNOWN_SHARE
from ittd.data.dataset import Split
from ittd.data.holdout import group_near_duplicates, select_held_out

STREAM_FRACTION = 0.5
SPLIT_SEED = 0  # independent of the run's seed, so that `fit` and every `test` agree on the split


class ValidationSplit(NamedTuple):
    """Disjoint rows of the training part. Labels from `num_known` up are the pseudo-novel classes."""

    num_known: int
    train_rows: Array
    stream_rows: Array


def split_for_validation(split: Split, rows: Array, num_known: int, num_classes: int) -> ValidationSplit:
    """Hold out the last known classes as novel classes, and half of every known class's samples as the stream.

    Args:
        split: The training part.
        rows: The rows that the test protocol lets `fit` read. No other row is used.
        num_known: The number of known classes in the test protocol.
        num_classes: The number of classes in the benchmark. `num_known / num_classes` of the known classes stay
            known, or `DAA_KNOWN_SHARE` of them if the class list has no novel class.
    """
    if num_known < 2:
        raise InputError(f"--data.split validation needs at least 2 known classes, but num_known={num_known}.")
    known_fraction = num_known / num_classes if num_classes > num_known else DAA_KNOWN_SHARE
    known_count = int(np.clip(round(known_fraction * num_known), 1, num_known - 1))
    labels = split.labels[rows]
    features = None if split.features is None else split.features[rows].astype(np.float32)
    groups = group_near_duplicates(features, labels, split.bursts and [split.bursts[row] for row in rows])
    is_streamed = select_held_out(labels, groups, STREAM_FRACTION, np.random.default_rng(SPLIT_SEED))
    if not is_streamed[labels >= known_count].any():
        raise InputError("--data.split validation needs at least 2 distinct training samples in a held-out class.")
    return ValidationSplit(known_count, rows[~is_streamed & (labels < known_count)], rows[is_streamed])
