"""The feature cache: append-only shards that any number of jobs can share."""

import os
import time
import uuid
from functools import lru_cache
from pathlib import Path

import numpy as np

from ittd.core.storage import atomic_write
from ittd.core.types import Array

FLUSH_BYTES = 16 << 20
FLUSH_SECONDS = 20


def get_cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ittd"
    return Path(os.environ.get("ITTD_CACHE_DIR") or default)


class FeatureCache:
    """Arrays of one shape by 32-character key. No shard is ever rewritten, so nothing needs a lock.

    Args:
        namespace: A fingerprint of all that the values depend on, apart from their keys.
    """

    def __init__(self, namespace: str) -> None:
        self.directory = get_cache_root() / namespace
        self.locations: dict[bytes, tuple[Path, int]] = {}
        self.pending: dict[bytes, Array] = {}
        self.last_flush = time.monotonic()
        for shard in sorted(self.directory.glob("*.npy")):
            try:
                self._index_shard(shard, _open_shard(shard)["key"].tolist())
            except (ValueError, EOFError):  # a corrupt shard: its features are recomputed
                shard.unlink(missing_ok=True)

    def __contains__(self, key: str) -> bool:
        return key.encode() in self.pending or key.encode() in self.locations

    def __getitem__(self, key: str) -> Array:
        if key.encode() in self.pending:
            return self.pending[key.encode()]
        shard, row = self.locations[key.encode()]
        return np.array(_open_shard(shard)["value"][row])

    def __setitem__(self, key: str, value: Array) -> None:
        self.pending[key.encode()] = value
        if len(self.pending) * value.nbytes > FLUSH_BYTES or time.monotonic() - self.last_flush > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self.last_flush = time.monotonic()
        if not self.pending:
            return
        example = next(iter(self.pending.values()))
        rows = np.array(list(self.pending.items()), [("key", "S32"), ("value", example.dtype, example.shape)])
        shard = self.directory / f"{uuid.uuid4().hex}.npy"
        with atomic_write(shard) as file:
            np.save(file, rows)
        self._index_shard(shard, list(self.pending))
        self.pending = {}

    def _index_shard(self, shard: Path, keys: list[bytes]) -> None:
        self.locations.update((key, (shard, row)) for row, key in enumerate(keys))


@lru_cache(maxsize=4)
def _open_shard(shard: Path) -> Array:
    return np.asarray(np.load(shard, mmap_mode="r"))
