"""Finding the excursions that only history shows, in the transaction that stores that history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fleetdrill.backend.anchors import NEIGHBOURS, clock_points
from fleetdrill.backend.database import Database
from fleetdrill.backend.events import Notice, late_excursion_notice
from fleetdrill.backend.ledger import ExcursionSegment
from fleetdrill.backend.timestamps import BootClock
from fleetdrill.wire.channels import Channel
from fleetdrill.wire.excursions import apart_from_s, counts_from_s

_OWN = "stream = ? AND boot = ? AND channel = ?"
_NEAR = f"""
SELECT in_history, first_mono_ms, last_mono_ms, told_at_s FROM followed_excursions
WHERE {_OWN} AND last_mono_ms > ? AND first_mono_ms < ?
UNION ALL SELECT 0, since_mono_ms, since_mono_ms, paged_at_s FROM pages
WHERE {_OWN} AND since_mono_ms > ? AND since_mono_ms < ?"""
_FORGET = f"DELETE FROM followed_excursions WHERE {_OWN} AND in_history = 1 AND first_mono_ms = ?"
_ANCHORS = "SELECT boot, mono_ms, utc_ms, error_ms, stored_at_s FROM anchors WHERE stream = ?"


@dataclass
class _Stretch:
    first_ms: int
    last_ms: int
    told_at_s: float | None
    segments: list[ExcursionSegment]


def late_excursions(
    db: Database,
    device: str,
    key: int,
    segments: Sequence[ExcursionSegment],
    described: Channel | None,
    max_drift_ppm: float,
    now_s: float,
) -> Iterator[Notice]:
    """A notice for each untold excursion among new segments of one boot's channel."""
    own = key, segments[0].boot, segments[0].channel
    apart_ms = round(1000 * apart_from_s(max(each.period_ms for each in segments) / 1000))
    stretches = [_Stretch(s.first_mono_ms, s.last_mono_ms, None, [s]) for s in segments]
    reach_ms = (
        min(each.first_ms for each in stretches) - apart_ms,
        max(each.last_ms for each in stretches) + apart_ms,
    )
    near = db.execute(_NEAR, (*own, *reach_ms) * 2).fetchall()
    known = [
        _Stretch(first, last, told, []) for in_history, first, last, told in near if in_history
    ]
    paged = [row[1:] for row in near if row[3] is not None and not row[0]]
    joined = _joined(known + stretches, apart_ms)
    late = []
    for each in joined:
        for first_ms, last_ms, paged_at_s in paged:
            if first_ms < each.last_ms + apart_ms and each.first_ms < last_ms + apart_ms:
                each.told_at_s = paged_at_s
        if each.segments and each.told_at_s is None:
            lasted_s = (each.last_ms - each.first_ms) / 1000
            if lasted_s >= counts_from_s(each.segments[0].alarm_after_s):
                each.told_at_s = now_s
                late.append(each)
    if known:
        db.executemany(
            _FORGET,
            [(*own, each.first_ms) for each in known],
        )
    rows = [(*own, 1, each.first_ms, each.last_ms, None, None, each.told_at_s) for each in joined]
    db.append("followed_excursions", rows)
    clock = _clock(db, key, own[1], reach_ms, max_drift_ppm) if late else None
    for each in late:
        span_s = None
        if clock:
            start_s, end_s = clock.times(np.array([each.first_ms, each.last_ms]) / 1000)[0].tolist()
            span_s = start_s, end_s
        extremes = (
            min(segment.lowest_celsius for segment in each.segments),
            max(segment.highest_celsius for segment in each.segments),
        )
        yield late_excursion_notice(device, each.segments[0], span_s, extremes, described)


def _joined(stretches: list[_Stretch], apart_ms: int) -> list[_Stretch]:
    joined: list[_Stretch] = []
    for each in sorted(stretches, key=lambda each: each.first_ms):
        if not joined or each.first_ms - joined[-1].last_ms >= apart_ms:
            joined.append(_Stretch(each.first_ms, each.last_ms, None, []))
        last = joined[-1]
        last.last_ms = max(last.last_ms, each.last_ms)
        last.told_at_s = each.told_at_s if last.told_at_s is None else last.told_at_s
        last.segments += each.segments
    return joined


def _clock(
    db: Database, key: int, boot: int, reach_ms: tuple[int, int], max_drift_ppm: float
) -> BootClock | None:
    """From the anchors around a stretch. None for a boot that has not synced."""
    anchors = [
        row
        for side in ("< ? ORDER BY mono_ms DESC", ">= ? ORDER BY mono_ms")
        for row in db.execute(
            f"{_ANCHORS} AND boot = ? AND mono_ms {side} LIMIT {2 * NEIGHBOURS}",
            (key, boot, reach_ms[0]),
        ).fetchall()
    ]
    points = clock_points(anchors, (), max_drift_ppm)
    return BootClock(points) if points else None
