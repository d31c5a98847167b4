"""What the probes measure, as a pure function of true time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, floor
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import MAX_CHANNELS
from fleetdrill.wire.packing import Counts

COUNTS_PER_DEGREE = 16
TRACE_COUNTS_PER_DEGREE = 100
_STEP_S = 5.0
_STEPS = 2**16
_NOISE_CELSIUS = 0.03


class Spoilage(NamedTuple):
    """A stretch in which a probe, or all of them, reads this temperature."""

    start_s: float
    end_s: float
    celsius: float
    probe: int | None


@dataclass(frozen=True)
class Replay:
    """A logger's readings, repeated end to end."""

    seconds: NDArray[np.float64]
    celsius: NDArray[np.float64]
    # What its user should know about how it was read.
    notes: Sequence[str] = ()

    def at(self, times_s: NDArray[np.float64]) -> NDArray[np.float64]:
        lasts_s = self.seconds[-1] * len(self.seconds) / max(1, len(self.seconds) - 1) or 1.0
        return self.celsius[self.seconds.searchsorted(times_s % lasts_s, "right") - 1]


@cache
def _air() -> NDArray[np.float32]:
    """Four days of a fridge's air, from -1 to 1: compressor cycles, doors and defrosts."""
    rng = Random(0)
    knots_s, levels = [0.0], [0.0]
    while knots_s[-1] < _STEPS * _STEP_S:
        knots_s += [
            on_s := knots_s[-1] + rng.uniform(400, 700),
            on_s + rng.uniform(900, 1500),
        ]
        levels += [rng.uniform(-1.0, -0.8), rng.uniform(0.0, 0.15)]
    air = np.interp(np.arange(_STEPS) * _STEP_S, knots_s, levels)
    doors = [(rng.randrange(_STEPS), rng.uniform(0.1, 0.5), 60.0) for _ in range(80)]
    defrosts = [(step, 0.7, 600.0) for step in range(2000, _STEPS, int(8 * 3600 / _STEP_S))]
    for step, height, peak_after_s in doors + defrosts:
        x = np.arange(min(1500, _STEPS - step)) * _STEP_S / peak_after_s
        air[step : step + len(x)] += height * x * np.exp(1 - x)
    return np.array(air.clip(-1, 1), np.float32)


@cache
def _noise(probes: int) -> NDArray[np.float32]:
    """Triangular noise in °C. Each probe's stays the same however many probes there are."""
    rng = Random(1)
    pairs = np.frombuffer(rng.randbytes(2 * 4096 * MAX_CHANNELS), np.int8).reshape(-1, 4096, 2)
    pairs_spread = 256 / 6**0.5
    return np.array(pairs[:probes].sum(axis=2) * (_NOISE_CELSIUS / pairs_spread), np.float32)


class Fridge:
    """A healthy fridge stays within its limits; only `spoilage` and `replay` leave them."""

    def __init__(
        self,
        probes: int,
        limits: Limits,
        rng: Random,
        spoilage: Sequence[Spoilage] = (),
        replay: Replay | None = None,
    ) -> None:
        self.probes = probes
        self.counts_per_degree = scale = TRACE_COUNTS_PER_DEGREE if replay else COUNTS_PER_DEGREE
        self._spoilage = spoilage
        self._replay = replay
        self._steps_per_s = rng.uniform(0.8, 1.25) / _STEP_S
        self._first_step = rng.randrange(_STEPS)
        middle, room = (limits.low + limits.high) / 2, min(3.0, (limits.high - limits.low) / 2)
        # The air takes 80% of the room at most, so only narrow limits are within the noise's reach.
        in_range = ceil(limits.low * scale), floor(limits.high * scale)
        self._confined_to = in_range if room < 1 else None
        placements = [
            (middle + room * rng.uniform(-0.2, 0.2), room * rng.uniform(0.3, 0.6))
            for _ in range(probes)
        ]
        # Copies, because views would keep three more arrays alive in every device.
        self._mean, self._swing = map(np.copy, np.array(placements, np.float32).T[:, :, None])

    def counts(self, times_s: NDArray[np.float64], slot: int = 0, period_s: float = 0.0) -> Counts:
        """The quantised readings (sample, probe) at these ascending times.

        A trace is read every `period_s` from `slot` on, so that drift skips none of its values.
        """
        scale = self.counts_per_degree
        steps = (times_s * self._steps_per_s).astype(np.intp) + self._first_step
        celsius = _air().take(steps & (_STEPS - 1)) * self._swing
        celsius += self._mean
        celsius += _noise(self.probes).take(steps & 4095, axis=1)
        celsius *= scale
        if self._confined_to:
            celsius.clip(*self._confined_to, out=celsius)
        counts: Counts = np.rint(celsius, out=celsius).astype(np.int16).T
        if self._replay:
            slots_s = (slot + np.arange(len(times_s)) + 1e-6) * period_s
            counts[:, 0] = np.rint(self._replay.at(slots_s) * scale)
        for start_s, end_s, spoiled, probe in self._spoilage:
            first, end = times_s.searchsorted((start_s, end_s))
            counts[first:end, slice(None) if probe is None else probe] = round(spoiled * scale)
        return counts
