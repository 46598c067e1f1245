"""Export of the images to one directory per class, from which `fit` can train."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath

from ittd.core.names import normalize_class_name
from ittd.core.storage import MAX_PARTIAL_NAME_LENGTH
from ittd.core.types import InputError
from ittd.data.directory_names import encode_directory_name
from ittd.data.listing import IGNORE_MARKER, is_clip
from ittd.project.columns import is_class_name
from ittd.project.exports.files import FileTable, make_offline_error
from ittd.project.exports.outputs import LOCK_SUFFIX
from ittd.project.table import Row, Table

MAX_CROP_SIZE = 2048
MAX_NAME_BYTES = 240  # Most file systems allow 255.


def write_folders(table: Table, path: Path, links: bool = False, include_private: bool = False) -> str:
    """Write each named image once. Marker files exclude `path` from `predict`, and unnamed clusters from `fit`."""
    files, notes, written_count, private_count = FileTable(table), [], 0, 0
    with _create_atomic_directory(path) as output_directory:
        (output_directory / IGNORE_MARKER).touch()
        used_keys = {normalize_class_name(IGNORE_MARKER)}
        for name, indices in table.get_members(include_duplicates=False).items():
            if table.log.state.get_attributes(name).is_ignored:
                continue
            rows = [row for row in table.get_rows(indices) if include_private or not _is_private(files, row)]
            private_count += len(indices) - len(rows)
            if not rows:
                continue
            directory_name = encode_directory_name(name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
            class_directory = output_directory / _reserve_file_name(directory_name, "", used_keys)
            class_directory.mkdir()
            if not is_class_name(name):
                (class_directory / IGNORE_MARKER).touch()
            if class_directory.name != name:
                notes.append(f"{name!r} is in {class_directory.name!r}.")
            written_count += _write_images(table, class_directory, rows, links)
    if private_count:
        notes.append(f"{private_count:,} image(s) of private classes are left out; --include_private adds them.")
    if other_count := len(table.layout) - written_count - private_count:
        notes.append(f"{other_count:,} row(s) are ignored, unreadable or duplicates.")
    return " ".join([f"Wrote {written_count:,} images to {path}.", *notes])


def _is_private(files: FileTable, row: Row) -> bool:
    """A predicted row is also private if its closest class is, or if the detector's category for its box is."""
    names = [row.name]
    if row.source == "model":
        detection = files.find_detection(row)
        names += [row.closest, *([detection.category] if detection else [])]
    return any(files.table.log.state.get_attributes(name).is_private for name in names)


@contextmanager
def _create_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory whose content appears at `path` if the block succeeds.

    An existing directory is filled and not replaced. It may be a mount point or have its own permissions, and Windows
    cannot rename onto it.
    """
    target = path.resolve()
    exists = target.exists()
    if exists and (not target.is_dir() or any(not entry.name.endswith(LOCK_SUFFIX) for entry in target.iterdir())):
        raise InputError(f"{path} exists and is not empty. Choose a new directory.")
    partial_name = f".{target.name[:MAX_PARTIAL_NAME_LENGTH]}.{uuid.uuid4().hex}.partial"
    partial_directory = (target if exists else target.parent) / partial_name
    partial_directory.mkdir(parents=True)
    try:
        yield partial_directory
        if exists:
            for entry in sorted(partial_directory.iterdir()):
                entry.rename(target / entry.name)
        else:
            partial_directory.rename(target)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)


def _write_images(table: Table, directory: Path, rows: list[Row], links: bool) -> int:
    """Write the images of `rows`, and return their number. A box, a page or a frame becomes a JPEG file."""
    root, used_keys = table.catalogue.root, set[str]()
    locations = table.catalogue.locate_items(row.id for row in rows)
    for row in rows:
        location, relative_path = locations[row.id], PurePosixPath(row.path)
        if location.file.size < 0:
            raise InputError(f"Nothing was written, because {row.path} is a row of features or could not be opened.")
        if (source_path := location.find_original(root)) is None:
            raise make_offline_error(root / row.path)
        if row.box is not None or row.frame is not None or is_clip(source_path):
            if image := location.read_image(root, MAX_CROP_SIZE):
                image.save(
                    directory / _reserve_file_name(relative_path.stem, ".jpg", used_keys), quality=95, comment=b""
                )
            continue
        output_path = directory / _reserve_file_name(relative_path.stem, relative_path.suffix, used_keys)
        if links:
            output_path.symlink_to(source_path)
        else:
            shutil.copy2(source_path, output_path)
    return len(used_keys)


def _reserve_file_name(stem: str, suffix: str, used_keys: set[str]) -> str:
    """Return a name that is not in `used_keys`, and add it. Many file systems ignore case and normalization."""
    name, numbers = stem + suffix, count(len(used_keys))
    while normalize_class_name(name) in used_keys:
        name = f"{stem} ({next(numbers)}){suffix}"
    used_keys.add(normalize_class_name(name))
    return name
