"""The SQLite store. A batch and the ack positions that it earns commit in one transaction."""

import sqlite3
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import msgspec

from fleetdrill.backend.ledger import (
    Batch,
    FleetSettings,
    Page,
    SetAside,
    Spell,
    StoreError,
    StreamId,
    StreamLedger,
)
from fleetdrill.errors import BadInput
from fleetdrill.wire.messages import Anchor, Gap, Hello, encode

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"FLDR")


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"the store failed: {error}") from error


def connect(path: Path | None, create: bool) -> sqlite3.Connection:
    """Open a store file, or with None a store in memory. A foreign file is refused untouched."""
    if path and not create and not path.is_file():
        raise BadInput(f"there is no store at {path}")
    try:
        db = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=30)
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        (tables,) = db.execute("SELECT count(*) FROM sqlite_master").fetchone()
    except sqlite3.Error as error:
        raise BadInput(f"cannot open the store {path}: {error}") from None
    if create and not tables:
        schema = resources.files(__package__).joinpath("schema.sql").read_text()
        with _as_store_error():
            db.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN; {schema}"
                f"PRAGMA user_version = {SCHEMA_VERSION};"
                f"PRAGMA application_id = {_APPLICATION_ID}; COMMIT"
            )
    elif application != _APPLICATION_ID:
        raise BadInput(f"{path} is not a fleetdrill store")
    elif version > SCHEMA_VERSION:
        raise BadInput(f"{path} was written by a newer fleetdrill (store version {version})")
    db.execute("PRAGMA synchronous = FULL")
    if not path:
        # A write to memory cannot fail halfway, and the journal is a third of its cost.
        db.execute("PRAGMA journal_mode = OFF")
    return db


def fleets_in(db: sqlite3.Connection) -> list[str]:
    with _as_store_error():
        return [fleet for (fleet,) in db.execute("SELECT fleet FROM fleets ORDER BY fleet")]


class Store:
    """One fleet's rows. Other fleets in the same database are out of its sight."""

    def __init__(
        self, db: sqlite3.Connection, fleet: str, settings: FleetSettings | None = None
    ) -> None:
        self.db = db
        self.fleet = fleet
        self._keys: dict[StreamId, int] = {}
        with _as_store_error():
            if settings:
                row = fleet, encode(settings).decode()
                db.execute("INSERT OR REPLACE INTO fleets VALUES (?, ?)", row)
            found = db.execute("SELECT settings FROM fleets WHERE fleet = ?", (fleet,)).fetchone()
        if not found:
            raise BadInput(f"the store has no fleet {fleet!r}")
        self.settings = msgspec.json.decode(found[0], type=FleetSettings)

    def commit(self, batch: Batch, now_s: float) -> dict[StreamId, int]:
        """Write all of the batch or none. Returns the ack that each of its streams has earned."""
        db = self.db
        try:
            db.execute("BEGIN IMMEDIATE")
            self._write_rows(batch, now_s)
            wanted = (
                self._write_blocks(batch, now_s)
                if batch.blocks or batch.hellos or batch.gaps
                else {}
            )
            db.execute("COMMIT")
        except sqlite3.Error as error:
            self._keys.clear()
            if db.in_transaction:
                db.execute("ROLLBACK")
            raise StoreError(f"the store failed: {error}") from error
        return wanted

    def _key(self, stream: StreamId) -> int:
        key = self._keys.get(stream)
        if key is None:
            (key,) = self.db.execute(
                "INSERT INTO streams (fleet, device, generation) VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET fleet = fleet RETURNING stream",
                (self.fleet, *stream),
            ).fetchone()
            self._keys[stream] = key
        return key

    def _write_rows(self, batch: Batch, now_s: float) -> None:
        """Ignoring a repeat is safe here: these keys hold, or determine, the whole content."""
        key, write = self._key, self.db.executemany
        if batch.live:
            rows = [
                (
                    key((device, m.generation)),
                    m.boot,
                    m.sample,
                    m.mono_ms,
                    array("d", m.celsius),
                    m.wall_ms,
                    now_s,
                )
                for device, m in batch.live
            ]
            write("INSERT OR IGNORE INTO live VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        if batch.anchors:
            write(
                "INSERT OR IGNORE INTO anchors VALUES (?, ?, ?, ?, ?)",
                [(key(s), boot, a.mono_ms, a.utc_ms, a.error_ms) for s, boot, a in batch.anchors],
            )
        if batch.hellos:
            write(
                "INSERT OR REPLACE INTO hellos VALUES (?, ?, ?)",
                [(key((d, m.generation)), now_s, encode(m).decode()) for d, m in batch.hellos],
            )
        if batch.gaps:
            write(
                "INSERT OR IGNORE INTO gaps VALUES (?, ?, ?, ?)",
                [(key((d, m.generation)), m.first, m.end, m.cause) for d, m in batch.gaps],
            )
        if batch.spells:
            write(
                "INSERT OR IGNORE INTO spells VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(key((device, spell.generation)), *spell[1:]) for device, spell in batch.spells],
            )
        if batch.pages:
            write(
                "INSERT OR IGNORE INTO pages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                [(key(page[:2]), *page[2:]) for page in batch.pages],
            )
        if batch.set_aside:
            write(
                "INSERT INTO set_aside VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                [(self.fleet, *message, now_s) for message in batch.set_aside],
            )

    def _write_blocks(self, batch: Batch, now_s: float) -> dict[StreamId, int]:
        db = self.db
        gap_ends: dict[StreamId, int] = {(device, m.generation): 0 for device, m in batch.hellos}
        for device, gap in batch.gaps:
            stream = device, gap.generation
            gap_ends[stream] = max(gap.end, gap_ends.get(stream, 0))
        streams = {self._key(stream): stream for stream in (*batch.blocks, *gap_ends)}
        positions = db.execute(
            "SELECT stream, next_sequence, seen_end FROM streams"
            " WHERE stream IN (SELECT value FROM json_each(?))",
            (encode(list(streams)).decode(),),
        ).fetchall()

        rows: list[tuple[int, int, float, bytes]] = []
        updates, wanted, holed = [], {}, []
        for key, next_sequence, seen_end in positions:
            stream, duplicates = streams[key], 0
            for sequence, payload in batch.blocks.get(stream, ()):
                if sequence < seen_end:
                    db.executemany("INSERT INTO blocks VALUES (?, ?, ?, ?)", rows)
                    rows.clear()
                    duplicates += self._write_known(key, sequence, now_s, payload)
                    continue
                rows.append((key, sequence, now_s, payload))
                next_sequence += sequence == next_sequence
                seen_end = sequence + 1
            seen_end = max(seen_end, gap_ends.get(stream, 0))
            if next_sequence < seen_end:
                holed.append(key)
            wanted[stream] = next_sequence
            updates.append((next_sequence, seen_end, duplicates, key))
        db.executemany("INSERT INTO blocks VALUES (?, ?, ?, ?)", rows)
        db.executemany(
            "UPDATE streams SET next_sequence = ?, seen_end = ?, duplicates = duplicates + ?"
            " WHERE stream = ?",
            updates,
        )
        for key in holed:
            wanted[streams[key]] = self._advance(key, wanted[streams[key]])
        return wanted

    def _write_known(self, key: int, sequence: int, now_s: float, payload: bytes) -> bool:
        """Write a block that may be stored already. True if it is an exact duplicate."""
        found = self.db.execute(
            "SELECT payload FROM blocks WHERE stream = ? AND sequence = ?", (key, sequence)
        ).fetchone()
        if found and found[0] == payload:
            return True
        table = "block_conflicts" if found else "blocks"
        row = key, sequence, now_s, payload
        self.db.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?)", row)
        return False

    def _advance(self, key: int, wanted: int) -> int:
        """Move the ack position over stored blocks and declared gaps, up to the first hole."""
        spans = self.db.execute(
            "SELECT sequence, sequence + 1 FROM blocks WHERE stream = ?1 AND sequence >= ?2"
            " UNION ALL SELECT first_sequence, end_sequence FROM gaps"
            " WHERE stream = ?1 AND end_sequence > ?2 ORDER BY 1",
            (key, wanted),
        )
        for first, end in spans:
            if first > wanted:
                break
            wanted = max(wanted, end)
        spans.close()
        self.db.execute("UPDATE streams SET next_sequence = ? WHERE stream = ?", (wanted, key))
        return wanted

    def devices(self) -> list[str]:
        query = "SELECT DISTINCT device FROM streams WHERE fleet = ? ORDER BY device"
        with _as_store_error():
            return [device for (device,) in self.db.execute(query, (self.fleet,))]

    def ledgers(self, device: str) -> list[StreamLedger]:
        query = (
            "SELECT stream, generation, next_sequence, hello FROM streams"
            " LEFT JOIN hellos USING (stream) WHERE fleet = ? AND device = ? ORDER BY generation"
        )
        with _as_store_error():
            streams = self.db.execute(query, (self.fleet, device)).fetchall()
            return [self._ledger(*stream) for stream in streams]

    def _ledger(self, key: int, generation: int, wanted: int, hello: str | None) -> StreamLedger:
        def rows(columns: str, table: str) -> sqlite3.Cursor:
            return self.db.execute(f"SELECT {columns} FROM {table} WHERE stream = ?", (key,))

        block_columns = "sequence, stored_at_s, payload"
        return StreamLedger(
            generation,
            wanted,
            [*rows(block_columns, "blocks"), *rows(block_columns, "block_conflicts")],
            rows("boot, sample, mono_ms, wall_ms, stored_at_s, celsius", "live").fetchall(),
            [(row[1], Anchor(*row[2:])) for row in rows("*", "anchors")],
            [Gap(1, generation, *row[1:]) for row in rows("*", "gaps")],
            [Spell(generation, *row[1:]) for row in rows("*", "spells")],
            msgspec.json.decode(hello, type=Hello) if hello else None,
        )

    def pages(self) -> list[Page]:
        query = (
            "SELECT device, generation, boot, channel, since_mono_ms, sample, celsius, paged_at_s"
            " FROM pages JOIN streams USING (stream) WHERE fleet = ? ORDER BY page"
        )
        with _as_store_error():
            return [Page(*row) for row in self.db.execute(query, (self.fleet,))]

    def set_aside(self) -> list[SetAside]:
        query = (
            "SELECT device, stream_name, reason, payload FROM set_aside"
            " WHERE fleet = ? ORDER BY message"
        )
        with _as_store_error():
            return [SetAside(*row) for row in self.db.execute(query, (self.fleet,))]

    def close(self) -> None:
        self.db.close()

    def backup(self, path: Path | None = None) -> sqlite3.Connection:
        """A copy of the whole database, in a file or in memory."""
        with _as_store_error():
            copy = sqlite3.connect(path or ":memory:")
            copy.execute("PRAGMA synchronous = OFF")
            self.db.backup(copy)
        return copy

    def restore(self, backup: sqlite3.Connection) -> None:
        backup.backup(self.db)
        self._keys.clear()
