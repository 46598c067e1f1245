"""Opening a project's database: detecting damage, and migrating an earlier format."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ittd.core.types import InputError
from ittd.project.backup import BACKUP_DIRECTORY, get_answer_path
from ittd.project.database import FILE_NAME, DamagedDatabaseError, Database
from ittd.project.schema import FORMAT_VERSION
from ittd.project.states import StateStore, list_state_files

MIGRATION_LOCK_NAME = ".migration.lock"
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def has_project(directory: Path) -> bool:
    """Return whether `directory` holds a project of any format, even a damaged one."""
    return _has_database_or_backup(directory) or bool(list_state_files(directory))


def open_database(directory: Path) -> Database:
    """Open the project in `directory`, after migrating it if it has an earlier format."""
    if not has_project(directory):
        raise InputError(f"{directory} holds no project. A project is the --state directory of `ittd predict`.")
    if _read_format_version(directory) < FORMAT_VERSION:
        _migrate_project(directory)
    database = open_intact_database(directory)
    try:
        with database.open_transaction(write=False):
            answer_count = database.fetch_value("SELECT coalesce(max(id), 0) FROM answers")
            if get_answer_path(directory, answer_count + 1).exists():
                raise DamagedDatabaseError(directory, "is an outdated copy, which lacks the latest answers")
    except BaseException:
        database.close()
        raise
    return database


def open_intact_database(directory: Path) -> Database:
    """Open the database in any supported format, or raise `DamagedDatabaseError`."""
    path = directory / FILE_NAME
    if not path.is_file() or not path.stat().st_size:
        raise DamagedDatabaseError(directory, "is empty" if path.is_file() else "is missing")
    try:
        database = Database(directory)
        with database.open_transaction(write=False):
            database.fetch_value("SELECT count(*) FROM sqlite_schema")
            is_truncated = path.stat().st_size % database.fetch_value("PRAGMA page_size") != 0
            version = database.format_version
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in DAMAGE_CODES:
            raise DamagedDatabaseError(directory, f"is damaged ({error})") from error
        raise InputError(f"{path} cannot be opened: {error}.") from error
    if is_truncated or not 0 < version <= FORMAT_VERSION:
        database.close()
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade ittd.")
        raise DamagedDatabaseError(directory, "is truncated")
    return database


def find_current_state(directory: Path) -> Path | None:
    """Return the file of the project's current state, or None if there is no project or it has no state yet."""
    if not has_project(directory):
        return None
    with open_database(directory) as database:
        states = StateStore(database)
        if (number := states.current_number) is None or not states.get_path(number).exists():
            return next(reversed(list_state_files(directory).values()), None)  # as after `ittd restore`
        return states.get_path(number)


@contextmanager
def open_unchanged(directory: Path) -> Iterator[Path]:
    """Yield `directory`, or a temporary copy of it if opening the project would migrate it."""
    if not has_project(directory) or _read_format_version(directory) == FORMAT_VERSION:
        yield directory
        return
    with tempfile.TemporaryDirectory() as copy:
        for path in list_state_files(directory).values():
            shutil.copy2(path, copy)
        if _has_database_or_backup(directory):
            with Database(directory) as database:
                database.write_copy(Path(copy, FILE_NAME))
        yield Path(copy)


def _read_format_version(directory: Path) -> int:
    if not _has_database_or_backup(directory):
        return 1
    with open_intact_database(directory) as database:
        return database.format_version


def _migrate_project(directory: Path) -> None:
    """Migrate the project, or wait for the process that is doing so."""
    with FileLock(directory / MIGRATION_LOCK_NAME):
        if (version := _read_format_version(directory)) == 1:
            from ittd.project.migrations.from_format_1 import migrate_format_1

            migrate_format_1(directory)
        elif version == 2:
            from ittd.project.migrations.from_format_2 import migrate_format_2

            with Database(directory) as database:
                migrate_format_2(database)


def _has_database_or_backup(directory: Path) -> bool:
    backup = directory / BACKUP_DIRECTORY
    return any(path.exists() for path in (directory / FILE_NAME, backup / FILE_NAME, backup / "answers"))
