"""The encoder's output for each item. The features of one encoder form a *space*."""

from collections.abc import Collection, Sequence

import numpy as np

from ittd.core.storage import narrow_losslessly
from ittd.core.types import Array
from ittd.project.database import Database


class FeatureStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def store_features(self, space: int, features: dict[int, Array], errors: dict[int, str] | None = None) -> None:
        """Store the features of some items, and the reasons why other items could not be read."""
        database = self.database
        vectors = ((item, narrow_losslessly(np.asarray(row, np.float32))) for item, row in features.items())
        with database.open_transaction():
            rows = ((space, item, vector.dtype.str, vector.tobytes()) for item, vector in vectors)
            database.execute_many("REPLACE INTO features VALUES (?, ?, ?, ?)", rows)
            database.execute_with_ids("UPDATE items SET error = NULL WHERE error IS NOT NULL AND id IN IDS", features)
            database.execute_many("UPDATE items SET error = ?2 WHERE id = ?1", (errors or {}).items())

    def load_features(self, space: int, items: Sequence[int] | Array) -> tuple[list[int], Array]:
        """Return those of `items` that have features, in the same order, and their features."""
        query = f"SELECT item, dtype, vector FROM features WHERE space = {space:d} AND item IN IDS"
        rows = self.database.execute_with_ids(query, items)
        vectors = {item: np.frombuffer(vector, dtype) for item, dtype, vector in rows}
        found = [item for item in map(int, items) if item in vectors]
        return found, np.array([vectors[item] for item in found]).astype(np.float32, copy=False)

    def find_unencoded(self, space: int, items: Array) -> Array:
        query = f"SELECT item FROM features WHERE space = {space:d} AND item IN IDS"
        return items[~np.isin(items, [item for (item,) in self.database.execute_with_ids(query, items)])]

    def list_encoded(self, space: int) -> Array:
        return np.array(self.database.fetch_column("SELECT item FROM features WHERE space = ?", space), np.int64)

    def get_dimension(self, space: int) -> int | None:
        first_item = self.database.fetch_value("SELECT min(item) FROM features WHERE space = ?", space)
        return first_item and self.load_features(space, [first_item])[1].shape[1]

    def delete_other_spaces(self, kept_spaces: Collection[int]) -> None:
        for space in set(self.database.fetch_column("SELECT id FROM spaces")) - set(kept_spaces):
            self.database.execute("DELETE FROM features WHERE space = ?", [space])
