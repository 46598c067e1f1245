"""The rules that keep rows when a project's root moves or a part of it is offline."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from ittd.core.storage import compute_file_digest
from ittd.core.types import InputError
from ittd.data.identity import compute_picture_digest
from ittd.project.database import Database
from ittd.project.legacy_digests import LEGACY_PREFIX

COMPARED_FILE_COUNT = 32


def validate_root(database: Database, root: Path) -> None:
    """Accept `root` if it is the project's root, a moved copy of it, or a directory above it.

    A moved root is recognised by a sample of the project's files, half of which must be at their relative paths.
    """
    if (stored_root := database.get_setting("root")) is None or (old_root := Path(stored_root)) == root:
        return
    if old_root.is_relative_to(root) and old_root.is_dir():
        return
    offline_prefixes = tuple(f"{path}/" for path in database.get_setting("offline", {}) if path)
    query = "SELECT path, digest FROM files JOIN contents ON contents.id = content WHERE is_present AND size >= 0"
    files = [(os.fsdecode(path), digest) for path, digest in database.execute(query)]
    files = [file for file in files if not file[0].startswith(offline_prefixes)] or files
    sample = files[:: len(files) // COMPARED_FILE_COUNT + 1]
    for directory in (root, root / old_root.name):
        if 2 * sum(_has_digest(directory / path, digest) for path, digest in sample) >= len(sample):
            return
    raise InputError(
        f"The project's images are under {old_root}, and {root} is not that directory in a new location. "
        f"To add its images, move or link it into {old_root}. To start another project, give another --state. "
        "To predict it without changing the project, use --frozen without --answers."
    )


def find_offline_directories(missing_paths: Iterable[str], listed_paths: Iterable[str]) -> dict[str, str]:
    """Map each missing file that is offline to the highest directory above it that has no listed file.

    An unmounted drive leaves an empty or missing directory. A file that is missing from a directory that still has
    other files was deleted. The root is the empty string.
    """
    directories = {path.rpartition("/")[0] for path in listed_paths}
    online = {*directories, *(ancestor for directory in directories for ancestor in _list_ancestors(directory))}
    return {
        path: offline[0]
        for path in missing_paths
        if (offline := [directory for directory in _list_ancestors(path) if directory not in online])
    }


def is_below(path: str, directories: Collection[str]) -> bool:
    return any(ancestor in directories for ancestor in (*_list_ancestors(path), path))


def _list_ancestors(path: str) -> list[str]:
    """Return the directories above the relative `path`, from the root down."""
    parts = PurePosixPath(path).parts
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def _has_digest(path: Path, digest: str) -> bool:
    try:
        is_legacy = digest.startswith(LEGACY_PREFIX)
        return digest == (LEGACY_PREFIX + compute_file_digest(path) if is_legacy else compute_picture_digest(path))
    except OSError:
        return False
