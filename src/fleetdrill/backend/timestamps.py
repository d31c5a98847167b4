"""True time from a boot's counter, with an error bound that holds. Plain functions on plain data.

Between two moments a counter is off by at most the worst drift, so each point of a boot's clock
confines the true time of every count to a cone. `anchors` makes the points of a boot that synced,
`unsynced` the one point of a boot that did not, and `unconfirmed` widens those that are in doubt.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
BootId = tuple[int, int]  # generation and boot number

# ±50 ppm from the factory, and about 90 more at −25 °C.
MAX_DRIFT_PPM = 150.0
# A clock that shows a date before 2020 has never been set.
NEVER_SET_BEFORE_S = 1_577_836_800
# Times are exported in whole milliseconds.
_ROUNDING_S = 0.002


def worst_drift(max_drift_ppm: float) -> float:
    """The most true seconds that a counted second can be off by."""
    return max_drift_ppm / (1e6 - max_drift_ppm)


class ClockPoint(NamedTuple):
    """UTC at one count: an estimate, its bounds, and the worst drift of the counter around it."""

    mono_ms: int
    utc_s: float
    earliest_s: float
    latest_s: float
    drift: float

    def window_at(self, mono_ms: float) -> tuple[float, float]:
        """The earliest and the latest that UTC can be at another count."""
        counted_s = (mono_ms - self.mono_ms) / 1000
        spread_s = abs(counted_s) * self.drift
        return self.earliest_s + counted_s - spread_s, self.latest_s + counted_s + spread_s


def covering(points: Sequence[ClockPoint], from_neighbours: ClockPoint | None) -> list[ClockPoint]:
    """A boot's own points, widened to allow for the point that its neighbours give it."""
    if from_neighbours is None:
        return list(points)
    return [
        point._replace(
            earliest_s=min(point.earliest_s, early_s), latest_s=max(point.latest_s, late_s)
        )
        for point in points
        for early_s, late_s in [from_neighbours.window_at(point.mono_ms)]
    ] or [from_neighbours]


class BootClock:
    """Maps one boot's counter to UTC seconds. A time depends on the nearest point on each side."""

    def __init__(self, points: Sequence[ClockPoint]) -> None:
        # Offsets from the counter are small, so they keep their precision.
        self._columns = np.array(
            [
                (mono_s, utc_s - mono_s, earliest_s - mono_s, latest_s - mono_s, drift)
                for mono_ms, utc_s, earliest_s, latest_s, drift in sorted(points)
                for mono_s in [mono_ms / 1000]
            ]
        ).T.copy()

    def times(self, mono_s: Seconds) -> tuple[Seconds, Seconds]:
        """Estimates and error bounds: interpolated between points, extrapolated beyond them."""
        point_s, estimate_s, earliest_s, latest_s, drift = self._columns
        offset_s = np.interp(mono_s, point_s, estimate_s)
        after = point_s.searchsorted(mono_s)
        early_s, late_s = [], []
        for side in (after - 1, after) if len(point_s) > 1 else (0,):
            spread_s = np.abs(mono_s - point_s.take(side, mode="clip"))
            spread_s *= drift.take(side, mode="clip")
            early_s.append(earliest_s.take(side, mode="clip") - spread_s)
            late_s.append(latest_s.take(side, mode="clip") + spread_s)
        error_s = np.abs(offset_s - reduce(np.maximum, early_s))
        np.maximum(error_s, np.abs(reduce(np.minimum, late_s) - offset_s), out=error_s)
        return mono_s + offset_s, error_s + _ROUNDING_S
