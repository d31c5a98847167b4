"""The hardware that firmware runs on. Times ending in `_s` are true seconds on the loop's clock."""

from asyncio import AbstractEventLoop
from dataclasses import dataclass
from random import Random

import numpy as np

from fleetdrill.firmware_sim.flash import NorFlash
from fleetdrill.firmware_sim.fridge import Fridge
from fleetdrill.firmware_sim.modem import Modem
from fleetdrill.wire.packing import Counts

COUNTER_WRAPS_AT_MS = 2**32
RTC_RESET_MS = 946_684_800_000  # 2000-01-01
_WINDOW_SAMPLES = 128
_NEVER = 2**62


class Crystal:
    """One boot's drifting oscillator, and the 32-bit millisecond counter that it drives."""

    def __init__(
        self, loop: AbstractEventLoop, drift_ppm: float, counter_at_start_ms: int = 0
    ) -> None:
        self._loop = loop
        self.started_s = loop.time()
        self.ms_per_s = 1000 * (1 + drift_ppm / 1e6)
        self._counter_at_start_ms = counter_at_start_ms

    def elapsed_ms(self) -> int:
        return round((self._loop.time() - self.started_s) * self.ms_per_s)

    def counter_ms(self) -> int:
        return (self._counter_at_start_ms + self.elapsed_ms()) % COUNTER_WRAPS_AT_MS


class Rtc:
    """The wall clock. It drifts with the crystal, and can be set to anything."""

    def __init__(self, loop: AbstractEventLoop, drift_ppm: float, wall_ms: int) -> None:
        self._loop = loop
        self._ms_per_s = 1000 * (1 + drift_ppm / 1e6)
        self.set(wall_ms)

    def set(self, wall_ms: int) -> None:
        self._set_to_ms, self._set_at_s = wall_ms, self._loop.time()

    def read_ms(self) -> int:
        return self._set_to_ms + round((self._loop.time() - self._set_at_s) * self._ms_per_s)


class Sampler:
    """A hardware timer that reads the probes every period from power-on, whatever firmware does.

    Values are worked out when asked for, so a sample that nobody looks at yet costs nothing.
    """

    __slots__ = (
        "_fridge", "_loop", "_window", "_window_end", "_window_first", "counts_per_degree",
        "extremes", "first_s", "last_end", "period_ms", "probes", "true_period_s",
    )  # fmt: skip

    def __init__(
        self, loop: AbstractEventLoop, fridge: Fridge, crystal: Crystal, period_ms: int
    ) -> None:
        self._loop = loop
        self._fridge = fridge
        self.probes, self.counts_per_degree = fridge.probes, fridge.counts_per_degree
        self.period_ms = period_ms
        self.first_s = crystal.started_s
        self.true_period_s = period_ms / crystal.ms_per_s
        self.last_end = _NEVER
        self._window_first = self._window_end = 0
        self._window: Counts = np.empty((0, fridge.probes), np.int16)
        # No value that `counts` last gave is below the first or above the second, in °C.
        self.extremes = 0.0, 0.0

    def time_of(self, sample: int) -> float:
        return self.first_s + sample * self.true_period_s

    def taken(self) -> int:
        # The small term absorbs rounding when a timer fires exactly on a sample.
        taken = int((self._loop.time() - self.first_s + 1e-6) / self.true_period_s) + 1
        return taken if taken < self.last_end else self.last_end

    @property
    def has_stopped(self) -> bool:
        return self.last_end != _NEVER

    def stop(self) -> None:
        self.last_end = self.taken()

    def counts(self, first: int, end: int) -> Counts:
        if self._window_first <= first and end <= self._window_end:
            return self._window[first - self._window_first : end - self._window_first]
        window_end = end + _WINDOW_SAMPLES
        times_s = self.first_s + np.arange(first, window_end, dtype=float) * self.true_period_s
        period_s = self.period_ms / 1000
        counts = self._fridge.counts(times_s, first + int(self.first_s // period_s), period_s)
        scale = self.counts_per_degree
        self.extremes = int(counts.min()) / scale, int(counts.max()) / scale
        self._window_first, self._window_end = max(first, end - _WINDOW_SAMPLES), window_end
        self._window = counts[self._window_first - first :].copy()
        return counts[: end - first]


@dataclass(slots=True)
class Board:
    """What one boot of the firmware can reach."""

    device_id: str
    loop: AbstractEventLoop
    rng: Random
    flash: NorFlash
    rtc: Rtc
    modem: Modem
    crystal: Crystal
    sampler: Sampler
