"""Keeping `clock_points` equal to what `device_history` makes of the ledger.

A point depends on a bounded number of anchors or boots around it, and only those are read. So the
work for a commit does not grow with how long a device has run, or how often it has restarted.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fleetdrill.backend.anchors import NEIGHBOURS, clock_points
from fleetdrill.backend.boots import Boot, BootOutline
from fleetdrill.backend.postgres.connecting import Connection
from fleetdrill.backend.postgres.windows import (
    END,
    POINT_COLUMNS,
    START,
    Window,
    moved_by,
    select,
)
from fleetdrill.backend.timestamps import BootId, ClockPoint
from fleetdrill.backend.unconfirmed import REACH_UNCONFIRMED
from fleetdrill.backend.unsynced import REACH_BOOTS, neighbour_points
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, encode

BootKey = tuple[int, int]  # a stream and a boot

# An anchor's fate depends on its neighbours, theirs on their own, and a point on those that stay.
_REACH_ANCHORS = 4 * NEIGHBOURS
_MOST_GENERATIONS = 8
_REACH_BOOTS = REACH_BOOTS + REACH_UNCONFIRMED
_OWN = "stream = w.stream AND boot = w.boot"

_NOTE_BOOTS = """
INSERT INTO boots (stream, boot, anchored, first_sample, last_sample, opening, last_mono_ms,
                   first_block, last_block, seen_offset_s)
SELECT stream, boot, false, first_sample, last_sample, opening, last_mono_ms,
       first_block, last_block, seen_offset_s
FROM json_populate_recordset(NULL::boots, %s::json)
ON CONFLICT (stream, boot) DO UPDATE SET
    first_sample = least(boots.first_sample, excluded.first_sample),
    last_sample = greatest(boots.last_sample, excluded.last_sample),
    opening = least(boots.opening, excluded.opening),
    last_mono_ms = greatest(boots.last_mono_ms, excluded.last_mono_ms),
    first_block = least(boots.first_block, excluded.first_block),
    last_block = greatest(boots.last_block, excluded.last_block),
    seen_offset_s = least(boots.seen_offset_s, excluded.seen_offset_s)"""


def _anchor_spans(reach: int) -> str:
    return f"""
    coalesce((SELECT mono_ms FROM anchors WHERE {_OWN} AND mono_ms < w.first
              ORDER BY mono_ms DESC OFFSET {reach} LIMIT 1), {START}),
    coalesce((SELECT mono_ms FROM anchors WHERE {_OWN} AND mono_ms > w.last
              ORDER BY mono_ms OFFSET {reach} LIMIT 1), {END})"""


_WINDOWS = "{rows} AS w (stream, boot, first, last)"
_SPANS = f"""
SELECT stream, boot, {_anchor_spans(_REACH_ANCHORS)}, {_anchor_spans(2 * _REACH_ANCHORS)}
FROM {_WINDOWS}"""
_WITHIN = f"{_OWN} AND mono_ms BETWEEN w.first AND w.last"
_MARK_ANCHORED = f"""
UPDATE boots AS b SET anchored = EXISTS (SELECT FROM clock_points WHERE {_OWN} AND is_synced)
FROM {{rows}} AS w (stream, boot) WHERE (b.stream, b.boot) = (w.stream, w.boot)"""
_DELETE_POINTS = """
DELETE FROM clock_points AS p USING {{rows}} AS w (stream, boot, first, last)
WHERE (p.stream, p.boot) = (w.stream, w.boot) AND mono_ms BETWEEN first AND last
    AND is_synced = {is_synced}"""
_SIBLINGS = f"""
SELECT key, other.stream, other.generation, EXISTS (
    SELECT FROM boots WHERE stream = other.stream
        AND (NOT anchored OR (seen_offset_s IS NULL AND first_block IS NOT NULL)) OFFSET 0
) OR EXISTS (SELECT FROM clock_points WHERE stream = other.stream AND NOT is_synced OFFSET 0)
FROM {{rows}} AS w (key), LATERAL (SELECT * FROM streams WHERE stream = key OFFSET 0) AS own,
LATERAL (
    SELECT * FROM streams WHERE (fleet, device) = (own.fleet, own.device)
    ORDER BY stream = key DESC, stream DESC LIMIT {_MOST_GENERATIONS}
) AS other"""
_END_POINT = f"""(
    SELECT ARRAY[{POINT_COLUMNS}] FROM clock_points WHERE (stream, boot) = (b.stream, b.boot)
    AND is_synced ORDER BY mono_ms %s, utc_s %s LIMIT 1)"""
# The boots from `first` to `last`, with those on each side and the stream's last that synced.
# `place` counts the boots from that range.
_BOOTS = f"""
SELECT b.stream, b.boot, place, {_END_POINT % ("", "")}, {_END_POINT % ("DESC", "DESC")},
    (SELECT ARRAY[{POINT_COLUMNS}] FROM clock_points
        WHERE (stream, boot) = (b.stream, b.boot) AND NOT is_synced),
    (SELECT stored_at_s IS NULL FROM anchors WHERE (stream, boot) = (b.stream, b.boot)
        ORDER BY mono_ms LIMIT 1),
    opening, last_mono_ms, first_block, last_block, seen_offset_s
