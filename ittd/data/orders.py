"""The selection and the order of a stream's samples."""

from typing import Literal

import numpy as np

from ittd.core.types import Array, InputError

Order = Literal["shuffled", "given", "staggered", "bursty", "sorted"]
Shape = Literal["natural", "long-tail", "rare"]
TAIL_RATIO, RARE_FRACTION, MIN_CLASS_SIZE = 20, 0.2, 3


def is_labelled(labels: Array, num_known: int, fraction: float) -> Array:
    """Return a mask of the training rows that on-the-fly category discovery labels: `fraction` of the known-class rows.

    The draw is that of the protocol's authors, whatever the run's seed, so `fit` and `test` agree on it.
    """
    if not (labels >= num_known).any():
        raise InputError("--data.labelled_share streams training samples, but none of them is of a new class.")
    known = np.flatnonzero(labels < num_known)
    selected = np.random.RandomState(0).choice(known, int(fraction * len(known)), replace=False)
    return np.isin(np.arange(len(labels)), selected)


def subsample_classes(labels: Array, num_known: int, shape: Shape, seed: int) -> Array:
    """Return the rows that subsample the classes to `shape`, in random order unless `shape` is `natural`."""
    if shape == "natural":
        return np.arange(len(labels))
    rng, classes = np.random.default_rng(seed), np.arange(labels.max() + 1)
    tail = TAIL_RATIO ** -(rng.permutation(classes) / max(classes[-1], 1))
    fractions = tail if shape == "long-tail" else np.where(classes < num_known, 1, RARE_FRACTION)
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    kept = [
        rng.permutation(rows)[: max(round(fraction * len(rows)), MIN_CLASS_SIZE)]
        for rows, fraction in zip(members, fractions, strict=True)
    ]
    return rng.permutation(np.concatenate(kept))


def compute_stream_order(
    labels: Array, num_known: int, order: Order, seed: int, span: float = 0.8, burst_length: float = 10
) -> Array:
    """Return the input rows in stream order.

    Args:
        labels: The class of each row.
        num_known: Classes from this one up are new.
        order: `staggered` lets new classes arrive one after another; `bursty` makes runs of one class;
            `sorted` gives one whole class after another, the known ones first.
        seed: Fixes the order.
        span: The fraction of a staggered stream over which new classes arrive.
        burst_length: The mean length of a run in a bursty stream.
    """
    if not 0 <= span <= 1 or burst_length < 1:
        raise InputError(
            f"Expected 0 ≤ span ≤ 1 and burst_length ≥ 1, but span={span} and burst_length={burst_length}."
        )
    rng = np.random.default_rng(seed)
    if order == "given":
        return np.arange(len(labels))
    if order == "shuffled":
        return rng.permutation(len(labels))
    if order == "staggered":
        new_classes = rng.permutation(np.unique(labels[labels >= num_known]))
        starts = np.zeros(labels.max() + 1)
        starts[new_classes] = span * np.arange(len(new_classes)) / max(len(new_classes), 1)
        return np.argsort(rng.uniform(starts[labels], 1), kind="stable")
    by_class = np.lexsort((rng.random(len(labels)), labels))
    if order == "sorted":
        return by_class
    starts_burst = (rng.random(len(labels)) < 1 / burst_length) | (np.diff(labels[by_class], prepend=-1) != 0)
    burst_times = rng.random(starts_burst.sum())
    return by_class[np.argsort(burst_times[starts_burst.cumsum() - 1], kind="stable")]
