"""A hardware timer that reads the sensors every period from power-on, whatever firmware does."""

from bisect import bisect_left

import numpy as np

from fleetdrill.firmware_sim.hardware.clocks import Counter
from fleetdrill.firmware_sim.hardware.signals import Signals
from fleetdrill.wire.packing import Counts

NEVER = 2**62
# Values are worked out this many ahead, because NumPy's cost is mostly for each call.
_WINDOW_READINGS = 768


class Sampler:
    """Values are worked out when asked for, so a sample that nobody looks at yet costs nothing."""

    __slots__ = (
        "_alerts", "_signals", "_thresholds", "_window", "_window_end", "_window_first", "end",
        "first_s", "period_ms", "true_period_s",
    )  # fmt: skip

    def __init__(self, signals: Signals, counter: Counter, period_ms: int) -> None:
        self._signals = signals
        self.period_ms = period_ms
        self.first_s = counter.started_s
        self.true_period_s = period_ms / counter.ms_per_s
        # One past the last sample, once it has stopped.
        self.end = NEVER
        self._thresholds: Counts | None = None
        self._window_first = self._window_end = 0
        self._window: Counts | None = None
        # The samples in the window that are past a threshold.
        self._alerts: list[int] = []

    def time_of(self, sample: int) -> float:
        return self.first_s + sample * self.true_period_s

    def taken_by(self, time_s: float) -> int:
        # The small term absorbs rounding when a timer fires exactly on a sample.
        taken = int((time_s - self.first_s + 1e-6) / self.true_period_s) + 1
        return taken if taken < self.end else self.end

    def stop(self, time_s: float) -> None:
        self.end, self._window, self._window_end = self.taken_by(time_s), None, 0

    def set_thresholds(self, thresholds: Counts) -> None:
        """The lowest count of each channel, and the highest."""
        self._thresholds, self._window_end = thresholds, 0

    def counts(self, first: int, end: int) -> Counts:
        times_s = self.first_s + np.arange(first, end, dtype=float) * self.true_period_s
        period_s = self.period_ms / 1000
        return self._signals.counts(times_s, first + int(self.first_s // period_s), period_s)

    def read(self, first: int, end: int) -> tuple[Counts, bool]:
        """Those samples, and whether any is past a threshold."""
        if first < self._window_first or end > self._window_end:
            self._fill(first, end)
        assert self._window is not None
        counts = self._window[first - self._window_first : end - self._window_first]
        has_alert = bool(self._alerts) and self._next_alert(first, end) < end
        if end - first > _WINDOW_READINGS:  # or every device of a fleet would keep its longest run
            self._window, self._window_first = self._window[end - self._window_first :].copy(), end
            self._alerts = self._alerts[bisect_left(self._alerts, end) :]
        return counts, has_alert

    def first_alert(self, first: int, last: int) -> int:
        """The first of these samples that is past a threshold, or else the last."""
        if first < self._window_first or last >= self._window_end:
            self._fill(first, last + 1)
        return self._next_alert(first, last) if self._alerts else last

    def _next_alert(self, first: int, otherwise: int) -> int:
        at = bisect_left(self._alerts, first)
        return min(self._alerts[at], otherwise) if at < len(self._alerts) else otherwise

    def _fill(self, first: int, end: int) -> None:
        self._window_first = first
        self._window_end = end + _WINDOW_READINGS // len(self._signals.channels)
        self._window = window = self.counts(first, self._window_end)
        self._alerts = []
        if self._thresholds is not None:
            # A channel at a time: NumPy is slow along a short axis.
            by_channel, (low, high) = window.T.copy(), self._thresholds[:, :, None]
            is_past = (by_channel < low) | (by_channel > high)
            if is_past.any():
                self._alerts = (is_past.any(axis=0).nonzero()[0] + first).tolist()
