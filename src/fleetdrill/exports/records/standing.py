"""How long each reading stands: until the next, or for one period before a gap."""

from dataclasses import dataclass

import numpy as np

from fleetdrill.tables.arrays import Floats
from fleetdrill.tables.sampling import GAP_PERIODS, is_regular, steady_stretches


@dataclass(frozen=True)
class Pace:
    """The steps `first` to `end`, exclusive, that share a sampling period."""

    first: int
    end: int
    period_s: float
    gap_after_s: float


def paces_of(starts_s: Floats, gap_after_s: float | None) -> list[Pace]:
    steps_s = np.diff(starts_s)
    return [
        Pace(first, end, period_s, gap_after_s or _usual_gap_s(steps_s[first:end], period_s))
        for first, end, period_s in steady_stretches(steps_s)
    ]


def _usual_gap_s(steps_s: Floats, period_s: float) -> float:
    if is_regular(steps_s, period_s):
        return GAP_PERIODS * period_s
    return GAP_PERIODS * float(np.quantile(steps_s[steps_s > 0], 0.95, method="lower"))


def ends_of(starts_s: Floats, paces: list[Pace], failed_s: Floats) -> Floats:
    """When each reading stops standing. A sample in which the probe failed stops it too."""
    ends_s = np.append(starts_s[1:], starts_s[-1:])
    for pace in paces:
        hold_s = min(pace.period_s, pace.gap_after_s)
        steps_s = np.diff(starts_s[pace.first : pace.end + 1])
        before_gaps = pace.first + np.flatnonzero(steps_s > pace.gap_after_s)
        ends_s[before_gaps] = starts_s[before_gaps] + hold_s
        ends_s[-1] = starts_s[-1] + hold_s
    if failed_s.size:
        next_failure_s = np.append(failed_s, np.inf)[np.searchsorted(failed_s, starts_s, "right")]
        ends_s = np.minimum(ends_s, next_failure_s)
    return ends_s
