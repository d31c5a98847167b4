"""One fleet's ledger, on either database."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from fleetdrill.backend.alarms import MOST_REMEMBERED
from fleetdrill.backend.database import LIVE_COLUMNS as LIVE_COLUMNS
from fleetdrill.backend.database import Database, as_current
from fleetdrill.backend.events import ENDED_BY, EVENT_KINDS, Event, EventKind, unended
from fleetdrill.backend.ledger import (
    Acks,
    Batch,
    ExcursionSegment,
    FleetSettings,
    Followed,
    Page,
    Recalled,
    SetAside,
    StoreError,
    StreamLedger,
)
from fleetdrill.backend.writing import BatchWriter
from fleetdrill.errors import BadInput
from fleetdrill.wire.channels import Channel
from fleetdrill.wire.messages import Anchor, Gap, Hello, encode

BLOCK_COLUMNS = "sequence, stored_at_s, payload"
_NO_LIMIT = 2**62
_DEVICE_FAULTS: tuple[EventKind, ...] = ("clock_wrong", "probe_failed")


def query(db: Database, sql: str, *parameters: object) -> list[Any]:
    try:
        return db.execute(as_current(db, sql), parameters).fetchall()
    except db.errors as error:
        raise db.failure(error) from error


def fleets_in(db: Database) -> list[str]:
    return [fleet for (fleet,) in query(db, "SELECT fleet FROM fleets ORDER BY fleet")]


class Store:
    """Other fleets in the same database are out of its sight."""

    def __init__(self, db: Database, fleet: str, settings: FleetSettings | None = None) -> None:
        self.db = db
        self.fleet = fleet
        if settings:
            found = query(
                db,
                "INSERT INTO fleets VALUES (?, ?) ON CONFLICT (fleet)"
                " DO UPDATE SET settings = excluded.settings RETURNING settings",
                fleet,
                encode(settings).decode(),
            )
        else:
            found = query(db, "SELECT settings FROM fleets WHERE fleet = ?", fleet)
        if not found:
            raise BadInput(f"the store has no fleet {fleet!r}")
        self.settings = msgspec.json.decode(found[0][0], type=FleetSettings)
        self._writer = BatchWriter(db, fleet, self.settings)

    def commit(self, batch: Batch, now_s: float) -> Acks:
        """Write all of the batch or none. Returns the ack that each of its streams has earned."""
        return self._writer.commit(batch, now_s)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return query(self.db, sql, *parameters)
        except StoreError:
            self._writer.keys.clear()  # the database may come back from a backup
            raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside it agree with each other, whatever is being written meanwhile."""
        try:
            self.db.begin_snapshot()
            yield
        except self.db.errors as error:
            raise self.db.failure(error) from error
        finally:
            self.db.abandon()

    def devices(self) -> list[str]:
        rows = self.query("SELECT DISTINCT device FROM streams WHERE fleet = ?", self.fleet)
        return sorted(device for (device,) in rows)

    def streams(self, device: str) -> list[tuple[int, int, int, Hello | None]]:
        """The key, generation, ack position and last hello of each of a device's streams."""
        rows = self.query(
            "SELECT stream, generation, next_sequence, hello FROM streams"
            " LEFT JOIN hellos USING (stream) WHERE fleet = ? AND device = ? ORDER BY generation",
            self.fleet,
            device,
        )
        return [
            (key, generation, wanted, msgspec.json.decode(hello, type=Hello) if hello else None)
            for key, generation, wanted, hello in rows
        ]

    def ledgers(self, device: str) -> list[StreamLedger]:
        return [self._ledger(*stream) for stream in self.streams(device)]

    def _ledger(self, key: int, generation: int, wanted: int, hello: Hello | None) -> StreamLedger:
        def rows(columns: str, table: str, order: str) -> list[Any]:
            sql = f"SELECT {columns} FROM {table} WHERE stream = ? ORDER BY {order}"
            return self.query(sql, key)

        anchors = rows("*", "anchors", "boot, mono_ms")
        return StreamLedger(
            generation,
            wanted,
            rows(BLOCK_COLUMNS, "blocks", "sequence")
            + rows(BLOCK_COLUMNS, "block_conflicts", "sequence"),
            rows(LIVE_COLUMNS, "live", "boot, sample"),
            [(row[1], Anchor(*row[2:5])) for row in anchors],
            [Gap(1, generation, *row[1:]) for row in rows("*", "gaps", "first_sequence")],
            [
                ExcursionSegment(generation, *row[1:])
                for row in rows("*", "spells", "boot, channel")
            ],
            hello,
            [row[5] for row in anchors],
            rows("boot, mono_ms, seen_at_s", "sightings", "boot, mono_ms"),
            *rows("numbered_from, pruned_end", "streams", "stream")[0],
        )

    def live_period_s(self, key: int) -> float:
        """The least spacing of a stream's newest live messages; 0 if it is not known."""
        rows = self.query(
            "SELECT boot, mono_ms, stride_ms FROM live WHERE stream = ?"
            " ORDER BY boot DESC, sample DESC LIMIT 4",
            key,
        )
        steps_ms = [newer[1] - older[1] for newer, older in pairwise(rows) if newer[0] == older[0]]
        return float(min(steps_ms + [row[2] for row in rows if row[2]], default=0)) / 1000

    def channels(self, device: str) -> tuple[Channel, ...]:
        """Names, units and limits, but no steps. Empty for plain numbered probes."""
        return self.named_channels(device).get(device, ())

    def named_channels(self, device: str | None = None) -> dict[str, tuple[Channel, ...]]:
        """Those of every device that has any, or of one."""
        rows = self.query(
            "SELECT device, name, unit, low, high FROM channels WHERE fleet = ?"
            f"{' AND device = ?' if device else ''} ORDER BY device, channel",
            *filter(None, (self.fleet, device)),
        )
        return {
            owner: tuple(
                Channel(name, unit, low=low, high=high) for _, name, unit, low, high in own
            )
            for owner, own in groupby(rows, itemgetter(0))
        }

    def recall(self) -> Recalled:
        rows = self.query(
            "SELECT device, generation, boot, channel, first_mono_ms, last_mono_ms, began_s,"
            " seen_s, told_at_s FROM followed_excursions JOIN streams USING (stream)"
            " WHERE fleet = ? AND in_history = 0 ORDER BY seen_s DESC LIMIT ?",
            self.fleet,
            MOST_REMEMBERED,
        )
        faults: list[Event] = []
        for kind in _DEVICE_FAULTS:
            still: list[Event] = []
            cursor = 0
            while events := self.events_after(cursor, kinds=(kind, ENDED_BY[kind])):
                still, cursor = unended(still + events, kind), events[-1].id
            faults += still
        return Recalled(self.named_channels(), [Followed(*row) for row in reversed(rows)], faults)

    def put_state(self, name: str, value: object, now_s: float) -> None:
        """Keep a small JSON value for the fleet, in place of the last of that name."""
        self.query(
            "INSERT INTO states VALUES (?, ?, ?, ?) ON CONFLICT (fleet, name)"
            " DO UPDATE SET value = excluded.value, at_s = excluded.at_s RETURNING 1",
            self.fleet,
            name,
            encode(value).decode(),
            now_s,
        )
        self.db.check_kept()

    def get_state(self, name: str) -> tuple[Any, float] | None:
        """The value, and when it was put."""
        sql = "SELECT value, at_s FROM states WHERE fleet = ? AND name = ?"
        rows = self.query(sql, self.fleet, name)
        return (msgspec.json.decode(rows[0][0]), rows[0][1]) if rows else None

    def pages(self, newest: int = _NO_LIMIT) -> list[Page]:
        """Oldest first."""
        rows = self.query(
            "SELECT device, generation, boot, channel, since_mono_ms, sample, celsius, paged_at_s"
            " FROM pages JOIN streams USING (stream) WHERE fleet = ? ORDER BY page DESC LIMIT ?",
            self.fleet,
            newest,
        )
        return [Page(*row) for row in reversed(rows)]

    def set_aside(self) -> list[SetAside]:
        rows = self.query(
            "SELECT device, stream_name, reason, payload FROM set_aside"
            " WHERE fleet = ? ORDER BY message",
            self.fleet,
        )
        return [SetAside(*row) for row in rows]

    def events_after(
        self, event_id: int, limit: int = 1000, kinds: Collection[EventKind] = EVENT_KINDS
    ) -> list[Event]:
        """The next events, oldest first. 0 is before the first."""
        rows = self.query(
            "SELECT id, kind, device, at_s, details FROM events WHERE fleet = ? AND id > ?"
            f" AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY id LIMIT ?",
            self.fleet,
            event_id,
            *kinds,
            limit,
        )
        return [
            Event(number, kind, device, at_s, msgspec.json.decode(details))
            for number, kind, device, at_s, details in rows
        ]

    def last_event_id(self) -> int:
        """The cursor of a reader that wants only what happens from now on."""
        return self.query("SELECT max(id) FROM events WHERE fleet = ?", self.fleet)[0][0] or 0

    def remove_fleet(self) -> None:
        """Delete every row of this fleet."""
        db, own = self.db, "stream IN (SELECT stream FROM streams WHERE fleet = ?)"
        try:
            db.begin_batch(self.fleet, Batch())
            for table in db.stream_tables:
                db.execute(f"DELETE FROM {table} WHERE {own}", (self.fleet,))
            for table in db.fleet_tables:
                db.execute(f"DELETE FROM {table} WHERE fleet = ?", (self.fleet,))
            db.commit_batch(self.settings, ())
        except db.errors as error:
            raise db.failure(error) from error
        finally:
            db.abandon()
            self._writer.keys.clear()

    def close(self) -> None:
        self.db.close()

    def backup(self, path: Path | None = None) -> sqlite3.Connection:
        """A copy of the whole SQLite database, in a file or in memory."""
        assert isinstance(self.db, sqlite3.Connection)
        try:
            copy = sqlite3.connect(path or ":memory:")
            copy.execute("PRAGMA synchronous = OFF")
            self.db.backup(copy)
        except sqlite3.Error as error:
            raise self.db.failure(error) from error
        return copy

    def restore(self, backup: sqlite3.Connection) -> None:
        assert isinstance(self.db, sqlite3.Connection)
        backup.backup(self.db)
        self._writer.keys.clear()
