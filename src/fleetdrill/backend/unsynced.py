"""When a boot that never synced ran: after the boots before it, and before those after it.

Its real-time clock narrows that down if the next boot that synced found the clock still right.
The answer depends only on what is known, never on the order in which it came.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from math import inf

from fleetdrill.backend.boots import RTC_GRAIN_S, Boot, RtcReading
from fleetdrill.backend.timestamps import (
    NEVER_SET_BEFORE_S,
    BootId,
    ClockPoint,
    covering,
    worst_drift,
)
from fleetdrill.backend.unconfirmed import unconfirmed_points
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, MAX_MILLISECONDS

# A boot is timed by this many on each side, so that the work for each stays bounded.
REACH_BOOTS = 100
# A wall clock may be this far ahead of a message's arrival and still serve as a hint.
_HINT_AHEAD_S = 86_400.0


def neighbour_points(
    boots: Mapping[BootId, Boot], max_drift_ppm: float
) -> dict[BootId, ClockPoint]:
    """A point for each of one device's boots that never synced, or whose syncs are in doubt."""
    drift = worst_drift(max_drift_ppm)
    known = sorted(key for key, boot in boots.items() if boot.points or boot.outline.opening)
    ordered = (key for key in known if key[1] < FIRST_UNORDERED_BOOT)
    chains = [list(keys) for _, keys in groupby(ordered, lambda key: key[0])]
    points = {
        chain[at]: point
        for chain in chains
        for at, point in unconfirmed_points([boots[key] for key in chain], drift)
    }
    boots = {
        key: boot._replace(points=covering(boot.points, points.get(key)))
        for key, boot in boots.items()
    }
    older = _Generations([[boots[key] for key in chain] for chain in chains])
    points |= {
        key: _point(boots[key], -inf, inf, drift)
        for key in known
        if key[1] >= FIRST_UNORDERED_BOOT and not boots[key].points
    }
    for chain in chains:
        at = 0
        for is_synced, alike in groupby(chain, lambda key: bool(boots[key].points)):
            keys = list(alike)
            if not is_synced:
                before = boots[chain[at - 1]] if at else None
                after = chain[at + len(keys) : at + len(keys) + 1]
                points.update(_between(before, keys, after, boots, older, drift))
            at += len(keys)
    return points


class _Generations:
    """Generations never overlap, so one that ran at an earlier moment had ended by then."""

    def __init__(self, chains: Sequence[Sequence[Boot]]) -> None:
        synced = [[boot for boot in chain if boot.points] for chain in chains]
        spans_s = sorted((each[-1].began[1], each[-1].ended_after_s) for each in synced if each)
        self._began_s = [began_s for began_s, _ in spans_s]
        self._ended_s = list(accumulate([ended_s for _, ended_s in spans_s], max, initial=-inf))

    def ended_before(self, moment_s: float) -> float:
        return self._ended_s[bisect_left(self._began_s, moment_s)]


def _between(
    before: Boot | None,
    keys: list[BootId],
    after_keys: list[BootId],
    boots: Mapping[BootId, Boot],
    older: _Generations,
    drift: float,
) -> Iterator[tuple[BootId, ClockPoint]]:
    """Unsynced boots in a row, between two that synced."""
    after = boots[after_keys[0]] if after_keys else None
    # Whole milliseconds, so that a sum does not depend on where the row of boots was cut.
    counted_ms = list(accumulate([boots[key].counted_ms for key in keys], initial=0))
    kept_from = _rtc_unbroken_from([*keys, *after_keys], boots, drift) if after else len(keys)
    for at, key in enumerate(keys):
        boot = boots[key]
        earlier = before if at < REACH_BOOTS else None
        later = after if len(keys) - at <= REACH_BOOTS else None
        shown = [earlier.points[-1].drift] if earlier else []
        worst = max([drift, *shown, *([later.points[0].drift] if later else [])])
        earliest_s, latest_s = -inf, inf
        if earlier:
            earliest_s = earlier.ended_after_s
        elif later and at < REACH_BOOTS:
            earliest_s = older.ended_before(later.began[0])
        earliest_s += counted_ms[at] / 1000 * (1 - worst)
        if later:
            latest_s = later.began[1] - (counted_ms[-1] - counted_ms[at]) / 1000 * (1 - worst)
        if later and at >= kept_from and at < REACH_BOOTS:
            last_right = _rtc_at_end(earlier) if earlier else _rtc_as_new(keys[0], boots[keys[0]])
            if last_right and (window := _by_rtc(last_right, boot, later, worst)):
                low_s, high_s = max(earliest_s, window[0]), min(latest_s, window[1])
                if low_s <= high_s:
                    earliest_s, latest_s = low_s, high_s
        yield key, _point(boot, earliest_s, latest_s, worst)


