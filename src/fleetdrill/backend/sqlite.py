"""SQLite as a store's database. It has one writer at a time, which keeps everything in order."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from fleetdrill.backend.database import (
    EVENTS,
    FLEET_TABLES,
    SCHEMA_VERSION,
    STREAM_TABLES,
    Row,
    refuse_newer,
    schema_steps,
)
from fleetdrill.backend.ledger import Batch, FleetSettings, RefusedBatch, StoreError
from fleetdrill.errors import BadInput

_APPLICATION_ID = int.from_bytes(b"FLDR")
_WRONG_FILE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB)
_NO_ROOM_FOR_LOG = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY_DIRECTORY)
# With one row to a statement, a third of the time goes on starting statements.
_ROWS_A_STATEMENT = 16


@cache
def _statement(verb: str, table: str, columns: int, rows: int) -> str:
    row = f"({', '.join('?' * columns)})"
    return f"{verb} INTO {table} VALUES {', '.join([row] * rows)}"


class Sqlite(sqlite3.Connection):
    product = "SQLite"
    errors: type[Exception] = sqlite3.Error
    version = SCHEMA_VERSION
    version_query = "PRAGMA user_version"
    schema_name = "main"
    stream_tables: tuple[str, ...] = STREAM_TABLES
    fleet_tables: tuple[str, ...] = FLEET_TABLES
    # Where it was opened, and which file was there.
    file: tuple[Path, os.stat_result] | None = None
    listed_integers = "(SELECT value FROM json_each(?))"

    def append(self, table: str, rows: Sequence[Row]) -> None:
        self._insert("INSERT", table, rows)

    def add_new(self, table: str, rows: Sequence[Row]) -> None:
        self._insert("INSERT OR IGNORE", table, rows)

    def _insert(self, verb: str, table: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.execute(_statement(verb, table, len(rows[0]), 1), rows[0])
            return
        columns, in_groups = len(rows[0]), len(rows) - len(rows) % _ROWS_A_STATEMENT
        if in_groups:
            values = chain.from_iterable(rows[:in_groups])
            groups = zip(*[values] * (columns * _ROWS_A_STATEMENT), strict=True)
            self.executemany(_statement(verb, table, columns, _ROWS_A_STATEMENT), groups)
        self.executemany(_statement(verb, table, columns, 1), rows[in_groups:])

    def begin_snapshot(self) -> None:
        self.execute("BEGIN")

    def begin_batch(self, fleet: str, batch: Batch) -> None:
        self.execute("BEGIN IMMEDIATE")

    def commit_batch(self, settings: FleetSettings, events: Sequence[Row]) -> None:
        if events:
            self.add_new(EVENTS, events)
        self.execute("COMMIT")
        if self.file:
            self.check_kept()

    def check_kept(self) -> None:
        # SQLite goes on writing to a file that has no name any more.
        with suppress(OSError):
            if not self.file or os.path.samestat(self.file[0].stat(), self.file[1]):
                return
        assert self.file
        raise StoreError(
            f"the store failed: {self.file[0]} has been deleted or replaced; restart the backend"
        )

    def abandon(self) -> None:
        with suppress(sqlite3.Error):
            self.rollback()

    def failure(self, error: Exception) -> StoreError:
        is_refusal = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
        return (RefusedBatch if is_refusal else StoreError)(f"the store failed: {error}")


def connect(path: Path | None, create: bool) -> Sqlite:
    """Open a store file, or with None a store in memory. A foreign file is refused untouched."""
    if path and not create and not path.is_file():
        raise BadInput(f"there is no store at {path}")
    try:
        try:
            return _open(path, "", create)
        except sqlite3.Error as error:
            # Where no log can be made beside the file, none exists, and nobody is writing.
            if (
                create
                or error.sqlite_errorcode not in _NO_ROOM_FOR_LOG
                or Path(f"{path}-wal").exists()
            ):
                raise
            return _open(path, "?immutable=1", create)
    except sqlite3.Error as error:
        kind = BadInput if error.sqlite_errorcode & 0xFF in _WRONG_FILE else StoreError
        raise kind(f"cannot open the store {path}: {error}") from None


def _open(path: Path | None, options: str, create: bool) -> Sqlite:
    uri = path.resolve().as_uri() + options if path else ":memory:"
    db = sqlite3.connect(uri, isolation_level=None, timeout=30, factory=Sqlite, uri=True)
    try:
        _prepare(db, path, create)
        db.file = (path.resolve(), path.stat()) if path else None
    except BaseException:
        db.close()
        raise
    return db


def _prepare(db: Sqlite, path: Path | None, create: bool) -> None:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not path:
        # In memory, a commit's cost grows with the number of pages that the database has.
        db.execute("PRAGMA page_size = 16384")
    if create and not tables:
        db.execute("PRAGMA journal_mode = WAL")
        version = 0
    elif application != _APPLICATION_ID:
        raise BadInput(f"{path} is not a fleetdrill store")
    refuse_newer(path, version)
    if not create:
        db.version = version
    elif version < SCHEMA_VERSION:
        words = {
            "serial_key": "INTEGER PRIMARY KEY",
            "blob": "BLOB",
            "clustered": "WITHOUT ROWID",
            "no_bytes": "x''",
        }
        db.executescript(
            f"BEGIN IMMEDIATE; {schema_steps('fleetdrill.backend', version, **words)}"
            f"PRAGMA user_version = {SCHEMA_VERSION};"
            f"PRAGMA application_id = {_APPLICATION_ID}; COMMIT"
        )
    db.execute("PRAGMA synchronous = FULL")
    if not path:
        # A write to memory cannot fail halfway, and the journal is a third of its cost.
        db.execute("PRAGMA journal_mode = OFF")
