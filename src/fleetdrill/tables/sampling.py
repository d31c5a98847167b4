"""How often a series samples, and what its steps say about clock changes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables.arrays import Flags, Floats
from fleetdrill.tables.zones import (
    HOUR_S,
    ZONE_ADVICE,
    clocks_change_between,
    show_time,
)

# A step this many periods long has room for a reading that is not there.
GAP_PERIODS = 1.5
# Steps that differ by no more than this factor come from one sampling rate.
_SAME_RATE = 1.25


class Stretch(NamedTuple):
    """The steps `first` to `end`, exclusive, in which a series kept one sampling rate."""

    first: int
    end: int
    period_s: float


def usual_step_s(steps_s: Floats) -> float | None:
    """The lower median of the steps that move forward."""
    forward = steps_s[steps_s > 0]
    middle = (forward.size - 1) // 2
    return float(np.partition(forward, middle)[middle]) if forward.size else None


def is_regular(steps_s: Floats, period_s: float) -> bool:
    """Whether four steps in five are a whole number of periods, give or take a fifth."""
    periods = steps_s[steps_s > 0] / period_s
    on_beat = np.abs(periods - np.maximum(np.round(periods), 1)) <= 0.2
    return bool(on_beat.sum() >= 0.8 * periods.size)


def steady_stretches(steps_s: Floats, least_steps: int = 5) -> list[Stretch]:
    """Split a series' steps where its sampling rate changes. Empty if no step moves forward.

    A rate counts once `least_steps` steps in a row keep it; fewer long steps are gaps. A series
    that mostly keeps no rate is one stretch. Regular loss looks like a slower rate too.
    """
    usual_s = usual_step_s(steps_s)
    if usual_s is None:
        return []
    forward = np.flatnonzero(steps_s > 0)
    forward_s = steps_s[forward]
    breaks = np.flatnonzero(~is_same_rate(forward_s[1:], forward_s[:-1])) + 1
    firsts, ends = np.append(0, breaks), np.append(breaks, forward.size)
    means_s = np.add.reduceat(forward_s, firsts) / (ends - firsts)
    is_steady = ends - firsts >= least_steps
    firsts, ends, means_s = firsts[is_steady], ends[is_steady], means_s[is_steady]
    if 2 * (ends - firsts).sum() < forward.size:
        return [Stretch(0, steps_s.size, usual_s)]
    changes = [
        ends[run] + _change_at(forward_s[ends[run] : firsts[run + 1]], *means_s[run : run + 2])
        for run in np.flatnonzero(~is_same_rate(means_s[1:], means_s[:-1]))
    ]
    if not changes:
        return [Stretch(0, steps_s.size, usual_s)]
    return [
        Stretch(first, end, usual_step_s(steps_s[first:end]) or usual_s)
        for first, end in pairwise([0, *forward[changes].tolist(), steps_s.size])
    ]


def is_same_rate(steps_s: Floats, others_s: Floats | float) -> Flags:
    return (steps_s <= _SAME_RATE * others_s) & (others_s <= _SAME_RATE * steps_s)


def _change_at(steps_s: Floats, before_s: float, after_s: float) -> int:
    """How many of the steps between two steady runs belong to the first."""
    favours_first = is_same_rate(steps_s, before_s).astype(int) - is_same_rate(steps_s, after_s)
    scores = np.append(0, np.cumsum(favours_first))
    best = np.flatnonzero(scores == scores.max())
    # The step in which the rate changed is no gap if the slower rate allows it.
    if before_s > after_s or (steps_s[best[0] : best[-1]] > GAP_PERIODS * after_s).any():
        return int(best[-1])
    return int(best[0])


def refuse_clock_change(wall_s: Floats) -> None:
    """Stop if times without a zone repeat or skip an hour just when some zone's clocks do."""
    steps_s = np.diff(wall_s)
    if np.sign(steps_s).sum() < 0:
        wall_s, steps_s = wall_s[::-1], -steps_s[::-1]
    period_s = usual_step_s(steps_s) or 0
    repeats = (steps_s <= 0) & (steps_s >= -HOUR_S)
    skips = (np.abs(steps_s - period_s - HOUR_S) <= period_s / 2) & (period_s <= HOUR_S)
    suspects_s = wall_s[:-1][repeats | skips]
    _, first_of_hour = np.unique(suspects_s // HOUR_S, return_index=True)
    for suspect_s in suspects_s[first_of_hour]:
        if clocks_change_between(suspect_s, suspect_s + period_s):
            raise BadInput(
                f"the times have no zone, and after {show_time(suspect_s, None)} they repeat or "
                f"skip an hour, as when clocks change; {ZONE_ADVICE}"
            )
