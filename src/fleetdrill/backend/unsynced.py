"""When a boot that never synced ran: after the boots before it, and before those after it.

Its real-time clock narrows that down if the next boot that synced found the clock still right.
The answer depends only on what is known, never on the order in which it came.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from math import inf
from typing import NamedTuple

from fleetdrill.backend.ledger import LiveRow, Sighting
from fleetdrill.backend.timestamps import NEVER_SET_BEFORE_S, BootId, ClockPoint, worst_drift
from fleetdrill.wire.blocks import Block
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, MAX_MILLISECONDS

# A boot is timed by this many on each side, so that the work for each stays bounded.
REACH_BOOTS = 100
# Many real-time clocks count whole seconds.
_RTC_GRAIN_S = 1.0
# A wall clock may be this far ahead of a message's arrival and still serve as a hint.
_HINT_AHEAD_S = 86_400.0


class BootOutline(NamedTuple):
    """The two ends of a boot. Each part is the least or the greatest over the boot's messages."""

    # The counter, the wall clock and the time of storing, at the first sample.
    opening: Sequence[float] | None = None
    last_mono_ms: int | None = None
    # The sequence of a block; and the number, counter and wall clock of its first sample.
    first_block: Sequence[int] | None = None
    last_block: Sequence[int] | None = None
    # The least that a live message's arrival was ahead of its counter.
    seen_offset_s: float | None = None


class Boot(NamedTuple):
    outline: BootOutline
    # The points of its clock, or just the first and the last. Empty if it never synced.
    points: Sequence[ClockPoint]

    @property
    def first_mono_ms(self) -> int:
        counts_ms = [point.mono_ms for point in self.points[:1]]
        return min(counts_ms + [int(ms) for ms in (self.outline.opening or ())[:1]])

    @property
    def last_mono_ms(self) -> int:
        return max(self.outline.last_mono_ms or 0, self.points[-1].mono_ms if self.points else 0)

    @property
    def began(self) -> tuple[float, float]:
        return self.points[0].window_at(self.first_mono_ms)

    @property
    def ended_after_s(self) -> float:
        return self.points[-1].window_at(self.last_mono_ms)[0]


def outline_of(
    blocks: Sequence[tuple[Block, float]], live: Sequence[LiveRow], sightings: Sequence[Sighting]
) -> BootOutline:
    """Each block comes with the time of its storing."""
    openings = [(block.mono_ms, block.wall_ms, at_s) for block, at_s in blocks]
    for _, _, mono_ms, wall_ms, at_s, newest, _, apart_ms, every_s, earlier in live:
        back = len(earlier) // len(newest)
        openings.append(
            (mono_ms - back * apart_ms, wall_ms - back * apart_ms, at_s - back * every_s)
        )
    ends_ms = [b.mono_ms + (b.samples - 1) * b.period_ms for b, _ in blocks]
    heads = [(b.sequence, b.first_sample, b.mono_ms, b.wall_ms) for b, _ in blocks]
    offsets_s = [at_s - ms / 1000 for _, ms, at_s in sightings if at_s >= NEVER_SET_BEFORE_S]
    return BootOutline(
        min(openings, default=None),
        max(ends_ms + [row[2] for row in live], default=None),
        min(heads, default=None),
        max(heads, default=None),
        min(offsets_s, default=None),
    )


def unsynced_points(boots: Mapping[BootId, Boot], max_drift_ppm: float) -> dict[BootId, ClockPoint]:
    """A point for each of one device's boots that has samples and no point."""
    drift = worst_drift(max_drift_ppm)
    known = sorted(key for key, boot in boots.items() if boot.points or boot.outline.opening)
    ordered = (key for key in known if key[1] < FIRST_UNORDERED_BOOT)
    chains = [list(keys) for _, keys in groupby(ordered, lambda key: key[0])]
    older = _Generations([[boots[key] for key in chain] for chain in chains])
    points = {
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
    spans_s = [(boots[key].last_mono_ms - boots[key].first_mono_ms) / 1000 for key in keys]
    # Whole milliseconds, so that a sum does not depend on where the row of boots was cut.
    counted_ms = list(accumulate([round(span_s * 1000) for span_s in spans_s], initial=0))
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
            or step_ms > _RTC_GRAIN_S * 1000 + 2 * drift * counted_ms
            or following[3] < wall_ms
        ):
            return at
    return 0


class _RtcReading(NamedTuple):
    """What the real-time clock read at a moment whose true time is known."""

    rtc_s: float
    earliest_s: float
    latest_s: float


def _rtc_at_end(boot: Boot) -> _RtcReading:
    point, block = boot.points[-1], boot.outline.last_block
    if block and block[2] > point.mono_ms:
        return _RtcReading(block[3] / 1000, *point.window_at(block[2]))
    return _RtcReading(point.utc_s, point.earliest_s, point.latest_s)  # the sync set it


def _rtc_as_new(key: BootId, boot: Boot) -> _RtcReading | None:
    """A first boot's clock, supposed right. Were it not, it would not be right later either."""
    if key[1] > 1 or not (opening := boot.outline.opening):
        return None
    return _RtcReading(*[opening[1] / 1000] * 3)


def _by_rtc(
    start: _RtcReading, boot: Boot, after: Boot, drift: float
) -> tuple[float, float] | None:
    """The bounds of a boot's first sample, if the clock lost or gained no more than its drift.

    They also hold if it stood still for a moment too short to show.
    """
    assert boot.outline.opening
    assert after.outline.first_block
    (_, sample, mono_ms, wall_ms), sync = after.outline.first_block, after.points[0]
    is_set_by_sync = wall_ms - mono_ms == round(sync.utc_s * 1000) - sync.mono_ms
    if sample or mono_ms > sync.mono_ms or is_set_by_sync:
        return None
    end, rtc_s = (
        _RtcReading(wall_ms / 1000, *sync.window_at(mono_ms)),
        boot.outline.opening[1] / 1000,
    )
    ran_s = end.rtc_s - start.rtc_s
    slack_s = ran_s * drift + _RTC_GRAIN_S
    if not (
        start.rtc_s <= rtc_s <= end.rtc_s
        and end.earliest_s - start.latest_s - slack_s <= ran_s
        and ran_s <= end.latest_s - start.earliest_s + slack_s
    ):
        return None
    return (
        start.earliest_s + (rtc_s - start.rtc_s) * (1 - drift) - _RTC_GRAIN_S,
        end.latest_s - (end.rtc_s - rtc_s) * (1 - drift) + _RTC_GRAIN_S,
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
