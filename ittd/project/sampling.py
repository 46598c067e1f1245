"""Representative samples of a table's rows."""

import numpy as np

from ittd.core.types import Array
from ittd.project.table import Table
from ittd.vectors import normalize

SAMPLE_SIZE, EXAMPLE_COUNT = 64, 16
TYPICAL_FRACTION = 2 / 3  # The rest of a cluster may be outliers, which must not become its examples.
HASH_MULTIPLIER = np.uint32(2654435761)


def sample_rows(table: Table, indices: Array, count: int = SAMPLE_SIZE) -> tuple[list[int], Array]:
    """Return up to `count` items of the rows `indices` and their unit features, the most typical first.

    Items are drawn by a hash of their ids, so the sample changes little as rows are added.
    """
    members = table.layout["item"][indices]
    if len(members) > count:
        members = members[np.argpartition(members.astype(np.uint32) * HASH_MULTIPLIER, count)[:count]]
    items, features = table.load_features(np.unique(members))
    if not items:
        return [], features
    features = normalize(features)
    order = np.argsort(-features @ features.mean(0), kind="stable")
    return [items[row] for row in order], features[order]


def select_typical(ranked_items: list[int], count: int = EXAMPLE_COUNT) -> list[int]:
    """Return evenly spaced examples from the typical part of `ranked_items`, which starts with the most typical."""
    core = ranked_items[: max(round(TYPICAL_FRACTION * len(ranked_items)), 1)]
    return core[:: max(len(core) // count, 1)][:count]


def draw_spot_checks(table: Table, count: int) -> Array:
    """Return the indices of random rows without a label, in an order that is fixed until new images arrive."""
    columns, items = table.columns, table.layout["item"]
    seed = [int(table.database.get_setting("token"), 16), table.summary.item_end]
    priorities = np.random.default_rng(seed).random(len(columns.name))
    priorities[columns.is_person | (columns.name == 0)] = priorities[list(table.log.state.skipped)] = np.inf
    candidates = np.unique(items[priorities[items] < np.inf])
    return table.find_indices(candidates[np.argsort(priorities[candidates])[:count]])


def record_cluster_examples(table: Table, examples: dict[int, list[int]]) -> None:
    """Record the images that a sheet shows for each cluster, in case it has dissolved when the sheet is returned."""
    with table.database.open_transaction():
        table.database.execute_with_ids("DELETE FROM cluster_examples WHERE cluster IN IDS", examples)
        rows = ((cluster, item) for cluster, items in examples.items() for item in items)
        table.database.execute_many("INSERT INTO cluster_examples VALUES (?, ?)", rows)
