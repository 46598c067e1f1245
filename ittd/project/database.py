"""A project's SQLite file. Any number of processes may use it, and each write is one short transaction."""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from ittd.core.console import format_command
from ittd.core.storage import atomic_path
from ittd.core.types import InputError
from ittd.project.schema import FORMAT_VERSION, SCHEMA

FILE_NAME = "project.db"
LOCK_TIMEOUT_SECONDS = 600
PAGE_SIZE = 16384


class DamagedDatabaseError(InputError):
    """The database is missing, truncated or older than the backup of its answers."""

    def __init__(self, directory: Path, problem: str) -> None:
        command = format_command("ittd", "restore", directory)
        super().__init__(f"{directory / FILE_NAME} {problem}. To recover the project's answers, run: {command}")


class Database:
    """A connection to an existing database, in any format.

    It uses SQLite's rollback journal, because write-ahead logging does not work on a cluster's shared file system.
    """

    def __init__(self, directory: Path, file_name: str = FILE_NAME) -> None:
        self.directory, self.path = directory.absolute(), directory.absolute() / file_name
        self._connection = sqlite3.connect(
            self.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self.execute = self._connection.execute
        for pragma in ("trusted_schema = OFF", f"page_size = {PAGE_SIZE}", "cache_size = -65536"):
            self.execute(f"PRAGMA {pragma}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def format_version(self) -> int:
        return self.fetch_value("PRAGMA user_version")

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @contextmanager
    def open_transaction(self, write: bool = True) -> Iterator[None]:
        """Run the block atomically, on one snapshot of the file. A nested transaction is part of the outer one."""
        if self.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        with self._connection:
            yield

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.open_transaction():
            self._connection.executemany(statement, rows)

    def execute_with_ids(self, query: str, ids: Iterable[int]) -> sqlite3.Cursor:
        """Run a query in which `IDS` stands for any number of integers."""
        return self.execute(query.replace("IDS", "(SELECT value FROM json_each(?))"), [json.dumps([*map(int, ids)])])

    def fetch_value(self, query: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.execute(query, parameters).fetchall()
        return rows[0][0] if rows else None

    def fetch_column(self, query: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.execute(query, parameters)]

    def get_or_create_id(self, table: str, column: str, value: Any) -> int:
        with self.open_transaction():
            row_id = self.fetch_value(f"SELECT id FROM {table} WHERE {column} = ?", value)
            return row_id or self.fetch_value(f"INSERT INTO {table} ({column}) VALUES (?) RETURNING id", value)

    def get_setting(self, key: str, default: Any = None) -> Any:
        value = self.fetch_value("SELECT value FROM settings WHERE key = ?", key)
        return default if value is None else json.loads(value)

    def set_setting(self, key: str, value: Any) -> None:
        self.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(value)))

    def set_cached_setting(self, key: str, value: Any) -> None:
        """Store a value that can be computed again, unless the project is read-only."""
        with suppress_read_only_error():
            self.set_setting(key, value)

    def increment_counter(self, key: str) -> int:
        """Increment a setting by which other processes detect a change, and return its new value."""
        with self.open_transaction():
            self.set_setting(key, value := self.get_setting(key, 0) + 1)
        return value

    def create_tables(self) -> None:
        with self.open_transaction():
            for statement in SCHEMA.split(";"):
                self.execute(statement)
            self.renew_token()
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def renew_token(self) -> None:
        """Draw the token that a sheet's item ids carry, so that another project's sheet is refused."""
        self.set_setting("token", secrets.token_hex(2))

    def write_copy(self, path: Path) -> None:
        with atomic_path(path) as partial_path, closing(sqlite3.connect(partial_path)) as copy:
            self._connection.backup(copy)


@contextmanager
def create_database(directory: Path) -> Iterator[Database]:
    """Yield a new database, which appears under its final name only if the block succeeds."""
    with atomic_path(directory / FILE_NAME) as path, Database(directory, path.name) as database:
        database.execute("PRAGMA journal_mode = MEMORY")
        database.create_tables()
        yield database


@contextmanager
def suppress_read_only_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise
