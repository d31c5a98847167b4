"""Writing a batch: what is new, repeated or in conflict, and which ack each stream has earned."""

from collections import Counter, defaultdict

from fleetdrill.backend import events
from fleetdrill.backend.database import LIVE, Database, Row, as_current, as_text
from fleetdrill.backend.late_excursions import late_excursions
from fleetdrill.backend.ledger import (
    Acks,
    Batch,
    ExcursionSegment,
    FleetSettings,
    RefusedBatch,
    SetAside,
    StoreError,
    StreamId,
)
from fleetdrill.wire.channels import Channel, described
from fleetdrill.wire.messages import Gap, Hello, decode_status, encode

_PAGES = "pages (stream, boot, channel, since_mono_ms, sample, celsius, paged_at_s)"
_SET_ASIDE = "set_aside (fleet, device, stream_name, reason, payload, stored_at_s)"
_FOLLOW = """
INSERT INTO followed_excursions VALUES (?, ?, ?, 0, ?, ?, ?, ?, ?)
ON CONFLICT (stream, boot, channel, in_history, first_mono_ms) DO UPDATE
SET last_mono_ms = excluded.last_mono_ms,
    seen_s = excluded.seen_s, told_at_s = excluded.told_at_s"""
_TRIM_SET_ASIDE = """
DELETE FROM set_aside WHERE {0} AND message <= (
    SELECT message FROM set_aside WHERE {0} ORDER BY message DESC LIMIT 1 OFFSET {1})"""
MOST_SET_ASIDE_A_DEVICE, MOST_SET_ASIDE = 100, 20_000
_MOST_CACHED_KEYS = 500_000
# Few enough to be still in the processor's cache when the database reads them.
_ROWS_AT_ONCE = 1000


def lost_blocks(db: Database, key: int, gap: Gap) -> int:
    """A device whose acks went astray may give up blocks that are in fact stored."""
    sql = "SELECT pruned_end FROM streams WHERE stream = ?"
    first = max(gap.first, db.execute(as_current(db, sql), (key,)).fetchone()[0])
    stored = db.execute(
        "SELECT count(*) FROM blocks WHERE stream = ? AND sequence >= ? AND sequence < ?",
        (key, first, gap.end),
    ).fetchone()[0]
    return int(max(0, gap.end - first - stored))


class StreamKeys(dict[StreamId, int]):
    """Each stream's number in the database, which is made when first asked for."""

    def __init__(self, db: Database, fleet: str) -> None:
        self._db = db
        self._fleet = fleet

    def __missing__(self, stream: StreamId) -> int:
        if len(self) >= _MOST_CACHED_KEYS:
            self.clear()
        row = self._fleet, *stream
        query = "SELECT stream FROM streams WHERE fleet = ? AND device = ? AND generation = ?"
        # Looking first means not waiting for another writer that is updating the row.
        while not (found := self._db.execute(query, row).fetchone()):
            self._db.add_new("streams (fleet, device, generation)", [row])
        key: int = found[0]
        self[stream] = key
        return key


class BatchWriter:
    def __init__(self, db: Database, fleet: str, settings: FleetSettings) -> None:
        self._db = db
        self._fleet = fleet
        self._settings = settings
        self.keys = StreamKeys(db, fleet)
        self._notices: list[events.Notice] = []

    def commit(self, batch: Batch, now_s: float) -> Acks:
        db = self._db
        try:
            db.begin_batch(self._fleet, batch)
            self._write_rows(batch, now_s)
            wanted = (
                self._write_history(batch, now_s)
                if batch.blocks or batch.hellos or batch.gaps
                else {}
            )
            db.commit_batch(
                self._settings,
                self._event_rows(batch, now_s) if self._notices or batch.notices else (),
            )
        except BaseException as error:
            self.keys.clear()
            self._notices.clear()
            db.abandon()
            if isinstance(error, db.errors):
                raise db.failure(error) from error
            if isinstance(error, Exception) and not isinstance(error, StoreError):
                raise RefusedBatch(f"it could not be stored: {error!r}") from error
            raise
        return wanted

    def _event_rows(self, batch: Batch, now_s: float) -> list[Row]:
        notices, self._notices = [*self._notices, *batch.notices], []
        return [
            (self._fleet, kind, key, device, now_s, encode(details).decode())
            for kind, key, device, details in notices
        ]

    def _write_rows(self, batch: Batch, now_s: float) -> None:
        """Ignoring a repeat is safe here: these keys hold, or determine, the whole content."""
        keys, add_new = self.keys, self._db.add_new
        if batch.live:
            # sqlite3 binds no other blob as fast as a bytearray.
            rows = [
                (keys[d, g], b, n, mono, wall, at_s, bytearray(new), by, ms, s, bytearray(old))
                for d, g, (b, n, mono, wall, at_s, new, by, ms, s, old) in batch.live
            ]
            add_new(LIVE, rows)
        if batch.anchors:
            add_new(
                "anchors",
                [
                    (keys[stream], boot, a.mono_ms, a.utc_ms, a.error_ms, now_s)
                    for stream, boot, a in batch.anchors
                ],
            )
        if batch.sightings:
            add_new("sightings", [(keys[d, g], *sighting) for d, g, sighting in batch.sightings])
        if batch.channels:
            self._write_channels(batch)
        if batch.segments or batch.found or batch.followed or batch.pages:
            self._write_excursions(batch, now_s)
        if batch.set_aside:
            self._write_set_aside(batch.set_aside, now_s)

    def _write_excursions(self, batch: Batch, now_s: float) -> None:
        db, keys = self._db, self.keys
        channels = {device: self._channels(device) for device in {d for d, _ in batch.found}}
        # An extra writer has heard no hello, and so takes every channel for a probe.
        unlimited = {
            (device, at)
            for device, own in channels.items()
            for at, each in enumerate(own)
            if each.low is None and each.high is None
        }
        if spells := [
            (keys[device, segment.generation], *segment[1:])
            for device, segment in batch.segments
            if (device, segment.channel) not in unlimited
        ]:
            db.add_new("spells", spells)
        if batch.followed:
            db.executemany(_FOLLOW, [(keys[f[:2]], *f[2:]) for f in batch.followed.values()])
        if batch.pages:
            db.add_new(_PAGES, [(keys[page[:2]], *page[2:8]) for page in batch.pages])
            self._notices += [events.page_notice(page, page.described) for page in batch.pages]
        found: defaultdict[tuple[str, int, int, int], list[ExcursionSegment]] = defaultdict(list)
        for device, segment in batch.found:
            if (device, segment.channel) not in unlimited:
                found[device, segment.generation, segment.boot, segment.channel].append(segment)
        for (device, generation, _, at), segments in found.items():
            channel, drift_ppm = described(channels[device], at), self._settings.max_drift_ppm
            self._notices += late_excursions(
                db, device, keys[device, generation], segments, channel, drift_ppm, now_s
            )

    def _channels(self, device: str) -> list[Channel]:
        sql = "SELECT name, unit, low, high FROM channels WHERE fleet = ? AND device = ?"
        rows = self._db.execute(f"{sql} ORDER BY channel", (self._fleet, device)).fetchall()
        return [Channel(name, unit, low=low, high=high) for name, unit, low, high in rows]

    def _write_set_aside(self, messages: list[SetAside], now_s: float) -> None:
        """Only the newest are kept, of each device and of the fleet."""
        db, fleet, counts, rows = self._db, self._fleet, Counter[str](), []
        for message in reversed(messages):
            counts[message.device] += 1
            if counts[message.device] <= MOST_SET_ASIDE_A_DEVICE:
                rows.append((fleet, *message, now_s))
        db.append(_SET_ASIDE, rows[::-1])
        trim = _TRIM_SET_ASIDE.format("fleet = ? AND device = ?", MOST_SET_ASIDE_A_DEVICE)
        db.executemany(trim, [(fleet, device) * 2 for device in sorted(counts)])
        db.execute(_TRIM_SET_ASIDE.format("fleet = ?", MOST_SET_ASIDE), (fleet, fleet))
        firsts = {message[:2]: message.reason for message in reversed(messages)}
        self._notices += [events.set_aside_notice(*key, why, now_s) for key, why in firsts.items()]

    def _write_channels(self, batch: Batch) -> None:
        devices = [(self._fleet, device) for device in batch.channels]
        self._db.executemany("DELETE FROM channels WHERE fleet = ? AND device = ?", devices)
        rows = [
            (self._fleet, device, at, as_text(each.name), as_text(each.unit), each.low, each.high)
            for device, channels in batch.channels.items()
            for at, each in enumerate(channels)
        ]
        if rows:
            self._db.add_new("channels", rows)

    def _write_history(self, batch: Batch, now_s: float) -> Acks:
        db, keys = self._db, self.keys
        if batch.hellos:
            db.executemany(
                "INSERT INTO hellos VALUES (?, ?, ?) ON CONFLICT (stream)"
                " DO UPDATE SET stored_at_s = excluded.stored_at_s, hello = excluded.hello",
                [(keys[d, m.generation], now_s, encode(m).decode()) for d, m in batch.hellos],
            )
            self._notices += [
                events.dying_buffer_notice(device, hello)
                for device, hello in batch.hellos
                if events.buffer_state(hello) != "good"
            ]
        if batch.gaps:
            db.add_new(
                "gaps", [(keys[d, m.generation], m.first, m.end, m.cause) for d, m in batch.gaps]
            )
        wanted = self._write_blocks(batch, now_s)
        for device, gap in batch.gaps:
            if lost := lost_blocks(db, keys[device, gap.generation], gap):
                self._notices.append(events.gap_notice(device, gap, lost))
        return wanted

    def _write_blocks(self, batch: Batch, now_s: float) -> Acks:
        db, keys = self._db, self.keys
        gap_ends: dict[StreamId, int] = {(device, m.generation): 0 for device, m in batch.hellos}
        for device, gap in batch.gaps:
            stream = device, gap.generation
            gap_ends[stream] = max(gap.end, gap_ends.get(stream, 0))
        streams = {keys[stream]: stream for stream in (*batch.blocks, *gap_ends)}
        positions = db.execute(
            "SELECT stream, next_sequence, seen_end, pruned_end FROM streams"
            f" WHERE stream IN {db.listed_integers}",
            (encode(list(streams)).decode(),),
        ).fetchall()
        if len(positions) != len(streams):
            raise StoreError("the store failed: a row of its streams table has been deleted")

        rows: list[tuple[int, int, float, bytearray]] = []
        updates, wanted, holed, maybe_known = [], {}, [], []
        for key, next_sequence, seen_end, pruned_end in positions:
            stream = streams[key]
            for sequence, payload in batch.blocks.get(stream, ()):
                if sequence < seen_end:
                    if sequence >= pruned_end:
                        maybe_known.append((stream, sequence, payload))
                    continue
                rows.append((key, sequence, now_s, bytearray(payload)))
                next_sequence += sequence == next_sequence
                seen_end = sequence + 1
            seen_end = max(seen_end, gap_ends.get(stream, 0))
            if next_sequence < seen_end:
                holed.append(key)
            wanted[stream] = next_sequence
            updates.append((next_sequence, seen_end, key))
            if len(rows) >= _ROWS_AT_ONCE:
                db.append("blocks", rows)
                rows = []
        if rows:
            db.append("blocks", rows)
        for stream, sequence, payload in maybe_known:
            self._write_known(stream, sequence, now_s, payload)
        db.executemany(
            "UPDATE streams SET next_sequence = ?, seen_end = ? WHERE stream = ?", updates
        )
        for key in holed:
            wanted[streams[key]] = self._advance(streams[key], wanted[streams[key]])
        return wanted

    def _write_known(self, stream: StreamId, sequence: int, now_s: float, payload: bytes) -> None:
        """Write a block whose identity may be stored already."""
        db, identity = self._db, (self.keys[stream], sequence)

        def payloads_in(table: str) -> list[bytes]:
            query = f"SELECT payload FROM {table} WHERE stream = ? AND sequence = ?"
            return [stored for (stored,) in db.execute(query, identity)]

        first = payloads_in("blocks")
        if not first:
            db.append("blocks", [(*identity, now_s, payload)])
        elif payload in first or payload in payloads_in("block_conflicts"):
            db.execute(
                "INSERT INTO duplicates VALUES (?, ?, 1) ON CONFLICT (stream, sequence)"
                " DO UPDATE SET repeats = duplicates.repeats + 1",
                identity,
            )
        else:
            db.append("block_conflicts", [(*identity, now_s, payload)])
            self._notices.append(events.conflict_notice(*stream, sequence))

    def _advance(self, stream: StreamId, wanted: int) -> int:
        """Move the ack position over stored blocks and gaps, up to the first hole that can fill."""
        db, key = self._db, self.keys[stream]
        while True:
            spans = db.execute(
                "SELECT sequence, sequence + 1 FROM blocks WHERE stream = ? AND sequence >= ?"
                " UNION ALL SELECT first_sequence, end_sequence FROM gaps"
                " WHERE stream = ? AND end_sequence > ? ORDER BY 1",
                (key, wanted, key, wanted),
            )
            resumes = wanted
            for first, end in spans:
                if first > wanted:
                    resumes = first
                    break
                wanted = max(wanted, end)
            spans.close()
            if resumes <= wanted or not self._give_up(stream, wanted, resumes):
                break
            wanted = resumes
        db.execute("UPDATE streams SET next_sequence = ? WHERE stream = ?", (wanted, key))
        return wanted

    def _give_up(self, stream: StreamId, first: int, end: int) -> bool:
        """Whether the device has passed over this hole to the oldest block that its hello named."""
        db, key = self._db, self.keys[stream]
        row = db.execute("SELECT hello FROM hellos WHERE stream = ?", (key,)).fetchone()
        hello = row and decode_status(row[0].encode())
        if not isinstance(hello, Hello) or hello.oldest_sequence < end:
            return False
        sql = "SELECT 1 FROM blocks WHERE stream = ? AND sequence = ?"
        if not db.execute(sql, (key, hello.oldest_sequence)).fetchall():
            return False
        if hello.oldest_sequence == 1:
            db.execute("UPDATE streams SET numbered_from = 1 WHERE stream = ?", (key,))
        else:
            gap = Gap(1, stream[1], first, end, "overwritten")
            db.add_new("gaps", [(key, gap.first, gap.end, gap.cause)])
            self._notices.append(events.gap_notice(stream[0], gap, gap.end - first))
        return True
