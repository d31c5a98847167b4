"""The little that a store needs from a database. Its SQL is shared, with `?` for parameters."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from string import Template
from typing import Any, Protocol

from fleetdrill.backend.ledger import Batch, FleetSettings, StoreError
from fleetdrill.errors import BadInput

SCHEMA_VERSION = 2

Row = Sequence[Any]


class Cursor(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def close(self) -> None: ...


class Database(Protocol):
    product: str
    errors: type[Exception]
    # Below SCHEMA_VERSION if an older store was opened for reading.
    version: int
    version_query: str
    schema_name: str
    # The tables that have a `stream` column, and those that have a `fleet` column.
    stream_tables: tuple[str, ...]
    fleet_tables: tuple[str, ...]
    # A subquery that gives the integers of one parameter, a JSON list.
    listed_integers: str

    def execute(self, sql: str, parameters: Row = ..., /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Row], /) -> object: ...

    def append(self, table: str, rows: Sequence[Row]) -> None:
        """Insert rows, and fail if a key is taken. `table` may list columns."""

    def add_new(self, table: str, rows: Sequence[Row]) -> None:
        """Insert the rows whose keys are free."""

    def begin_snapshot(self) -> None:
        """Start a transaction whose reads all see one moment."""

    def begin_batch(self, fleet: str, batch: Batch) -> None:
        """Start a transaction in which nobody else writes the ledgers of the batch's devices."""

    def commit_batch(self, settings: FleetSettings, events: Sequence[Row]) -> None:
        """Add the events, with ids above any that a reader can have seen, and commit."""

    def check_kept(self) -> None:
        """Raise StoreError if what was committed can no longer be found under the store's URL."""

    def abandon(self) -> None:
        """Roll back whatever is open. Never fails."""

    def failure(self, error: Exception) -> StoreError: ...

    def close(self) -> None: ...


STREAM_TABLES = (
    "blocks", "block_conflicts", "duplicates", "live", "anchors", "sightings", "gaps", "hellos",
    "spells", "pages", "followed_excursions",
)  # fmt: skip
FLEET_TABLES = ("streams", "channels", "set_aside", "events", "states", "fleets")
EVENTS = "events (fleet, kind, key, device, at_s, details)"
LIVE_COLUMNS = (
    "boot, sample, mono_ms, wall_ms, stored_at_s, celsius, stride, stride_ms, every_s, earlier"
)
LIVE = f"live (stream, {LIVE_COLUMNS})"


def as_text(text: str) -> str:
    """PostgreSQL refuses a NUL."""
    return text.replace("\0", "?")


def schema_steps(package: str, after_version: int, **words: object) -> str:
    """The SQL that brings a store up to date. An empty database is at version 0."""
    folder = resources.files(package) / "schema"
    steps = range(after_version + 1, SCHEMA_VERSION + 1)
    text = "".join([(folder / f"{version}.sql").read_text("utf-8") for version in steps])
    return Template(text).substitute(words)


def as_current(db: Database, sql: str) -> str:
    """A query that also reads an older store, which a reader must leave as it is."""
    if db.version < SCHEMA_VERSION:  # a backend may have migrated it since
        (db.version,) = db.execute(db.version_query).fetchone()
    if db.version >= SCHEMA_VERSION or not sql.startswith("SELECT"):
        return sql
    text = (resources.files(__package__) / "schema" / "1_as_2.sql").read_text("utf-8")
    return Template(text).substitute(schema=db.schema_name) + sql


def refuse_newer(store_name: object, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise BadInput(f"{store_name} was written by a newer fleetdrill (store version {version})")
