"""Recursive listing of the images and clips under a directory, without opening them."""

import os
import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ittd.core.types import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".ppm", ".pgm", ".heic", ".heif", ".hif"),
)
CLIP_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".asf")
# Thumbnail, trash and snapshot directories of operating systems and of Synology and QNAP servers.
SYSTEM_NAMES = {
    *("__macosx", "network trash folder", "temporary items", "lost+found"),
    *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini"),
    *("@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"),
}
IGNORE_MARKER = ".ittdignore"
MAX_FILES = 10_000_000
_NUMBER = re.compile("([0-9]+)")


class File(NamedTuple):
    """The path, size and modification time of a listed file."""

    path: str  # relative to the root, with / as the separator
    size: int
    modified_ns: int


@dataclass
class Listing:
    """The images and clips under a directory, and a summary of the entries that were not listed."""

    files: list[File] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)  # the number of other files, by suffix
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by unreadable directory or link

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    def describe_skipped_entries(self) -> list[str]:
        """Return console lines about the entries that were not listed."""
        lines = [f"Skipped {path}: {reason}." for path, reason in self.skipped.items()]
        if self.others:
            counts = ", ".join(f"{count:,} {kind or 'without extension'}" for kind, count in self.others.most_common())
            lines.append(f"Passed over {self.others.total():,} file(s) of other kinds: {counts}.")
        return lines


def list_directory(root: Path, exclude: Collection[Path] = ()) -> Listing:
    """List `root` recursively in natural order, with the files of each directory before its subdirectories."""
    listing, excluded = Listing(), {os.path.realpath(directory) for directory in exclude}
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(root), "", ())]
    while pending:
        directory, prefix, ancestors = pending.pop()
        real_path = os.path.realpath(directory)
        if prefix and (real_path in excluded or os.path.lexists(Path(directory, IGNORE_MARKER))):
            continue
        if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
            listing.skipped[prefix[:-1]] = "it is a link back to a parent directory"
            continue
        try:
            entries = list_visible_entries(directory)
        except OSError as error:
            if not prefix:
                raise InputError(f"{root} cannot be read: {error.strerror}.") from error
            listing.skipped[prefix[:-1]] = f"the directory cannot be read ({error.strerror})"
            continue
        subdirectories = [entry for entry in entries if _record_entry(listing, entry, prefix)]
        pending += [
            (entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path)) for entry in reversed(subdirectories)
        ]
        if len(listing.files) > MAX_FILES:
            raise InputError(f"{root} holds more than the limit of {MAX_FILES:,} images.")
    return listing


def list_visible_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` in natural order, without hidden and system entries."""
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in SYSTEM_NAMES]
    return sorted(visible, key=lambda entry: make_natural_sort_key(entry.name))


def make_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `2` before `10`, and ignores letter case and Unicode normalization."""
    parts: list = _NUMBER.split(unicodedata.normalize("NFC", name).casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def is_clip(path: Path | str) -> bool:
    return str(path).lower().endswith(CLIP_SUFFIXES)


def _record_entry(listing: Listing, entry: os.DirEntry[str], prefix: str) -> bool:
    """Add `entry` to `listing`, unless it is a directory. Return whether it is a directory."""
    try:
        status = entry.stat()
    except OSError as error:
        listing.skipped[prefix + entry.name] = f"it cannot be reached ({error.strerror})"
        return False
    if stat.S_ISDIR(status.st_mode):
        return True
    if stat.S_ISREG(status.st_mode) and entry.name.lower().endswith(IMAGE_SUFFIXES + CLIP_SUFFIXES):
        listing.files.append(File(prefix + entry.name, status.st_size, status.st_mtime_ns))
    else:
        listing.others[Path(entry.name).suffix.lower()] += 1
    return False
