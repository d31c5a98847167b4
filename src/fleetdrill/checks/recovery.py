"""How soon after each return live data was back, and history was whole."""

from bisect import bisect_left
from dataclasses import dataclass, field
from math import inf

import numpy as np

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence, Fact, Floats, Return
from fleetdrill.units import iso_time, show_duration

USUAL_LIVE_WITHIN_S = 60.0
# Arrival times may be cut to whole seconds.
_ROUNDING_S = 1.0


@dataclass
class Arrivals:
    """All of a device's samples, in the order they were taken."""

    taken_s: Floats
    # When the first of its readings arrived, and when the last did.
    first_s: Floats
    whole_s: Floats
    lost_from_s: float  # when the first lost reading was taken


@dataclass
class Recovery:
    """Each list has a figure for each return that tested the clause. Infinity is never."""

    live_s: list[float] = field(default_factory=list)
    history_s: list[float] = field(default_factory=list)
    # From each departure to the next fresh reading.
    unseen: list[tuple[float, float]] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)


def live_within_s(contract: Contract) -> float:
    return USUAL_LIVE_WITHIN_S if contract.live_within is None else contract.live_within


def time_recovery(arrivals: Arrivals, evidence: Evidence, contract: Contract) -> Recovery:
    recovery, taken_s = Recovery(), arrivals.taken_s
    ages_s = arrivals.first_s - taken_s
    contradiction = _contradiction(arrivals, ages_s, evidence)
    if contradiction:
        recovery.doubts = dict.fromkeys(("live_within", "history_within"), contradiction)
    # A millisecond of slack, because an export rounds both times.
    fresh_s = np.sort(arrivals.first_s[ages_s <= contract.fresh_within + 1e-3]).tolist()
    all_whole_s = np.maximum.accumulate(arrivals.whole_s)
    for back in evidence.returns:
        end = int(taken_s.searchsorted(back.at_s))
        waited_s = evidence.observed_until_s - back.at_s
        whole_s = max(0.0, float(all_whole_s[end - 1]) - back.at_s) if end else 0.0
        if whole_s < inf or arrivals.lost_from_s < back.at_s or _past(contract, waited_s):
            recovery.history_s.append(whole_s)
        else:
            recovery.doubts["history_within"] = _too_early("history is not whole", waited_s)

        at = bisect_left(fresh_s, back.at_s - 1e-3)
        # An arrival that was cut to whole seconds can seem to come just before the return.
        at -= at > 0 and fresh_s[at - 1] == back.at_s // 1 > back.away_from_s + _ROUNDING_S
        seen_s = fresh_s[at] if at < len(fresh_s) else inf
        recovery.unseen.append((back.away_from_s, seen_s))
        owed_s = back.at_s
        if end and taken_s[end - 1] < back.away_from_s and arrivals.first_s[end - 1] < back.at_s:
            # Nothing was missed, so nothing is owed before the next sample.
            owed_s = float(taken_s[end]) if end < len(taken_s) else inf
        if (
            contradiction
            or owed_s == inf
            or not _tests_live(back, owed_s, seen_s, evidence, contract)
        ):
            continue
        next_s = float(taken_s[end]) if end < len(taken_s) else inf
        limit_s = live_within_s(contract)
        if evidence.is_event_driven and owed_s + limit_s < seen_s <= next_s + limit_s:
            recovery.doubts["live_within"] = (
                f"{evidence.device} keeps no steady period, and read nothing soon after its return"
            )
        elif seen_s < inf or evidence.observed_until_s - owed_s >= limit_s:
            recovery.live_s.append(max(0.0, seen_s - owed_s))
        else:
            recovery.doubts["live_within"] = _too_early("no fresh reading has come", waited_s)
    return recovery


def tenths_drained_s(arrivals: Arrivals, back: Return) -> tuple[float, ...]:
    """How long after a return each tenth of its backlog was whole, for those that ever were."""
    first, end = arrivals.taken_s.searchsorted(back[:2])
    if first == end:
        return ()
    tenths = (np.arange(1, 11) * (end - first) - 1) // 10
    waits_s = (np.sort(arrivals.whole_s[first:end])[tenths] - back.at_s).clip(0)
    return tuple(waits_s[waits_s < inf].round(1).tolist())


def _past(contract: Contract, waited_s: float) -> bool:
    return waited_s >= (inf if contract.history_within is None else contract.history_within)


def _tests_live(
    back: Return, owed_s: float, seen_s: float, evidence: Evidence, contract: Contract
) -> bool:
    """Not if the network went again before the limit, or a restore erased what came in time."""
    due_s = owed_s + live_within_s(contract)
    if any(from_s < min(due_s, seen_s) and back.at_s < to_s for from_s, to_s in evidence.erased):
        return False
    return seen_s <= back.until_s or back.until_s >= due_s


def _too_early(what: str, waited_s: float) -> str:
    ends = f"{show_duration(waited_s)} after" if waited_s > 0 else "before"
    return f"{what}, but the export ends {ends} the network's return, too early to tell"


def _contradiction(arrivals: Arrivals, ages_s: Floats, evidence: Evidence) -> str | None:
    """Why the times of arrival cannot all be right."""
    if Fact.TRUTH in evidence.known and (early_s := -ages_s.min(initial=0)) > _ROUNDING_S:
        early = show_duration(early_s)
        return f"a reading arrived {early} before it was taken, so the backend's clock is behind"
    for away_s, back_s in evidence.absences:
        first, end = arrivals.taken_s.searchsorted((away_s, back_s))
        # A clock that is ahead can date a reading from before the outage inside it.
        first_s = arrivals.first_s[first:end]
        if (came_s := first_s.min(initial=inf, where=first_s >= away_s)) < back_s - _ROUNDING_S:
            return f"a reading arrived at {iso_time(came_s)}, while {evidence.device} was dark"
    return None
