"""What an excursion is. Devices, backend and audit must all draw the same lines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ENDS_AFTER_S = 300.0
# Spans come from drifting clocks; without slack, 20 samples of 15 s could fall short of 5 min.
_SLACK = 1.001


@dataclass(frozen=True)
class Limits:
    """The limits themselves are in range."""

    low: float
    high: float
    alarm_after_s: float = 0.0

    def outside(self, celsius: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (celsius < self.low) | (celsius > self.high)

    def contain(self, lowest_celsius: float, highest_celsius: float) -> bool:
        return self.low <= lowest_celsius and highest_celsius <= self.high


def counts_from_s(alarm_after_s: float) -> float:
    """How long after its first sample an excursion counts."""
    return alarm_after_s / _SLACK


def apart_from_s(period_s: float) -> float:
    """Out-of-range samples at least this far apart belong to different excursions."""
    return (ENDS_AFTER_S + period_s) / _SLACK


def split_excursions(out_times_s: NDArray[np.float64], period_s: float) -> list[tuple[int, int]]:
    """The first and last index of each excursion, given one channel's out-of-range times."""
    if not len(out_times_s):
        return []
    lasts = np.flatnonzero(np.diff(out_times_s) >= apart_from_s(period_s)).tolist()
    firsts = [0, *(last + 1 for last in lasts)]
    return list(zip(firsts, [*lasts, len(out_times_s) - 1], strict=True))
