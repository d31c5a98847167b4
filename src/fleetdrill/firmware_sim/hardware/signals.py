"""What the sensors measure, as a pure function of true time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import ceil, floor
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.wire.channels import CELSIUS, MAX_COUNT, Channel
from fleetdrill.wire.messages import MAX_CHANNELS
from fleetdrill.wire.packing import Counts

Seconds = NDArray[np.float64]
Kind = Literal["fridge", "door", "battery", "meter", "other"]

_STEP_S = 5.0
_STEPS = 2**16
# As a share of the distance from the middle of the range to a limit.
_NOISE = 0.01
_BATTERY_LASTS_S = 2 * 365 * 86400.0
_METER_UNITS = re.compile(r"[km]?wh|m[3³]|l|litres?|liters?|gal|pulses?|counts?", re.IGNORECASE)
# Where a healthy channel with no limits stays, by its unit.
_USUAL = {CELSIUS: (2, 8), "%": (30, 70), "%RH": (30, 70), "V": (3.0, 3.7), "mV": (3000, 3700)}


class Override(NamedTuple):
    """A stretch in which a channel reads one count, whatever its signal."""

    start_s: float
    end_s: float
    channel: int
    reads: int


@dataclass(frozen=True)
class Replay:
    """A logger's readings, repeated end to end."""

    seconds: Seconds
    values: NDArray[np.float64]
    # What its user should know about how it was read.
    notes: Sequence[str] = ()
    # How far into it a drill begins.
    from_s: float = 0.0

    @property
    def lasts_s(self) -> float:
        return float(self.seconds[-1]) * len(self.seconds) / max(1, len(self.seconds) - 1) or 1.0

    def at(self, times_s: Seconds) -> NDArray[np.float64]:
        into_s = (times_s + self.from_s) % self.lasts_s
        return self.values[self.seconds.searchsorted(into_s, "right") - 1]


@cache
def _fridge() -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Four days of a fridge: its air from -1 to 1, and whether its door is open."""
    rng = Random(0)
    knots_s, levels = [0.0], [0.0]
    while knots_s[-1] < _STEPS * _STEP_S:  # the compressor's cycles
        knots_s += [on_s := knots_s[-1] + rng.uniform(400, 700), on_s + rng.uniform(900, 1500)]
        levels += [rng.uniform(-1.0, -0.8), rng.uniform(0.0, 0.15)]
    air = np.interp(np.arange(_STEPS) * _STEP_S, knots_s, levels)
    doors = [(rng.randrange(_STEPS), rng.uniform(0.1, 0.5), 60.0) for _ in range(80)]
    defrosts = [(step, 0.7, 600.0) for step in range(2000, _STEPS, int(8 * 3600 / _STEP_S))]
    for step, height, peak_after_s in doors + defrosts:
        x = np.arange(min(1500, _STEPS - step)) * _STEP_S / peak_after_s
        air[step : step + len(x)] += height * x * np.exp(1 - x)
    is_open = np.zeros(_STEPS, bool)
    for step, height, _ in doors:
        is_open[step : step + round(height * 120 / _STEP_S)] = True
    return np.array(air.clip(-1, 1), np.float32), is_open


@cache
def _noise(channels: int) -> NDArray[np.float32]:
    """Triangular, with a spread of 1. Each channel's stays the same however many there are."""
    data = Random(1).randbytes(2 * 4096 * MAX_CHANNELS)
    pairs = np.frombuffer(data, np.int8).reshape(-1, 4096, 2)
    return np.array(pairs[:channels].sum(axis=2) / (256 / 6**0.5), np.float32)


def _kind_of(channel: Channel) -> Kind:
    name = channel.name.lower()
    if channel.unit == CELSIUS:
        return "fridge"
    if _METER_UNITS.fullmatch(channel.unit) or "meter" in name:
        return "meter"
    if "batt" in name or channel.unit in ("V", "mV"):
        return "battery"
    return "door" if "door" in name or channel.unit in ("open", "bool") else "other"


def counts_in_range(channel: Channel) -> tuple[int, int]:
    """The lowest and the highest count that is within the channel's limits."""
    low = -MAX_COUNT if channel.low is None else ceil(round(channel.low / channel.step, 6))
    high = MAX_COUNT if channel.high is None else floor(round(channel.high / channel.step, 6))
    return max(low, -MAX_COUNT), min(high, MAX_COUNT)


@cache
def thresholds_of(channels: tuple[Channel, ...]) -> Counts:
    """A row of each channel's lowest count in range, and a row of its highest."""
    return np.array([counts_in_range(channel) for channel in channels], np.int16).T.copy()


class _Shape(NamedTuple):
    """Where the channels of one design stay, in counts."""

    middles: list[float]
    rooms: list[float]
    noise: NDArray[np.float32]
    # Only where the noise could reach a limit.
    confined_to: NDArray[np.float32] | None
    special: Sequence[tuple[int, Kind, int, int]]


