"""Which of a boot's time syncs to believe: each is checked against its arrival and its neighbours.

Two anchors that disagree by more than a crystal drifts mean a bad sync, or a counter that drifts
far more than it should. A sync that the evidence refutes is left out. Where the evidence does not
decide, both stay, with bounds wide enough for either. The backend's own clock can be wrong too,
so arrival alone never overrules two syncs that agree, unless they are a year out.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from fleetdrill.backend.ledger import Sighting, StoredAnchor
from fleetdrill.backend.timestamps import NEVER_SET_BEFORE_S, ClockPoint, worst_drift

# A counter that runs 10% slow misses a ninth of a second in each of its own.
WILDEST_DRIFT = 0.125
# How many anchors on each side an anchor is compared with.
NEIGHBOURS = 4
_CRYSTAL_DRIFT = 1e-3
# A message that nothing holds up arrives within this time.
PROMPT_S = 5.0
# Two anchors that agree over this long show that the counter keeps time.
_STEADY_OVER_S = 600.0
_YEAR_S = 365 * 86_400.0
_DRIFT_MARGIN = 1.25


@dataclass(slots=True)
class _Sync:
    mono_ms: int
    utc_s: float
    error_s: float
    offset_s: float  # UTC less the counter
    # For each arrival of this anchor: the counted seconds from it to the message, and the offset
    # that the arrival gives. The first is its commit, and any others are live messages.
    arrivals: list[tuple[float, float]]
    agreeing: list["_Sync"] = field(default_factory=list)

    def apart_s(self, other: "_Sync") -> float:
        return abs(other.mono_ms - self.mono_ms) / 1000

    def jump_s(self, other: "_Sync") -> float:
        return abs(other.offset_s - self.offset_s)

    def agrees(self, other: "_Sync", drift: float) -> bool:
        return self.jump_s(other) <= self.error_s + other.error_s + drift * self.apart_s(other)

    def explains(self, other: "_Sync") -> bool:
        """Whether, by this anchor, a message that carried the other arrived as it was made."""
        within_s = PROMPT_S + self.error_s
        return any(abs(offset_s - self.offset_s) <= within_s for _, offset_s in other.arrivals)

    @property
    def lead_s(self) -> float:
        """At least how far this anchor is ahead of the backend's clock."""
        leads_s = [
            self.offset_s - at_s - WILDEST_DRIFT * since_s for since_s, at_s in self.arrivals
        ]
        return max(leads_s) - self.error_s

    @property
    def is_possible(self) -> bool:
        is_unset = self.utc_s < NEVER_SET_BEFORE_S and self.arrivals[0][1] < inf
        return not is_unset and max(self.lead_s, self.live_lag_s) < _YEAR_S

    @property
    def is_ahead(self) -> bool:
        return self.lead_s > PROMPT_S

    @property
    def is_prompt(self) -> bool:
        return self.explains(self) and not self.is_ahead

    @property
    def is_steady(self) -> bool:
        return any(self.apart_s(other) >= _STEADY_OVER_S for other in self.agreeing)

    @property
    def live_lag_s(self) -> float:
        """How late its promptest message came, if it is right; 0 if none of them was live."""
        if len(self.arrivals) == 1:
            return 0.0
        return min([offset_s for _, offset_s in self.arrivals]) - self.offset_s


def clock_points(
    anchors: Sequence[StoredAnchor], sightings: Sequence[Sighting], max_drift_ppm: float
) -> list[ClockPoint]:
    """The points of one boot's clock, in order. There are none if no anchor can be right."""
    drift = worst_drift(max_drift_ppm)
    usual = min(drift, _CRYSTAL_DRIFT)
    syncs = _syncs(anchors, sightings)
    syncs = [each for each in syncs if each.is_possible]
    if len(syncs) > 1 and all(a.agrees(b, usual) and not b.is_ahead for a, b in pairwise(syncs)):
        behind_s = _behind_s(syncs)
        return [_point(each, 0.0, behind_s, drift) for each in syncs]
    for at, each in enumerate(syncs):
        each.agreeing = [other for other in _around(syncs, at) if each.agrees(other, usual)]
    kept = [
        each
        for at, each in enumerate(syncs)
        if not any(
            _refutes(other, each) for other in _around(syncs, at) if not each.agrees(other, usual)
        )
    ] or syncs
    return [_doubted_point(kept, at, usual, drift) for at in range(len(kept))]