def _rtc_unbroken_from(keys: list[BootId], boots: Mapping[BootId, Boot], drift: float) -> int:
    """From which of these boots on nothing can have set the clock, up to the start of the last.

    A missing boot or block could hold a sync, and the clock that it set would vouch for nothing.
    """
    for at in range(len(keys) - 1, 0, -1):
        own, following = boots[keys[at - 1]].outline, boots[keys[at]].outline.first_block
        if not (own.first_block and own.last_block and following):
            return at
        _, _, first_mono_ms, first_wall_ms = own.first_block
        sequence, _, mono_ms, wall_ms = own.last_block
        counted_ms = mono_ms - first_mono_ms
        step_ms = abs(wall_ms - first_wall_ms - counted_ms)
        if (
            (keys[at - 1][1] + 1, sequence + 1) != (keys[at][1], following[0])
            or step_ms > RTC_GRAIN_S * 1000 + 2 * drift * counted_ms
            or following[3] < wall_ms
        ):
            return at
    return 0


def _rtc_at_end(boot: Boot) -> RtcReading:
    point, block = boot.points[-1], boot.outline.last_block
    if block and block[2] > point.mono_ms:
        return RtcReading(block[3] / 1000, *point.window_at(block[2]))
    return RtcReading(point.utc_s, point.earliest_s, point.latest_s)  # the sync set it


def _rtc_as_new(key: BootId, boot: Boot) -> RtcReading | None:
    """A first boot's clock, supposed right. Were it not, it would not be right later either."""
    if key[1] > 1 or not (opening := boot.outline.opening):
        return None
    return RtcReading(*[opening[1] / 1000] * 3)


def _by_rtc(start: RtcReading, boot: Boot, after: Boot, drift: float) -> tuple[float, float] | None:
    """The bounds of a boot's first sample, if the clock lost or gained no more than its drift.

    They also hold if it stood still for a moment too short to show.
    """
    assert boot.outline.opening
    if not (end := after.rtc_before_sync):
        return None
    rtc_s = boot.outline.opening[1] / 1000
    ran_s = end.rtc_s - start.rtc_s
    slack_s = ran_s * drift + RTC_GRAIN_S
    if not (
        start.rtc_s <= rtc_s <= end.rtc_s
        and end.earliest_s - start.latest_s - slack_s <= ran_s
        and ran_s <= end.latest_s - start.earliest_s + slack_s
    ):
        return None
    return (
        start.earliest_s + (rtc_s - start.rtc_s) * (1 - drift) - RTC_GRAIN_S,
        end.latest_s - (end.rtc_s - rtc_s) * (1 - drift) + RTC_GRAIN_S,
    )


def _point(boot: Boot, earliest_s: float, latest_s: float, drift: float) -> ClockPoint:
    """The estimate is the first hint that is inside the bounds: arrival, then the wall clock."""
    assert boot.outline.opening
    mono_ms, wall_ms, stored_at_s = boot.outline.opening
    seen_s = boot.outline.seen_offset_s
    hints_s = [] if seen_s is None else [seen_s + mono_ms / 1000]
    if wall_ms / 1000 <= stored_at_s + _HINT_AHEAD_S or stored_at_s < NEVER_SET_BEFORE_S:
        hints_s.append(wall_ms / 1000)
    utc_s = next((hint_s for hint_s in hints_s if earliest_s <= hint_s <= latest_s), None)
    if utc_s is None:
        bounds_s = [bound for bound in (earliest_s, latest_s) if abs(bound) < inf]
        ended_on_arrival_s = stored_at_s - (boot.last_mono_ms - mono_ms) / 1000
        utc_s = sum(bounds_s) / len(bounds_s) if bounds_s else ended_on_arrival_s
    utc_s = min(max(utc_s, 0.0), MAX_MILLISECONDS / 1000)
    return ClockPoint(int(mono_ms), utc_s, earliest_s, latest_s, drift)
