"""What an excursion is. Devices, backend and audit must all draw the same lines."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from fleetdrill.wire.channels import Channel
from fleetdrill.wire.messages import MAX_CHANNELS

ENDS_AFTER_S = 300.0
# Spans come from drifting clocks; without slack, 20 samples of 15 s could fall short of 5 min.
_SLACK = 1.001


@dataclass(frozen=True)
class Limits:
    """One device's. The limits themselves are in range, and so is a failed probe."""

    # For probes that `channels` does not describe.
    low: float
    high: float
    alarm_after_s: float = 0.0
    channels: tuple[Channel, ...] = ()

    @cached_property
    def ranges(self) -> list[tuple[float, float]]:
        """The lowest and the highest value in range, for every channel number."""
        own = [
            (-inf if each.low is None else each.low, inf if each.high is None else each.high)
            for each in self.channels
        ]
        return own + [(self.low, self.high)] * (MAX_CHANNELS - len(own))

    @cached_property
    def _sides(self) -> NDArray[np.float64]:
        return np.array(self.ranges).T.copy()

    def outside(self, values: NDArray[np.float64], first_channel: int = 0) -> NDArray[np.bool_]:
        """The last axis of `values` is the channel."""
        low, high = self._sides[:, first_channel : first_channel + values.shape[-1]]
        return np.asarray((values < low) | (values > high))

    @cached_property
    def _narrowest(self) -> tuple[float, float]:
        return float(self._sides[0].max()), float(self._sides[1].min())

    def contain(self, lowest: float, highest: float) -> bool:
        """Whether values between these two are in range on every channel."""
        return self._narrowest[0] <= lowest and highest <= self._narrowest[1]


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
