"""What a device measures. A value crosses the wire as a 16-bit count of its channel's steps."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

CELSIUS = "C"
PROBE_STEP = 1 / 16
# The count that stands for a failed probe. As a value, a failed probe is NaN.
FAILED_COUNT = -(2**15)
MAX_COUNT = 2**15 - 1
_MAX_TERM = 2**16 - 1

# A numerator and a denominator, so that three steps of 0.1 are exactly 0.3.
Step = tuple[int, int]


class Channel(Struct, frozen=True):
    """A limit of None is no limit on that side."""

    name: str
    unit: str = CELSIUS
    step: float = PROBE_STEP
    low: float | None = None
    high: float | None = None


def numbered_probes(count: int, low: float, high: float, step: float) -> tuple[Channel, ...]:
    return tuple(Channel(str(number), CELSIUS, step, low, high) for number in range(count))


@cache
def are_named(channels: tuple[Channel, ...]) -> bool:
    """Whether they are anything but numbered temperature probes."""
    return any((each.name, each.unit) != (str(at), CELSIUS) for at, each in enumerate(channels))


def described(channels: Sequence[Channel], number: int) -> Channel | None:
    return channels[number] if number < len(channels) else None


@lru_cache(256)
def _terms(steps: tuple[Step, ...]) -> NDArray[np.float64]:
    """Numerators and denominators. NumPy is slow along a short axis, so equal steps count once."""
    return np.array(steps if len(set(steps)) > 1 else steps[0], float).T


def values_of(counts: NDArray[np.int16], steps: Sequence[Step]) -> NDArray[np.float64]:
    """The last axis of `counts` is the channel."""
    numerators, denominators = _terms(tuple(steps))
    values: NDArray[np.float64] = counts * numerators
    values /= denominators
    values[counts == FAILED_COUNT] = np.nan
    return values


@cache
def step_of(step: float) -> Step:
    fraction = Fraction(step).limit_denominator(_MAX_TERM)
    if float(fraction) != step or not 0 < fraction.numerator <= _MAX_TERM:
        raise ValueError(f"{step:g} is not a fraction of two numbers from 1 to {_MAX_TERM:,}")
    return fraction.numerator, fraction.denominator