FROM {{rows}} AS w (key, first, last), LATERAL (
    SELECT *, 0 AS place FROM boots WHERE stream = key AND boot BETWEEN first AND last
    UNION ALL (SELECT *, row_number() OVER (ORDER BY boot DESC) FROM boots
        WHERE stream = key AND boot < first ORDER BY boot DESC LIMIT {2 * _REACH_BOOTS})
    UNION ALL (SELECT *, row_number() OVER (ORDER BY boot) FROM boots
        WHERE stream = key AND boot > last ORDER BY boot LIMIT {2 * _REACH_BOOTS})
    UNION ALL (SELECT *, {END} FROM boots
        WHERE stream = key AND anchored AND boot < {FIRST_UNORDERED_BOOT}
        ORDER BY boot DESC LIMIT 1)
) AS b"""


def note_boots(
    connection: Connection, outlines: Mapping[BootKey, BootOutline], windows: Sequence[Window]
) -> None:
    """Widen each boot's outline. `windows` are in order."""
    firsts = {window[:2]: window.first for window in reversed(windows)}
    lasts = {window[:2]: window.last for window in windows}
    rows = [
        {"stream": key[0], "boot": key[1], "first_sample": firsts.get(key)}
        | {"last_sample": lasts.get(key), **outline._asdict()}
        for key, outline in outlines.items()
    ]
    connection.execute(_NOTE_BOOTS, [encode(rows).decode()])


def retime_synced(
    connection: Connection, news: Iterable[tuple[int, int, int]], max_drift_ppm: float
) -> list[Window]:
    """Given the stream, boot and counter of new anchors and sightings, the samples that move."""
    counts_ms: defaultdict[BootKey, list[int]] = defaultdict(list)
    for stream, boot, mono_ms in news:
        counts_ms[stream, boot].append(mono_ms)
    spans = select(connection, _SPANS, [(*key, min(ms), max(ms)) for key, ms in counts_ms.items()])
    inner, outer = [span[:4] for span in spans], [(*span[:2], *span[4:]) for span in spans]
    anchors = _by_boot(connection, "anchors", "boot, mono_ms, utc_ms, error_ms, stored_at_s", outer)
    sightings = _by_boot(connection, "sightings", "boot, mono_ms, seen_at_s", outer)
    stored = _by_boot(connection, "clock_points", f"{POINT_COLUMNS}, is_synced", inner)
    replaced, rows, changed = [], [], []
    for stream, boot, first_ms, last_ms in inner:
        points = clock_points(anchors[stream, boot], sightings[stream, boot], max_drift_ppm)
        points = [point for point in points if first_ms <= point.mono_ms <= last_ms]
        if changes := {row[:5] for row in stored[stream, boot] if row[5]} ^ set(points):
            replaced.append((stream, boot, first_ms, last_ms))
            rows += [(stream, boot, *point) for point in points]
            changed += [(stream, boot, point[0]) for point in changes]
    _replace_points(connection, replaced, rows, is_synced=True)
    select(connection, _MARK_ANCHORED, [span[:2] for span in replaced])
    return moved_by(connection, changed)