def _syncs(anchors: Sequence[StoredAnchor], sightings: Sequence[Sighting]) -> list[_Sync]:
    syncs = []
    for _, mono_ms, utc_ms, error_ms, at_s in sorted(anchors, key=lambda anchor: anchor[:4]):
        stored_s = at_s - mono_ms / 1000 if at_s and at_s >= NEVER_SET_BEFORE_S else inf
        offset_s = (utc_ms - mono_ms) / 1000
        syncs.append(_Sync(mono_ms, utc_ms / 1000, error_ms / 1000, offset_s, [(0.0, stored_s)]))
    counts_ms = [each.mono_ms for each in syncs]
    for _, mono_ms, at_s in sightings:
        if (after := bisect_right(counts_ms, mono_ms)) and at_s >= NEVER_SET_BEFORE_S:
            since_s = (mono_ms - counts_ms[after - 1]) / 1000
            syncs[after - 1].arrivals.append((since_s, at_s - mono_ms / 1000))
    return syncs


def _around(syncs: list[_Sync], at: int) -> list[_Sync]:
    return syncs[max(0, at - NEIGHBOURS) : at] + syncs[at + 1 : at + 1 + NEIGHBOURS]


def _encloses(outer: _Sync, inner: _Sync) -> bool:
    """Whether an anchor that agrees with `outer` lies on the other side of `inner`."""
    return any(
        (other.mono_ms - inner.mono_ms) * (outer.mono_ms - inner.mono_ms) < 0
        for other in outer.agreeing
    )


def _refutes(rival: _Sync, sync: _Sync) -> bool:
    """Given two anchors that disagree, whether the first shows the second to be a bad sync."""
    if sync.is_prompt and not rival.is_prompt:
        return False
    if sync.is_ahead and not rival.is_ahead and (rival.is_prompt or not sync.is_steady):
        return True
    # Where two camps take turns, each encloses the other, and that decides nothing.
    take_turns = any(_encloses(sync, other) for other in (rival, *rival.agreeing))
    is_enclosed = _encloses(rival, sync) and (rival.is_prompt or not take_turns)
    if is_enclosed or sync.is_prompt:
        return is_enclosed
    if rival.is_prompt and (rival.is_steady or not rival.agrees(sync, WILDEST_DRIFT)):
        return True
    return rival.explains(sync) or (rival.is_steady and not sync.agreeing)


def _point(sync: _Sync, earlier_s: float, later_s: float, drift: float) -> ClockPoint:
    utc_s, error_s = sync.utc_s, sync.error_s
    return ClockPoint(
        sync.mono_ms, utc_s, utc_s - error_s - earlier_s, utc_s + error_s + later_s, drift
    )


def _doubted_point(syncs: list[_Sync], at: int, usual: float, drift: float) -> ClockPoint:
    sync, near = syncs[at], syncs[max(0, at - NEIGHBOURS) : at + 1 + NEIGHBOURS]
    disputes = [(one, other) for one, other in pairwise(near) if not one.agrees(other, usual)]
    for one, other in disputes:
        if one.agrees(other, WILDEST_DRIFT) and (apart_s := one.apart_s(other)):
            shown = (one.jump_s(other) + one.error_s + other.error_s) / apart_s
            drift = max(drift, min(WILDEST_DRIFT, _DRIFT_MARGIN * shown))
    doubt_s = 0.0
    for one, other in disputes:
        if one.agrees(other, WILDEST_DRIFT) and (sync.is_prompt or _is_in_line(syncs, at)):
            doubt_s = max(doubt_s, min(one.jump_s(other), PROMPT_S))
        elif sync is one or sync is other or not sync.is_prompt:
            pairs = (one, other), (sync, one), (sync, other)
            doubt_s = max(doubt_s, *(a.jump_s(b) + drift * a.apart_s(b) for a, b in pairs))
    if sync.is_ahead:
        ahead_s = max(2 * sync.lead_s, sync.offset_s - min(at_s for _, at_s in sync.arrivals))
        point = _point(sync, max(doubt_s, ahead_s + PROMPT_S), doubt_s, drift)
        return point if sync.is_steady else point._replace(utc_s=sync.utc_s - sync.lead_s)
    return _point(sync, doubt_s, max(doubt_s, _behind_s([sync, *sync.agreeing])), drift)


def _behind_s(agreeing: Sequence[_Sync]) -> float:
    """How far these anchors may all be behind: even their promptest live message was so late."""
    if any(each.is_prompt for each in agreeing):
        return 0.0
    lag_s = min((each.live_lag_s for each in agreeing if each.live_lag_s > 0), default=0.0)
    return lag_s and lag_s + PROMPT_S


def _is_in_line(syncs: list[_Sync], at: int) -> bool:
    """Whether it is one of three anchors in a row that show one rate."""
    near = syncs[max(0, at - 2) : at + 3]
    for first, middle, last in zip(near, near[1:], near[2:], strict=False):
        span_s = first.apart_s(last)
        if not span_s or not 0.1 < (share := first.apart_s(middle) / span_s) < 0.9:
            continue
        expected_s = first.offset_s + share * (last.offset_s - first.offset_s)
        if abs(middle.offset_s - expected_s) <= first.error_s + middle.error_s + last.error_s:
            return True
    return False
