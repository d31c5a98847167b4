"""Chart axes: the range shown, round ticks, and their labels."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

# For spans longer than the first figure: the unit, its seconds, and its round steps.
_TIME_UNITS: tuple[tuple[float, str, float, tuple[float, ...]], ...] = (
    (6 * 86_400, "d", 86_400, ()),
    (3 * 3600, "h", 3600, (1, 2, 3, 6, 12, 24, 48)),
    (180, "min", 60, (1, 2, 5, 10, 15, 30, 60)),
    (0, "s", 1, (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60)),
)
_LABEL_ROOM, _LONGEST_LABEL = 44, 14  # in characters
_SUFFIXES = ((1e9, "G"), (1e6, "M"), (1e4, "k"))


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    label: Callable[[float], str]


def _round_step(least: float, steps: Iterable[float] = ()) -> float:
    power = 10.0 ** floor(log10(least))
    return next(step for step in (*steps, power, 2 * power, 5 * power, 10 * power) if step >= least)


def _ticks_between(low: float, high: float, step: float) -> list[float]:
    first, last = ceil(low / step - 1e-9), floor(high / step + 1e-9)
    return [turn * step for turn in range(first, last + 1)]


def _widened(low: float, high: float, step: float, label: Callable[[float], str]) -> Axis:
    low, high = min(low, floor(low / step) * step), max(high, ceil(high / step) * step)
    return Axis(low, high, _ticks_between(low, high, step), label)


def _short(value: float) -> str:
    for size, suffix in _SUFFIXES:
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:,g}"


def number_axis(high: float, low: float = 0.0, suffix: str = "", whole: bool = False) -> Axis:
    """From a round number at or below `low` to one at or above `high`."""
    high = high if high > low else low + 1
    step = _round_step(max((high - low) / 5, whole))
    return _widened(low, high, step, lambda value: _short(value) + suffix)


def listed_axis(labels: Sequence[str]) -> Axis:
    """One place for each label, counted from 0, with as many of them shown as fit."""
    shown = [
        text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…" for text in labels
    ]
    every = ceil(len(shown) * (max(map(len, shown)) + 2) / _LABEL_ROOM)
    places = range(every // 2 if every < len(shown) else 0, len(shown), every)
    return Axis(-0.5, len(shown) - 0.5, list(places), lambda place: shown[round(place)])


def duration_axis(high_s: float, low_s: float = 0.0, exact: bool = False) -> Axis:
    """Ticks in one unit of time. Unless `exact`, the range is widened to end on ticks."""
    high_s = high_s if high_s > low_s else low_s + 1
    span_s = high_s - low_s
    _, name, unit_s, steps = next(unit for unit in _TIME_UNITS if span_s > unit[0])
    step_s = _round_step(span_s / unit_s / (6 if exact else 5), steps) * unit_s

    def label(value_s: float) -> str:
        return f"{value_s / unit_s:,g} {name}" if value_s else "0"

    if exact:
        return Axis(low_s, high_s, _ticks_between(low_s, high_s, step_s), label)
    return _widened(low_s, high_s, step_s, label)
