"""The identities that earlier formats gave to images, and their replacement by picture digests.

Format 2 identified a file by the digest of all its bytes, and format 1 by a key from its absolute path, size and
modification time. A content keeps such a digest, marked by a prefix, until a scan finds its file.
"""

from pathlib import Path

import numpy as np

from ittd.core.storage import compute_digest, compute_file_digest
from ittd.data.listing import File
from ittd.project.database import Database
from ittd.project.locations import read_file_signature

LEGACY_PREFIX = "legacy:"
LEGACY_CONDITION = "digest >= 'legacy:' AND digest < 'legacy;'"  # a range, so that SQLite uses the index


class LegacyMatcher:
    """Computes the legacy digests that a file may have in one project."""

    def __init__(self, database: Database) -> None:
        query = f"SELECT size FROM contents JOIN files ON content = contents.id WHERE {LEGACY_CONDITION}"
        self._sizes = set(database.fetch_column(query))
        self._format_1 = database.get_setting("format_1") if self._sizes else None

    def compute_file_digests(self, root: Path, file: File) -> list[str]:
        digests = [LEGACY_PREFIX + compute_file_digest(root / file.path)] if file.size in self._sizes else []
        if self._format_1:
            if file.modified_ns <= self._format_1["saved_at"] * 1e9:
                digests.append(format_path_digest(file.path))
            for directory in (root, *self._format_1["roots"]):
                digests.append(format_key_digest(_compute_key(Path(directory, file.path), *file[1:])))
        return digests

    def compute_row_digests(self, path: Path, row_count: int) -> list[str]:
        """Return the format-1 digest of each row of the embeddings file `path`, or nothing if none is needed."""
        if not self._format_1 or not (signature := read_file_signature(path)):
            return []
        return [format_key_digest(key) for key in (_compute_key(path, *signature) ^ np.arange(row_count)).tolist()]


def format_key_digest(key: int) -> str:
    return f"{LEGACY_PREFIX}key:{key}"


def format_path_digest(relative_path: str) -> str:
    """Return the digest of the file that was at `relative_path` when a format-1 state was saved."""
    return f"{LEGACY_PREFIX}path:{compute_digest(relative_path)}"


def _compute_key(path: Path, size: int, modified_ns: int) -> int:
    return int(compute_digest(str(path), size, modified_ns)[:16], 16) >> 1