@cache
def _shape_of(channels: tuple[Channel, ...]) -> _Shape:
    middles, rooms, special, is_narrow = [], [], [], False
    for at, channel in enumerate(channels):
        (least, most), kind = counts_in_range(channel), _kind_of(channel)
        usual = _USUAL.get(channel.unit, (0, 1000 * channel.step))
        low, high = (value / channel.step for value in usual)
        span = high - low
        if channel.low is not None and channel.high is not None:
            low, high = channel.low / channel.step, channel.high / channel.step
        elif low < least or high > most:
            low, high = (least, least + span) if low < least else (most - span, most)
        low, high = max(low, -MAX_COUNT), min(high, MAX_COUNT)
        middles.append((low + high) / 2)
        rooms.append(min(high - low, span) / 2 if kind == "fridge" else (high - low) / 2)
        is_narrow |= rooms[-1] < 16
        if kind in ("door", "battery", "meter"):
            special.append((at, kind, least, most))
    noise = np.array(rooms, np.float32)[:, None] * _NOISE * _noise(len(channels))
    limits = thresholds_of(channels).astype(np.float32)
    return _Shape(middles, rooms, noise, limits[:, :, None] if is_narrow else None, special)


class Signals:
    """A healthy channel stays within its limits; only an override or a replay leaves them."""

    def __init__(
        self,
        channels: tuple[Channel, ...],
        rng: Random,
        overrides: Sequence[Override] = (),
        replays: Mapping[int, Replay] = {},
    ) -> None:
        self.channels = channels
        self._shape = shape = _shape_of(channels)
        self._replays = replays
        self._overrides = sorted(overrides, key=lambda override: override.start_s)
        self._starts_s = [override.start_s for override in self._overrides]
        self._all_over_s = list(accumulate((each.end_s for each in self._overrides), max))
        self._steps_per_s = rng.uniform(0.8, 1.25) / _STEP_S
        self._first_step = rng.randrange(_STEPS)
        # The air takes 80% of the room at most.
        placements = [
            (middle + room * rng.uniform(-0.2, 0.2), room * rng.uniform(0.3, 0.6))
            for middle, room in zip(shape.middles, shape.rooms, strict=True)
        ]
        # Copies, because views would keep three more arrays alive in every device.
        self._mean, self._swing = map(np.copy, np.array(placements, np.float32).T[:, :, None])

    def counts(self, times_s: Seconds, slot: int = 0, period_s: float = 0.0) -> Counts:
        """The readings (sample, channel) at these ascending times.

        A replay is read every `period_s` from `slot` on, so that drift skips none of its values.
        """
        shape = self._shape
        steps = (times_s * self._steps_per_s).astype(np.intp) + self._first_step
        levels = _fridge()[0].take(steps & (_STEPS - 1)) * self._swing
        levels += self._mean
        levels += shape.noise.take(steps & 4095, axis=1)
        for channel, kind, least, most in shape.special:
            levels[channel] = self._special(channel, kind, times_s, steps, most).clip(least, most)
        if shape.confined_to is not None:
            levels.clip(*shape.confined_to, out=levels)
        counts: Counts = np.rint(levels, out=levels).T.astype(np.int16, "C")
        for channel, replay in self._replays.items():
            slots_s = (slot + np.arange(len(times_s)) + 1e-6) * period_s
            counts[:, channel] = np.rint(replay.at(slots_s) / self.channels[channel].step)
        if self._overrides and len(times_s):
            first = bisect_right(self._all_over_s, times_s[0])
            end = bisect_left(self._starts_s, times_s[-1] + 1)
            # The lowest count goes last, so that a failed probe stays failed in an excursion.
            for each in sorted(
                self._overrides[first:end], key=lambda each: each.reads < -MAX_COUNT
            ):
                counts[slice(*times_s.searchsorted(each[:2])), each.channel] = each.reads
        return counts

    def _special(
        self, channel: int, kind: Kind, times_s: Seconds, steps: NDArray[np.intp], most: int
    ) -> NDArray[np.float64]:
        middle, room = self._shape.middles[channel], self._shape.rooms[channel]
        if kind == "door":
            return np.asarray(_fridge()[1].take(steps & (_STEPS - 1)) / self.channels[channel].step)
        if kind == "battery":
            used = (times_s / _BATTERY_LASTS_S + self._first_step / _STEPS / 2) % 1
            noise = self._shape.noise[channel, steps & 4095] / 4
            return np.asarray(middle + room * (0.9 - 1.8 * used) + noise)
        # About a count a minute, rolling over as a meter's register does.
        least = max(0, counts_in_range(self.channels[channel])[0])
        return np.asarray(least + steps // 12 % max(1, most - least + 1), float)
