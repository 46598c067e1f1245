"""Files that are written atomically, carry a format version, and never run code when they are read."""

import errno
import glob
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from ittd.core.migrations import migrate_payload
from ittd.core.types import InputError, State

FORMAT_VERSION = 2
MAX_PARTIAL_NAME_LENGTH = 50  # characters, so that a partial file's name stays below 255 bytes
ARRAY_TAG, SCALAR_TAG, SET_TAG = "__array__", "__scalar__", "__set__"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    A symbolic link is written through, an existing file keeps its mode, and an error names `path`.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f"{_get_partial_prefix(target)}{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600 if target.exists() else 0o666)
        yield partial
        with suppress(OSError):  # The target may be new, or on a file system without modes.
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        is_own_error = error.filename in (None, str(partial), partial) and error.errno is not None
        raise (OSError(error.errno, error.strerror, str(path)) if is_own_error else error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_write(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a file that replaces `path` once it is complete and on disk, and delete what killed writers left of it."""
    if path.is_char_device() or path.is_fifo():
        with path.open(mode, **options) as file:
            yield file
        return
    with ExitStack() as locks, atomic_path(path) as partial:
        _remove_abandoned_files(Path(os.path.realpath(path)))
        if sys.platform != "win32":  # Windows protects an open file from deletion by itself.
            _try_lock(locks.enter_context(partial.open("r+b")))
        with partial.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


def _get_partial_prefix(target: Path) -> str:
    return f".{target.name[:MAX_PARTIAL_NAME_LENGTH]}."


def _remove_abandoned_files(target: Path) -> None:
    """Delete the partial files of `target` that no process has locked. An empty one may be about to be locked."""
    for partial in target.parent.glob(f"{glob.escape(_get_partial_prefix(target))}*.partial"):
        with suppress(OSError):
            with partial.open("r+b") as file:
                is_abandoned = partial.stat().st_size > 0 and _try_lock(file)
            if is_abandoned:
                partial.unlink()


def _try_lock(file: IO[bytes]) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def write_text(path: Path, text: str) -> None:
    with atomic_write(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def read_text(path: Path) -> str:
    """Read a user's UTF-8 text file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8').") from error


def remove_partial_files(directory: Path) -> None:
    """Delete the partial files of killed writers from a directory that this process has locked."""
    for partial in directory.glob(".*.partial"):
        partial.unlink()


def encode_payload(kind: str, content: State) -> State:
    """Return a versioned entry for a file. `content` is plain data, as `Stateful` defines it."""
    return {"ittd": {"kind": kind, "format": FORMAT_VERSION, "content": _pack_value(content)}}


def save_payload(path: Path, kind: str, content: State) -> None:
    save_torch_file(path, encode_payload(kind, content))


def save_torch_file(path: Path, stored: State) -> None:
    import torch  # imported here, because commands that only write text must start quickly

    with atomic_write(path) as file:
        try:
            torch.save(stored, file)
        except RuntimeError as error:  # how torch's zip writer reports a full disk
            raise OSError(errno.ENOSPC, "Could not write the file; the disk may be full") from error


def load_payload(path: Path, *kinds: str) -> State:
    """Read a file of one of these kinds, in the current format whatever format it was saved in."""
    import torch

    if not path.is_file():
        raise InputError(f"The {kinds[0]} {path} does not exist or is not a file.")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(f"{path} is damaged or is not an ittd {kinds[0]}.") from error
    return decode_payload(stored, str(path), *kinds)


def decode_payload(stored: State, source: str, *kinds: str) -> State:
    """Return the content of a stored entry in the current format. `source` names the file in errors."""
    try:
        entry = stored["ittd"]
        kind, version, content = entry["kind"], entry["format"], _unpack_value(entry["content"])
    except Exception as error:
        raise InputError(f"{source} is damaged or is not an ittd {kinds[0]}.") from error
    if kind not in kinds:
        raise InputError(f"{source} is a {kind}, not a {kinds[0]}.")
    if version > FORMAT_VERSION:
        raise InputError(f"{source} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade ittd.")
    for older in range(version, FORMAT_VERSION):
        migrate_payload(kind, content, older + 1)
    return content


def compute_digest(*parts: Any) -> str:
    """Return a 32-digit hash of bytes, arrays and printable values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(part if isinstance(part, bytes) else ascii(part).encode())
    return hasher.hexdigest()[:32]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def narrow_losslessly(values: np.ndarray) -> np.ndarray:
    """Return `values` as float16 if that changes none of them, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        narrowed = values.astype(np.float16)
    return narrowed if np.array_equal(narrowed, values) else values


def _pack_value(value: Any) -> Any:
    """Replace the types that `torch.load(weights_only=True)` refuses by tagged dictionaries."""
    import torch

    if isinstance(value, np.ndarray):
        return {ARRAY_TAG: torch.from_numpy(value.copy(order="K"))}
    if isinstance(value, np.generic):
        return {SCALAR_TAG: (value.dtype.str, value.item())}
    if isinstance(value, set):
        return {SET_TAG: sorted(_convert_scalar(item) for item in value)}
    if isinstance(value, dict):
        return {_convert_scalar(key): _pack_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_pack_value(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or isinstance(value, int | float | str | torch.Tensor):
        return value
    raise TypeError(f"{type(value).__name__} is not plain data, so it cannot be part of a saved state.")


def _convert_scalar(key: Any) -> Any:
    return key.item() if isinstance(key, np.generic) else key


def _unpack_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unpack_value(item) for item in value)
    if not isinstance(value, dict):
        return value
    if ARRAY_TAG in value:
        return value[ARRAY_TAG].numpy()
    if SCALAR_TAG in value:
        return np.dtype(value[SCALAR_TAG][0]).type(value[SCALAR_TAG][1])
    if SET_TAG in value:
        return set(value[SET_TAG])
    return {key: _unpack_value(item) for key, item in value.items()}
