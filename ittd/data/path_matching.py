"""Matching of the file names in an annotation file to the paths under a root directory."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path

from ittd.core.types import InputError


def normalize_path(name: str) -> str:
    """Return `name` with forward slashes, composed accents and no `.` or `..` components."""
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def match_paths(names: Collection[str], annotation_path: Path, root: Path, paths: Collection[str]) -> dict[str, str]:
    """Map each of `paths`, which are relative to `root`, to the one of the normalized `names` that refers to it.

    Cameras reuse file names, so all `names` are resolved against the same base directory. The base that matches the
    most paths is chosen.

    Raises:
        InputError: If no name matches a path.
    """
    path_by_key, root_path = {normalize_path(path): path for path in paths}, normalize_path(os.path.realpath(root))

    def make_base_resolver(base: str) -> Callable[[str], str]:
        return lambda name: posixpath.normpath(posixpath.join(base, name)).removeprefix(f"{root_path}/")

    def make_suffix_resolver(partition: Callable[[str, str], tuple[str, str, str]]) -> Callable[[str], str]:
        """Keep what follows the root's name, for a file that was written on another machine or higher in the tree."""
        separator = f"/{posixpath.basename(root_path)}/"
        return lambda name: partition(f"/{name}", separator)[2]

    annotation_directory = normalize_path(os.path.realpath(annotation_path.parent))
    bases = (root_path, annotation_directory, f"{root_path}/train", f"{root_path}/test")
    best_match: dict[str, str] = {}
    for resolve in (*map(make_base_resolver, bases), *map(make_suffix_resolver, (str.partition, str.rpartition))):
        pairs = [(path_by_key[key], name) for name in names if (key := resolve(name)) in path_by_key]
        if len(best_match) < len(dict(pairs)) == len(pairs):
            best_match = dict(pairs)
        if len(best_match) == min(len(names), len(path_by_key)):
            break
    if names and paths and not best_match:
        raise InputError(
            f"it describes none of the files under {root}: "
            f"it has paths like {next(iter(names))!r}, where {next(iter(paths))!r} is expected"
        )
    return best_match
