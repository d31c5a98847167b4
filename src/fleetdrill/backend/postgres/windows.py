"""Reading just enough of the ledger to work out a stretch of readings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fleetdrill.backend.ledger import LiveRow, first_of_run, readable_block
from fleetdrill.backend.postgres.connecting import Connection
from fleetdrill.backend.readings import BootMessages
from fleetdrill.backend.store import BLOCK_COLUMNS, LIVE_COLUMNS
from fleetdrill.backend.timestamps import ClockPoint, covering
from fleetdrill.wire.blocks import MAX_READINGS

# Before and beyond every sample number and every count of milliseconds.
START, END = -1, 2**60


class Window(NamedTuple):
    """Samples of one boot, both ends included."""

    stream: int
    boot: int
    first: int
    last: int


def select(connection: Connection, sql: str, rows: Sequence[Sequence[int]]) -> list[Any]:
    """Run a query that takes the columns of `rows` as arrays."""
    if not rows:
        return []
    arrays = ["{" + ",".join(map(str, column)) + "}" for column in zip(*rows, strict=True)]
    table = f"unnest({', '.join(['%s::bigint[]'] * len(arrays))}) WITH ORDINALITY"
    cursor = connection.execute(sql.format(rows=table), arrays, binary=True)
    return cursor.fetchall() if cursor.description else []


def joined(windows: Iterable[Window]) -> list[Window]:
    apart: list[Window] = []
    for window in sorted(windows):
        if apart and apart[-1][:2] == window[:2] and window.first <= apart[-1].last + 1:
            apart[-1] = apart[-1]._replace(last=max(apart[-1].last, window.last))
        else:
            apart.append(window)
    return apart


# A time depends on the nearest point on each side, and on no other.
_REACH = f"""LATERAL (SELECT
    coalesce((SELECT max(mono_ms) FROM clock_points
              WHERE stream = w.stream AND boot = w.boot AND mono_ms < w.first), {START}) AS from_ms,
    coalesce((SELECT min(mono_ms) FROM clock_points
              WHERE stream = w.stream AND boot = w.boot AND mono_ms > w.last), {END}) AS to_ms
    OFFSET 0) AS reach"""
# How many messages of a run came before its newest.
_BACK = "length(earlier) / length(celsius)"
_WINDOWS = "{rows} AS w (stream, boot, first, last, number)"
_MOVED = f"""
SELECT w.stream, w.boot, moved.* FROM {_WINDOWS}, {_REACH}, LATERAL (
    SELECT min(first_sample), max(last_sample) FROM (
        SELECT first_sample, last_sample FROM block_spans WHERE stream = w.stream
            AND boot = w.boot AND last_mono_ms >= from_ms AND first_mono_ms <= to_ms
        UNION ALL SELECT sample, sample FROM live
            WHERE stream = w.stream AND boot = w.boot AND mono_ms BETWEEN from_ms AND to_ms
        UNION ALL SELECT sample - {_BACK} * stride, sample FROM live
            WHERE stream = w.stream AND boot = w.boot AND stride > 0
            AND mono_ms >= from_ms AND mono_ms - {_BACK} * stride_ms <= to_ms
    ) AS messages HAVING count(*) > 0
) AS moved"""
_BLOCKS = f"""
SELECT number, first_mono_ms, last_mono_ms, found.* FROM {_WINDOWS}, LATERAL (
    SELECT * FROM block_spans WHERE stream = w.stream AND boot = w.boot
        AND last_sample BETWEEN w.first AND w.last + {MAX_READINGS} AND first_sample <= w.last
    OFFSET 0
) AS span, LATERAL (
    SELECT false, {BLOCK_COLUMNS} FROM blocks
        WHERE stream = w.stream AND sequence = span.sequence
    UNION ALL SELECT true, {BLOCK_COLUMNS} FROM block_conflicts
        WHERE stream = w.stream AND sequence = span.sequence
    OFFSET 0
) AS found"""
_LIVE = f"""
SELECT number, found.* FROM {_WINDOWS}, LATERAL (
    SELECT {LIVE_COLUMNS} FROM live
    WHERE stream = w.stream AND boot = w.boot AND sample BETWEEN w.first AND w.last
    UNION ALL SELECT {LIVE_COLUMNS} FROM live
    WHERE stream = w.stream AND boot = w.boot AND stride > 0
        AND sample > w.last AND sample - {_BACK} * stride <= w.last
    OFFSET 0
) AS found"""
POINT_COLUMNS = "mono_ms, utc_s, earliest_s, latest_s, drift"
_POINTS = f"""
SELECT DISTINCT w.stream, w.boot, found.* FROM {_WINDOWS}, {_REACH}, LATERAL (
    SELECT is_synced, {POINT_COLUMNS} FROM clock_points
    WHERE stream = w.stream AND boot = w.boot AND mono_ms BETWEEN from_ms AND to_ms
    UNION ALL SELECT is_synced, {POINT_COLUMNS} FROM clock_points
    WHERE stream = w.stream AND boot = w.boot AND NOT is_synced OFFSET 0
) AS found"""


def moved_by(connection: Connection, points: Iterable[tuple[int, int, int]]) -> list[Window]:
    """The samples whose times change as these points come or go: stream, boot and counter."""
    spans = [(stream, boot, mono_ms, mono_ms) for stream, boot, mono_ms in points]
    return [Window(*row) for row in select(connection, _MOVED, spans)]


def load(
    connection: Connection, windows: Sequence[Window]
) -> dict[tuple[int, int], tuple[BootMessages, list[ClockPoint]]]:
    """For each stream and boot, every message that touches a window, and the points for them."""
    keys = [(window.stream, window.boot) for window in windows]
    blocks: defaultdict[tuple[int, int], set[tuple[bool, int, float, bytes]]] = defaultdict(set)
    live: defaultdict[tuple[int, int], set[LiveRow]] = defaultdict(set)
    counts_ms: defaultdict[int, list[int]] = defaultdict(list)
    for number, first_ms, last_ms, *row in select(connection, _BLOCKS, windows):
        blocks[keys[number - 1]].add(tuple(row))
        counts_ms[number - 1] += first_ms, last_ms
    for row in select(connection, _LIVE, windows):
        live[keys[row[0] - 1]].add(row[1:])
        counts_ms[row[0] - 1] += first_of_run(row[1:])[2], row[3]

    points: defaultdict[tuple[int, int], list[ClockPoint]] = defaultdict(list)
    spans_ms = [(*keys[at], min(counts), max(counts)) for at, counts in counts_ms.items()]
    from_neighbours: dict[tuple[int, int], ClockPoint] = {}
    for stream, boot, is_synced, *point in select(connection, _POINTS, spans_ms):
        if is_synced:
            points[stream, boot].append(ClockPoint(*point))
        else:
            from_neighbours[stream, boot] = ClockPoint(*point)
    loaded = {}
    for key in [*points, *from_neighbours.keys() - points.keys()]:
        of_boot = covering(points[key], from_neighbours.get(key))
        # The other side of a conflict may belong to another boot.
        own = [
            (block, at_s)
            for _, _, at_s, payload in sorted(blocks[key])
            if (block := readable_block(payload)) and block.boot == key[1]
        ]
        if own or live[key]:
            loaded[key] = BootMessages(own, sorted(live[key])), of_boot
    return loaded
