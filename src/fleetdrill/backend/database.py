"""The little that a store needs from a database. Its SQL is shared, with `?` for parameters."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from string import Template
from typing import Any, Protocol

from fleetdrill.backend.ledger import Batch, FleetSettings, StoreError
from fleetdrill.errors import BadInput

SCHEMA_VERSION = 1

Row = Sequence[Any]


class Cursor(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def close(self) -> None: ...


class Database(Protocol):
    product: str
    errors: type[Exception]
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

    def abandon(self) -> None:
        """Roll back whatever is open. Never fails."""

    def failure(self, error: Exception) -> StoreError: ...

    def close(self) -> None: ...


EVENTS = "events (fleet, kind, key, device, at_s, details)"


def ledger_schema(*, serial_key: str, blob: str, clustered: str) -> str:
    text = resources.files("fleetdrill.backend").joinpath("schema.sql").read_text("utf-8")
    return Template(text).substitute(serial_key=serial_key, blob=blob, clustered=clustered)


def refuse_newer(store_name: object, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise BadInput(f"{store_name} was written by a newer fleetdrill (store version {version})")
