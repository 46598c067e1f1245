"""The labeler's predictions for all items, cached in blocks.

Each block records the version that it was computed from. The table can therefore be read without the labeler, any
process can refresh a block, and every process can tell which blocks are stale.
"""

import json
from collections.abc import Iterable

import numpy as np
import safetensors.numpy

from ittd.project.classifier import ItemPredictions
from ittd.project.database import Database, suppress_read_only_error

BLOCK_SIZE = 1024
PREDICTION_DTYPE = np.dtype([("name", "<i4"), ("closest", "<i4"), ("score", "<f4")])
Version = tuple[int, int]  # the generation of the stream's state, and the revision of the log


class PredictionCache:
    """The cache in memory.

    Attributes:
        values: The prediction for each item id. `name` and `closest` index `names`, and 0 means none.
        versions: The version of each block that has been computed.
        change_count: Increases whenever `values` changes.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.values = np.zeros(0, PREDICTION_DTYPE)
        self.names, self._codes = [""], {"": 0}
        self.versions: dict[int, Version] = {}
        self.change_count = self._serial = 0

    def reload_state(self, item_end: int) -> None:
        """Read the blocks that any process has stored since the last call."""
        if (missing_count := -(-item_end // BLOCK_SIZE) * BLOCK_SIZE - len(self.values)) > 0:
            self.values = np.concatenate([self.values, np.zeros(missing_count, PREDICTION_DTYPE)])
            self.change_count += 1
        query = "SELECT block, serial, generation, revision, names, arrays FROM predictions WHERE serial > ?"
        for block, serial, generation, revision, names, arrays in self._database.execute(query, [self._serial]):
            self._serial = max(self._serial, serial)
            if (generation, revision) > self.versions.get(block, (-1, -1)):
                predictions = ItemPredictions(names=json.loads(names), **safetensors.numpy.load(arrays))
                self.set_block(block, (generation, revision), predictions)

    def set_items(self, predictions: ItemPredictions) -> None:
        """Update single items in memory. Their blocks remain stale."""
        for name in predictions.names:
            if self._codes.setdefault(name, len(self.names)) == len(self.names):
                self.names.append(name)
        codes, items = np.array([self._codes[name] for name in predictions.names], np.int32), predictions.items
        self.values["name"][items], self.values["closest"][items] = codes[predictions.name], codes[predictions.closest]
        self.values["score"][items] = predictions.score
        self.change_count += 1

    def set_block(self, block: int, version: Version, predictions: ItemPredictions) -> None:
        self.values[get_block_slice(block)] = 0
        self.set_items(predictions)
        self.versions[block] = version

    def store_blocks(self, blocks: Iterable[int]) -> None:
        """Store `blocks` for other processes, except where one of them has stored a later version."""
        query = """INSERT INTO predictions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
            SET (serial, generation, revision, names, arrays) = (?2, ?3, ?4, ?5, ?6)
            WHERE (generation, revision) < (?3, ?4)"""
        with suppress_read_only_error(), self._database.open_transaction():
            serial = self._database.increment_counter("prediction_serial")
            for block in blocks:
                self._database.execute(query, (block, serial, *self.versions[block], *self._serialize_block(block)))

    def _serialize_block(self, block: int) -> tuple[str, bytes]:
        rows = np.flatnonzero(self.values[get_block_slice(block)]["name"]).astype(np.int32) + block * BLOCK_SIZE
        values = self.values[rows]
        codes, indices = np.unique([values["name"], values["closest"]], return_inverse=True)
        name, closest = indices.astype(np.int32).reshape(2, -1)
        arrays = {"items": rows, "name": name, "closest": closest, "score": values["score"].copy()}
        return json.dumps([self.names[code] for code in codes]), safetensors.numpy.save(arrays)


def get_block_slice(block: int) -> slice:
    return slice(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE)
