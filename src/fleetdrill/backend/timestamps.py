"""True time from a boot's counter, with an error bound that holds. Plain functions on plain data.

Between two moments a counter is off by at most the worst drift, so each anchor confines the true
time of every count to a cone. The answer depends only on which anchors and samples are known,
never on the order in which they came.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT, Anchor

Seconds = NDArray[np.float64]
BootId = tuple[int, int]  # generation and boot number

# ±50 ppm from the factory, and about 90 more at −25 °C.
MAX_DRIFT_PPM = 150.0
# Times are exported in whole milliseconds.
_ROUNDING_S = 0.002


class BootEvidence(NamedTuple):
    """What is known of one boot: its anchors, and the counter at its first and last sample."""

    anchors: Sequence[Anchor]
    first_mono_ms: int
    last_mono_ms: int
    # The wall clock at the first sample.
    wall_ms: int | None


def worst_drift(max_drift_ppm: float) -> float:
    """The most true seconds that a counted second can be off by."""
    return max_drift_ppm / (1e6 - max_drift_ppm)


class BootClock:
    """Maps one boot's counter to UTC seconds. Each point is (mono, estimate, earliest, latest)."""

    def __init__(self, points: Sequence[tuple[float, float, float, float]], drift: float) -> None:
        self._mono_s, utc_s, earliest_s, latest_s = np.array(sorted(points)).T
        # Offsets from the counter are small, so they keep their precision.
        self._offset_s = utc_s - self._mono_s
        self._early_s, self._late_s = earliest_s - self._mono_s, latest_s - self._mono_s
        self._drift = drift

    @classmethod
    def from_anchors(cls, anchors: Sequence[Anchor], drift: float) -> "BootClock":
        seconds = [(a.mono_ms / 1000, a.utc_ms / 1000, a.error_ms / 1000) for a in anchors]
        return cls([(mono, utc, utc - error, utc + error) for mono, utc, error in seconds], drift)

    def window(self, mono_s: Seconds) -> tuple[Seconds, Seconds]:
        """The earliest and latest offset, from the cones of the nearest point on each side."""
        after = self._mono_s.searchsorted(mono_s)
        early, late = [], []
        for side in (after - 1, after):
            spread_s = np.abs(mono_s - self._mono_s.take(side, mode="clip")) * self._drift
            early.append(self._early_s.take(side, mode="clip") - spread_s)
            late.append(self._late_s.take(side, mode="clip") + spread_s)
        return np.maximum(*early), np.minimum(*late)

    def window_at(self, mono_ms: int) -> tuple[float, float]:
        early, late = self.window(np.array([mono_ms / 1000]))
        return mono_ms / 1000 + early.item(), mono_ms / 1000 + late.item()

    def times(self, mono_s: Seconds) -> tuple[Seconds, Seconds]:
        """Estimates and error bounds: interpolated between points, extrapolated beyond them."""
        offset_s = np.interp(mono_s, self._mono_s, self._offset_s)
        early_s, late_s = self.window(mono_s)
        error_s = np.maximum(np.abs(offset_s - early_s), np.abs(late_s - offset_s))
        return mono_s + offset_s, error_s + _ROUNDING_S


def boot_clocks(
    boots: Mapping[BootId, BootEvidence], max_drift_ppm: float
) -> dict[BootId, BootClock]:
    """A timeline for each of one device's boots."""
    drift = worst_drift(max_drift_ppm)
    anchored = {
        boot: BootClock.from_anchors(evidence.anchors, drift)
        for boot, evidence in boots.items()
        if evidence.anchors
    }
    dark = {boot: _between(boot, boots, anchored, drift) for boot in boots if boot not in anchored}
    return anchored | dark


def _between(
    boot: BootId,
    boots: Mapping[BootId, BootEvidence],
    anchored: Mapping[BootId, BootClock],
    drift: float,
) -> BootClock:
    """A boot that never synced began after the earlier ones ended, and ended before the later."""

    def least_span_s(other: BootId) -> float:
        return (boots[other].last_mono_ms - boots[other].first_mono_ms) / 1000 * (1 - drift)

    def began_after_s(other: BootId) -> float:
        return anchored[other].window_at(boots[other].first_mono_ms)[0]

    def ended_after_s(other: BootId) -> float:
        return anchored[other].window_at(boots[other].last_mono_ms)[0]

    earliest_s, latest_s = -inf, inf
    chain = sorted(b for b in boots if b[0] == boot[0] and b[1] < FIRST_UNORDERED_BOOT)
    if boot in chain:
        at = chain.index(boot)
        occupied_s = 0.0
        for later in chain[at:]:
            if later in anchored:
                latest_s = anchored[later].window_at(boots[later].first_mono_ms)[1] - occupied_s
                break
            occupied_s += least_span_s(later)
        # Generations never overlap, so one that had ended by a moment of this one came before it.
        synced_s = min((began_after_s(b) for b in chain if b in anchored), default=-inf)
        older = [b for b in anchored if b[0] != boot[0]]
        earliest_s = max(
            (
                ended_after_s(b)
                for b in older
                if anchored[b].window_at(boots[b].first_mono_ms)[1] < synced_s
            ),
            default=-inf,
        )
        for earlier in chain[:at]:
            if earlier in anchored:
                earliest_s = ended_after_s(earlier)
            else:
                earliest_s += least_span_s(earlier)

    evidence = boots[boot]
    hint_s = (evidence.wall_ms or 0) / 1000
    if not earliest_s <= hint_s <= latest_s:
        bounds_s = [bound for bound in (earliest_s, latest_s) if abs(bound) < inf]
        hint_s = sum(bounds_s) / len(bounds_s)
    return BootClock([(evidence.first_mono_ms / 1000, hint_s, earliest_s, latest_s)], drift)
