"""The period that a series keeps at each step, if it keeps one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Flags, Floats
from fleetdrill.tables.sampling import Stretch, is_regular, steady_stretches, usual_step_s

# A step within this share of a period is one period long.
JITTER = 0.25
_MOSTLY = 0.8
# It takes this many steps with the network up to show a period.
_LEAST_STEPS = 3


class Periods(NamedTuple):
    """Each array has an entry for each step."""

    period_s: Floats
    # A slower rate that could as well be regular loss, and a faster one that could be copies.
    may_be_thinned: Flags
    may_be_copied: Flags


def find_periods(
    steps_s: Floats, is_online: Flags, is_unchanged: Flags | None, given_s: float | None
) -> Periods | None:
    """None for an unsteady or event-driven series.

    Only readings taken online show a period, or a backlog thinned by half would look whole.
    """
    none = np.zeros(len(steps_s), bool)
    if given_s:
        is_steady = is_regular(steps_s, given_s) or _share_followed(steps_s, given_s) >= _MOSTLY
        return Periods(np.full(len(steps_s), given_s), none, none) if is_steady else None
    usual_s = usual_step_s(steps_s)
    if usual_s is None:
        return None
    if (1 - JITTER) * usual_s <= steps_s.min() and steps_s.max() <= (1 + JITTER) * usual_s:
        return Periods(np.full(len(steps_s), usual_s), none, none)
    is_online = is_online & (steps_s > 0)
    is_seen_online = np.count_nonzero(is_online) >= _LEAST_STEPS
    is_quicker_online = bool((steps_s[is_online] < 0.6 * usual_s).any())
    if not is_seen_online:
        is_online = steps_s > 0
    stretches = steady_stretches(steps_s)
    if len(stretches) > 1:
        periods = _of_stretches(stretches, steps_s, is_online, is_unchanged)
    else:
        periods = Periods(np.full(len(steps_s), usual_step_s(steps_s[is_online])), none, none)
    if is_quicker_online and not is_seen_online:
        periods = periods._replace(may_be_thinned=steps_s > 0.6 * usual_s)
    beats = steps_s[is_online] / periods.period_s[is_online]
    never_repeats = is_unchanged is not None and not is_unchanged.any()
    if is_seen_online and never_repeats and (beats > 1.5).mean() > 0.05:
        return None  # it reports only when its value changes
    if (np.abs(beats - 1) <= JITTER).mean() >= _MOSTLY:
        return periods
    # Extra rows between the beats hide the period from the steps themselves.
    online_s = steps_s[is_online]
    for period_s in np.quantile(online_s, 0.75), usual_step_s(online_s[1:] + online_s[:-1]):
        if period_s and _share_followed(online_s, period_s, within=0.05) >= _MOSTLY:
            return Periods(np.full(len(steps_s), period_s), none, none)
    return None


def _share_followed(steps_s: Floats, period_s: float, within: float = JITTER) -> float:
    """The share of rows that have another one period later."""
    times_s = np.append(0, steps_s.clip(0).cumsum())
    first, end = (
        times_s.searchsorted(times_s[:-1] + period_s * (1 + d)) for d in (-within, within)
    )
    return float((end > first).mean())


def _of_stretches(
    stretches: Sequence[Stretch], steps_s: Floats, is_online: Flags, is_unchanged: Flags | None
) -> Periods:
    periods = Periods(np.empty(len(steps_s)), *np.zeros((2, len(steps_s)), bool))
    seen_online = [
        at
        for at, (first, end, period_s) in enumerate(stretches)
        if (is_online[first:end] & (np.abs(steps_s[first:end] / period_s - 1) <= JITTER)).sum()
        >= _LEAST_STEPS
    ] or [min(range(len(stretches)), key=lambda at: stretches[at].period_s)]
    for at, (first, end, own_s) in enumerate(stretches):
        own = slice(first, end)
        before, after = np.searchsorted(seen_online, [at, at + 1])
        beside_s = [
            stretches[other].period_s
            for other in (
                *seen_online[max(0, before - 1) : before],
                *seen_online[after : after + 1],
            )
        ]
        periods.period_s[own] = own_s
        is_passing = at not in seen_online or len(beside_s) == 2
        if not beside_s or not is_passing:
            continue
        fastest_s = min(beside_s)
        is_slower = own_s > (1 + JITTER) * fastest_s
        is_multiple = abs(own_s / fastest_s - round(own_s / fastest_s)) <= 0.1
        is_slowest = own_s > (1 + JITTER) * max(beside_s)
        if is_slower and at not in seen_online:
            periods.period_s[own] = fastest_s if is_multiple else own_s
            periods.may_be_thinned[own] = not (is_multiple and is_slowest)
        elif is_slowest and is_multiple:
            periods.may_be_thinned[own] = True
        elif own_s < 0.6 * fastest_s:
            inner = np.ones(2, bool) if is_unchanged is None else is_unchanged[first + 1 : end - 1]
            periods.may_be_copied[own] = inner[::2].all() or inner[1::2].all()
    return periods
