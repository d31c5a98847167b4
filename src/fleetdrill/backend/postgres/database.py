"""PostgreSQL behind the `Database` interface. It connects again after the server has been away."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from fleetdrill.backend.database import EVENTS, FLEET_TABLES, LIVE, STREAM_TABLES, Row
from fleetdrill.backend.ledger import Batch, FleetSettings, RefusedBatch, StoreError
from fleetdrill.backend.logins import ServerUrl
from fleetdrill.backend.postgres.connecting import LOCK_SPACE, Connection, connect, describe
from fleetdrill.backend.postgres.projection import Additions, update_rows

# In order of name, so that two writers cannot each hold what the other waits for.
_LOCK_DEVICES = """
INSERT INTO device_locks SELECT %s, device FROM unnest(%s::text[]) AS device ORDER BY device
ON CONFLICT (fleet, device) DO UPDATE SET device = excluded.device WHERE false"""
# The SQLSTATEs that a row can cause: a constraint, a full lock table, a limit, and a trigger.
_REFUSALS = "23", "53200", "54", "P0"
_TIMING = "anchors", "sightings"


def _insert_new(table: str, rows: Sequence[Row]) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(rows[0]))}) ON CONFLICT DO NOTHING"


class Postgres:
    product = "PostgreSQL"
    errors: type[Exception] = psycopg.Error
    version_query = "SELECT version FROM schema_version"
    schema_name = "fleetdrill"
    stream_tables: tuple[str, ...] = (
        *STREAM_TABLES,
        "boots",
        "clock_points",
        "block_spans",
        "reading_rows",
        "newest_readings",
    )
    fleet_tables: tuple[str, ...] = (*FLEET_TABLES, "device_locks")
    listed_integers = "(SELECT value::bigint FROM json_array_elements_text(?::json))"

    def __init__(self, url: ServerUrl, create: bool) -> None:
        self._url = url
        self._in_transaction = False
        self._added = Additions()
        self._connection, self.version = connect(url, create)

    @property
    def connection(self) -> Connection:
        if self._connection.broken and not self._in_transaction:
            self._connection, self.version = connect(self._url, create=False)
        return self._connection

    def execute(self, sql: str, parameters: Row = (), /) -> psycopg.Cursor[Any]:
        return self.connection.execute(sql.replace("?", "%s"), parameters or None, binary=True)

    def executemany(self, sql: str, rows: Iterable[Row], /) -> None:
        self.connection.cursor().executemany(sql.replace("?", "%s"), rows)

    def append(self, table: str, rows: Sequence[Row]) -> None:
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        if table in ("blocks", "block_conflicts"):
            self._added.blocks += rows

    def add_new(self, table: str, rows: Sequence[Row]) -> None:
        cursor = self.connection.cursor()
        cursor.executemany(_insert_new(table, rows), rows, returning=table in _TIMING)
        if table == LIVE:
            self._added.live += rows
        elif table in _TIMING:
            # Most are repeats, and a new one has an hour of rows rewritten.
            outcomes = zip(rows, cursor.results(), strict=True)
            getattr(self._added, table).extend(row for row, result in outcomes if result.rowcount)

    def _begin(self, command: str) -> None:
        self.connection.execute(command)
        self._in_transaction, self._added = True, Additions()

    def begin_snapshot(self) -> None:
        self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_batch(self, fleet: str, batch: Batch) -> None:
        devices = {
            row[0]
            for rows in (
                batch.blocks,
                batch.live,
                batch.hellos,
                batch.gaps,
                batch.segments,
                batch.found,
                batch.sightings,
            )
            for row in rows
        }
        self.lock_devices(
            fleet, devices.union(batch.channels, (row[0][0] for row in batch.anchors))
        )

    def lock_devices(self, fleet: str, devices: set[str]) -> None:
        """Start a transaction that has these devices to itself."""
        self._begin("BEGIN ISOLATION LEVEL READ COMMITTED")
        if devices:
            self._connection.execute(_LOCK_DEVICES, (fleet, list(devices)))

    def commit_batch(self, settings: FleetSettings, events: Sequence[Row]) -> None:
        connection = self._connection
        update_rows(connection, settings, self._added)
        if events:
            # Held until the commit is visible, so ids become visible in order. It is taken last,
            # so a page never waits for more than another writer's COMMIT.
            connection.execute("SELECT pg_advisory_xact_lock(%s, 1)", [LOCK_SPACE])
            self.add_new(EVENTS, events)
        connection.commit()
        self._in_transaction = False

    def check_kept(self) -> None:
        """A server that loses its database ends the connection."""

    def abandon(self) -> None:
        self._in_transaction = False
        with suppress(psycopg.Error):
            self._connection.rollback()

    def failure(self, error: Exception) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        is_refusal = isinstance(error, psycopg.DataError) or state.startswith(_REFUSALS)
        return (RefusedBatch if is_refusal else StoreError)(
            f"the store at {self._url} failed: {describe(error)}"
        )

    def close(self) -> None:
        self._connection.close()