def retime_by_neighbours(
    connection: Connection, touched: Iterable[BootKey], max_drift_ppm: float
) -> list[Window]:
    """The boots, unsynced or in doubt, that these boots' news has moved."""
    numbers: defaultdict[int, list[int]] = defaultdict(list)
    for stream, boot in touched:
        numbers[stream].append(boot)
    siblings: defaultdict[int, dict[int, int]] = defaultdict(dict)
    in_doubt = set()
    for key, stream, generation, has_doubt in select(
        connection, _SIBLINGS, [(stream,) for stream in numbers]
    ):
        siblings[key][stream] = generation
        if has_doubt:
            in_doubt.add(key)
    # Another generation bears only on a stream's first boots.
    ranges = {stream: (START, START) for key in in_doubt for stream in siblings[key]}
    for key in in_doubt:
        ordered = [boot for boot in numbers[key] if boot < FIRST_UNORDERED_BOOT] or numbers[key]
        ranges[key] = min(ordered), max(ordered)
    asked = [(stream, *span) for stream, span in ranges.items()]
    asked += [(key, START, START) for key in in_doubt if len(siblings[key].keys() & in_doubt) > 1]
    asked += [
        (key, min(loose), max(loose))
        for key in in_doubt
        if (loose := [boot for boot in numbers[key] if boot >= FIRST_UNORDERED_BOOT])
    ]
    boots: defaultdict[int, dict[int, Boot]] = defaultdict(dict)
    stored: dict[BootKey, ClockPoint | None] = {}
    for row in select(connection, _BOOTS, asked):
        stream, boot, place, first, last, known, predates_sightings, *outline = row
        ends = [_point_of(end) for end in (first, last) if end]
        boots[stream][boot] = Boot(BootOutline(*outline), ends, bool(predates_sightings))
        if place <= _REACH_BOOTS:
            stored[stream, boot] = known and _point_of(known)

    found: dict[BootKey, ClockPoint] = {}
    for generations in {tuple(sorted(siblings[key].items())) for key in in_doubt}:
        streams = {generation: stream for stream, generation in generations}
        of_device: dict[BootId, Boot] = {
            (generation, number): boot
            for generation, stream in streams.items()
            for number, boot in boots[stream].items()
        }
        for (generation, number), point in neighbour_points(of_device, max_drift_ppm).items():
            found[streams[generation], number] = point
    moved = [key for key, known in stored.items() if known != found.get(key)]
    windows = [Window(*key, START, END) for key in moved]
    rows = [(*key, *found[key]) for key in moved if key in found]
    _replace_points(connection, windows, rows, is_synced=False)
    return windows


def _point_of(array: Sequence[float]) -> ClockPoint:
    return ClockPoint(int(array[0]), *array[1:])


def _by_boot(
    connection: Connection, table: str, columns: str, spans: Sequence[Sequence[int]]
) -> defaultdict[BootKey, list[Any]]:
    sql = f"""
    SELECT w.stream, w.boot, found.* FROM {_WINDOWS},
    LATERAL (SELECT {columns} FROM {table} WHERE {_WITHIN} OFFSET 0) AS found"""
    found: defaultdict[BootKey, list[Any]] = defaultdict(list)
    for row in select(connection, sql, spans):
        found[row[:2]].append(row[2:])
    return found


def _replace_points(
    connection: Connection,
    spans: Sequence[Sequence[int]],
    rows: Sequence[Sequence[object]],
    is_synced: bool,
) -> None:
    select(connection, _DELETE_POINTS.format(is_synced=is_synced), spans)
    if rows:
        with connection.cursor().copy("COPY clock_points FROM STDIN") as copy:
            for row in rows:
                copy.write_row((*row, is_synced))
