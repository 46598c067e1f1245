"""The location of an item in the file system, and the stored form of its region."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ittd.core.types import InputError
from ittd.data.identity import compute_picture_digest
from ittd.data.images import load_thumbnail
from ittd.data.items import Item
from ittd.data.listing import File

NO_FILE = -1  # the size of a row of precomputed features, or of a file of which only a record is left
WHOLE_REGION = "[null, null]"


class ItemLocation(NamedTuple):
    """The file that holds an item, or that held it last.

    Attributes:
        error: Why the item could not be read.
        size: The width and height of the upright frame, if known.
        digest: The picture digest of the file.
    """

    item: Item
    file: File
    is_present: bool
    error: str | None
    size: tuple[int, int] | None
    digest: str

    def find_original(self, root: Path) -> Path | None:
        """Return the file, or None if it is missing or now holds another picture."""
        path = root / self.file.path
        if not (self.is_present and self.file.size != NO_FILE and (signature := read_file_signature(path))):
            return None
        try:
            is_unchanged = signature == [self.file.size, self.file.modified_ns]
            return path if is_unchanged or compute_picture_digest(path) == self.digest else None
        except OSError:
            return None

    def read_image(self, root: Path, size: int, whole: bool = False) -> Image.Image | None:
        """Decode the item's box, or with `whole` its frame, to at most `size` pixels a side."""
        try:
            path = self.find_original(root)
            return (
                None if path is None else load_thumbnail(path, size, self.item.frame, None if whole else self.item.box)
            )
        except InputError:
            return None


def read_file_signature(path: Path) -> list[int]:
    """Return the size and modification time of `path`, or an empty list if it cannot be reached."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns]


def format_region(item: Item) -> str:
    return json.dumps([item.frame, item.box, *(["empty"] if item.is_empty else [])])


def parse_region(region: str) -> tuple[float | None, Any]:
    """Return the frame (a second or a page number) and the box."""
    frame, box = (None, None) if region == WHOLE_REGION else json.loads(region)[:2]
    return frame, box and tuple(box)


def get_parent_directory(path: str) -> str:
    return path.rpartition("/")[0]
