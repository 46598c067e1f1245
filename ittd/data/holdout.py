"""Selecting held-out training samples that have no near-duplicate among the remaining samples."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ittd.core.types import Array
from ittd.vectors import normalize

NEAR_DUPLICATE_RATIO = 0.1  # relative to the median cosine distance within a class
MIN_DUPLICATE_FRACTION = 0.03  # fewer near-duplicates cannot bias an accuracy, so they are not grouped
BLOCK_SIZE = 2048  # consecutive samples of one class that are compared with each other


def group_near_duplicates(features: Array | None, labels: Array, bursts: Sequence[int | None] | None) -> Array:
    """Return a group id per sample. Frames of one burst share an id, and so do near-duplicates in `features`."""
    first_rows: dict[tuple[int, int], int] = {}
    burst_pairs = [
        (row, first_rows.setdefault((burst, labels[row]), row))
        for row, burst in enumerate(bursts or ())
        if burst is not None
    ]
    pairs = [] if features is None else _find_near_duplicates(features, labels)
    first, second = np.concatenate([*pairs, np.array(burst_pairs, np.int64).reshape(-1, 2)]).T
    return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (len(labels),) * 2))[1]


def select_held_out(labels: Array, groups: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return a mask of about `fraction` of each class. Groups stay whole, and no class is held out entirely."""
    held_out, sizes, selected = np.zeros(len(labels), bool), np.bincount(groups), set()
    for members in _group_rows_by_class(labels):
        target_count = min(max(round(fraction * len(members)), fraction > 0), len(members) - 1)
        count, max_count = 0, max(target_count, len(members) // 2)
        for group in dict.fromkeys(groups[rng.permutation(members)].tolist()):
            if count < target_count and count + sizes[group] <= max_count:
                selected.add(group)
                count += sizes[group]
    held_out[np.isin(groups, list(selected))] = True
    return held_out


def _find_near_duplicates(features: Array, labels: Array) -> list[Array]:
    """Return blocks of index pairs."""
    blocks = [
        rows
        for members in _group_rows_by_class(labels)
        for rows in np.split(members, range(BLOCK_SIZE, len(members), BLOCK_SIZE))
    ]
    blocks = [rows for rows in blocks if len(rows) > 1]
    if not blocks:
        return []
    subsamples = [rows[:: len(rows) // 256 + 1] for rows in blocks]
    medians = [np.median(distances[np.isfinite(distances)]) for distances in _compute_distances(features, subsamples)]
    threshold = NEAR_DUPLICATE_RATIO * np.median(medians)
    pairs = [
        rows[np.argwhere(distances <= threshold)]
        for rows, distances in zip(blocks, _compute_distances(features, blocks), strict=True)
    ]
    return pairs if len(np.unique(np.concatenate(pairs))) >= MIN_DUPLICATE_FRACTION * len(labels) else []


def _group_rows_by_class(labels: Array) -> list[Array]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def _compute_distances(features: Array, blocks: list[Array]) -> Iterator[Array]:
    """Yield the cosine distances within each block as an upper triangle; the other entries are infinite."""
    for rows in blocks:
        unit = normalize(features[rows])
        yield np.where(np.tri(len(rows), dtype=bool), np.inf, 1 - unit @ unit.T)
