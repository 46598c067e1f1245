"""Protection of existing files from an export, and removal of the partial files of killed exports."""

import contextlib
import glob
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ittd.core.storage import MAX_PARTIAL_NAME_LENGTH
from ittd.core.types import InputError
from ittd.data.listing import CLIP_SUFFIXES, IMAGE_SUFFIXES
from ittd.project.backup import BACKUP_DIRECTORY
from ittd.project.database import FILE_NAME
from ittd.project.table import Table

LOCK_SUFFIX = ".ittd-export-lock"
EXPORT_SUFFIXES = (".csv", ".xlsx", ".json", ".xml", ".onnx", ".html")
PROTECTED_SUFFIXES = (".ckpt", ".pt", ".pth", ".safetensors", ".npz", ".db", *IMAGE_SUFFIXES, *CLIP_SUFFIXES)


@contextlib.contextmanager
def reserve_output(table: Table, path: Path) -> Iterator[None]:
    """Validate the output `path`, and hold a lock on it while the block writes it.

    A lock file that no process holds marks a killed export, whose partial files the next export to the same directory
    removes.
    """
    validate_output_path(table, path)
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout
        yield
        return
    path = path.resolve()
    directory = path if path.is_dir() else path.parent
    directory.mkdir(parents=True, exist_ok=True)
    for lock_path in directory.glob(f".*{LOCK_SUFFIX}"):
        with contextlib.suppress(Timeout, OSError), _hold_lock(lock_path):
            _remove_partial_files(lock_path)
    try:
        with _hold_lock(directory / f".{path.name}{LOCK_SUFFIX}"):
            yield
    except Timeout as error:
        raise InputError(f"Another export is writing {path}.") from error


def validate_output_path(table: Table, path: Path) -> None:
    """Raise an `InputError` if writing `path` could replace a project's own file, a checkpoint or an input."""
    target, project_directory = path.resolve(), table.database.directory.resolve()
    is_in_project = target.parent.is_relative_to(project_directory) or (target.parent / FILE_NAME).exists()
    is_in_backup = target.is_relative_to(project_directory / BACKUP_DIRECTORY)
    is_export = target.suffix.lower() in EXPORT_SUFFIXES or not (target.suffix or target.is_file())
    if is_in_backup or (is_in_project and not is_export):
        reason = "a file of a project"
    elif not target.is_file():
        return
    elif target.suffix.lower() in PROTECTED_SUFFIXES or path.suffix.lower() in PROTECTED_SUFFIXES:
        reason = "a checkpoint, an image or another input"
    elif any(other.exists() and target.samefile(other) for other in _list_input_paths(table)):
        reason = "an input of this project"
    else:
        return
    raise InputError(f"The export would replace {path}, which is {reason}. Choose another output path.")


def _list_input_paths(table: Table) -> list[Path]:
    boxes_setting = table.database.get_setting("boxes") or []
    return [table.database.path, *table.get_input_paths(), *map(Path, boxes_setting[:1])]


@contextlib.contextmanager
def _hold_lock(lock_path: Path) -> Iterator[None]:
    lock = FileLock(lock_path, timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            lock_path.unlink()


def _remove_partial_files(lock_path: Path) -> None:
    prefix = lock_path.name.removesuffix(LOCK_SUFFIX)[: 1 + MAX_PARTIAL_NAME_LENGTH]
    for partial_path in lock_path.parent.glob(f"{glob.escape(prefix)}.{'?' * 32}.partial"):
        if partial_path.is_dir():
            shutil.rmtree(partial_path)
        else:
            partial_path.unlink()
