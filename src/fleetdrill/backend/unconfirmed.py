"""Bounds for a boot whose syncs no live message confirms, as after a restore or a long crash.

Such syncs may all be wrong together. They keep their bounds if the real-time clock carried their
time to a boot that was heard live. Otherwise the bounds widen to wherever the boot could lie
between its neighbours.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf

from fleetdrill.backend.anchors import PROMPT_S
from fleetdrill.backend.boots import RTC_GRAIN_S, Boot
from fleetdrill.backend.timestamps import ClockPoint

# A boot is checked against this many on each side, so that the work for each stays bounded.
REACH_UNCONFIRMED = 32
# A network's time can be wrong for hours. Syncs that agree for longer than this stand.
_STANDS_AFTER_MS = 86_400_000


def unconfirmed_points(chain: Sequence[Boot], drift: float) -> Iterator[tuple[int, ClockPoint]]:
    """Of one generation's boots in order: where each doubtful one is, and its widest bounds."""
    for at, boot in enumerate(chain):
        if not boot.points or _stands(boot):
            continue
        following = chain[at : at + 1 + REACH_UNCONFIRMED]
        heard = next((n for n, other in enumerate(following) if _was_heard(other)), None)
        if heard is None or _rtc_carried_the_time(following[: heard + 1], drift):
            continue
        latest_s = following[heard].began[1] - _at_least_s(following[:heard], drift)
        point, mono_ms = boot.points[0], boot.first_mono_ms
        utc_s = point.utc_s + (mono_ms - point.mono_ms) / 1000
        yield at, ClockPoint(mono_ms, utc_s, _earliest_s(chain, at, drift), latest_s, drift)


def _was_heard(boot: Boot) -> bool:
    return bool(boot.points) and boot.outline.seen_offset_s is not None


def _stands(boot: Boot) -> bool:
    synced_ms = boot.points[-1].mono_ms - boot.points[0].mono_ms
    return _was_heard(boot) or boot.predates_sightings or synced_ms >= _STANDS_AFTER_MS


def _rtc_carried_the_time(boots: Sequence[Boot], drift: float) -> bool:
    """Whether each boot that synced found the clock right, as the one before had left it."""
    for earlier, later in pairwise(boot for boot in boots if boot.points):
        found, sync = later.rtc_before_sync, later.points[0]
        if not found or sync.latest_s - sync.earliest_s > 2 * PROMPT_S:
            return False
        slack_s = RTC_GRAIN_S + drift * abs(found.latest_s - earlier.began[0])
        if not found.earliest_s - slack_s <= found.rtc_s <= found.latest_s + slack_s:
            return False
    return True


def _earliest_s(chain: Sequence[Boot], at: int, drift: float) -> float:
    for before in reversed(range(max(0, at - REACH_UNCONFIRMED), at)):
        if chain[before].points and _stands(chain[before]):
            return chain[before].ended_after_s + _at_least_s(chain[before + 1 : at], drift)
    return -inf


def _at_least_s(boots: Sequence[Boot], drift: float) -> float:
    """How long these boots ran."""
    return sum(boot.counted_ms for boot in boots) / 1000 * (1 - drift)
