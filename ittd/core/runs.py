"""Run directories: each run gets a new version, unless it continues an unfinished run with the same key."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ittd.core.settings import describe_differences
from ittd.core.storage import load_payload, remove_partial_files, save_payload
from ittd.core.types import InputError, State

MARKER, SNAPSHOT, LOCK = "unfinished.pt", "snapshot.ckpt", ".lock"


def lock_directory(directory: Path) -> FileLock:
    """Lock `directory` until the lock is released or the process ends for any reason."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is using {directory}. Wait for it to end.") from None
    remove_partial_files(directory)
    return lock


def list_versions(parent: Path) -> dict[int, Path]:
    """Return the `version_N` directories under `parent` by N, in ascending order."""
    by_version = {
        int(match[1]): path for path in parent.glob("version_*") if (match := re.fullmatch(r"version_(\d+)", path.name))
    }
    return dict(sorted(by_version.items()))


@dataclass
class Run:
    """One invocation of a command.

    Args:
        base: The directory that holds `checkpoints/` and `logs/`.
        command: `fit`, `test` or `predict`.
        method_name: Names the directories if `run_name` is None.
        run_name: The user's name for the run.
        identity: The settings and fingerprints that must be equal for an unfinished run to be continued.
    """

    base: Path
    command: str
    method_name: str
    run_name: str | None
    identity: State

    def __post_init__(self) -> None:
        name = self.run_name or self.method_name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"The run name {name!r} must be a relative directory name.")
        job_id = os.environ.get("SLURM_JOB_ID")
        # `predict` continues from its stream state instead.
        self.key = (
            None if self.command == "predict" else f"name {name}" if self.run_name else job_id and f"job {job_id}"
        )
        self._log_parent = self.base / "logs" / name / ("" if self.command == "test" else self.command)
        self._parent = self.base / "checkpoints" / name if self.command == "fit" else self._log_parent
        self._lock: FileLock | None = None
        self._version = self._find_unfinished_version() if self.key else None

    @property
    def directory(self) -> Path:
        """The directory of the run's main output and of its snapshot."""
        return self._parent / f"version_{self._version}"

    @property
    def log_directory(self) -> Path:
        return self._log_parent / f"version_{self._version}"

    @property
    def snapshot_path(self) -> Path:
        return self.directory / SNAPSHOT

    @property
    def can_resume(self) -> bool:
        return self._version is not None and self.snapshot_path.exists()

    def open_directories(self) -> None:
        """Create or reopen the directories. Only rank 0 does this."""
        while self._version is None:
            self._version = max([-1, *list_versions(self._parent), *list_versions(self._log_parent)]) + 1
            try:
                self.directory.mkdir(parents=True)
            except FileExistsError:  # another job has created this version
                self._version = None
        self.log_directory.mkdir(parents=True, exist_ok=True)
        if self.key:
            self._lock = lock_directory(self.directory)
            save_payload(self.directory / MARKER, "run marker", {"key": self.key, "identity": self.identity})

    def mark_finished(self) -> None:
        """Mark the run as complete, once its results are on disk."""
        if self.key:
            (self.directory / MARKER).unlink()
            self.snapshot_path.unlink(missing_ok=True)
        self.release_lock()

    def release_lock(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _find_unfinished_version(self) -> int | None:
        for version, directory in list_versions(self._parent).items():
            try:
                marker = load_payload(directory / MARKER, "run marker")
            except InputError:  # a finished run has no marker
                continue
            if marker["key"] != self.key:
                continue
            if not (difference := describe_differences(marker["identity"], self.identity)):
                return version
            if (directory / SNAPSHOT).exists():
                raise InputError(
                    f"The unfinished run in {directory} had other settings or data: {difference}. "
                    "Repeat its command to continue it, or choose another --run_name."
                )
        return None
