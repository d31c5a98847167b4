"""The values that a search may give a key: `LOW..HIGH`, or a list."""

import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

from fleetdrill.drills.scenario.source import Source, parse_value
from fleetdrill.errors import BadInput
from fleetdrill.search.keys import look_up
from fleetdrill.units import parse_bit_rate, parse_duration, parse_size, spell_duration


class Scale(NamedTuple):
    """Between a setting as it is written and a number. `read` raises ValueError."""

    read: Callable[[Any], float]
    spell: Callable[[float], Any]
    example: str


def significant(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")


def _read_number(value: Any) -> float:
    if type(value) not in (int, float) or not isfinite(value):
        raise ValueError(f"{value!r} is not a number")
    return float(value)


def _read_whole(value: Any) -> float:
    if type(value) is not int:
        raise ValueError(f"{value!r} is not a whole number")
    return value


WHOLE = Scale(_read_whole, round, "10..500")
NUMBER = Scale(_read_number, significant, "0.5..20")
DURATION = Scale(
    parse_duration, lambda s: spell_duration(round(s) if s >= 10 else round(s, 1)), "5s..10m"
)
_SIZE = Scale(parse_size, lambda size: f"{round(size)}B", "64KiB..1MiB")
_BIT_RATE = Scale(parse_bit_rate, lambda rate: f"{round(rate)}bit/s", "5kbit/s..1Mbit/s")


@dataclass(frozen=True)
class Between:
    low: float
    high: float
    scale: Scale
    # As the user wrote them, since rounding could move one outside the range.
    ends: tuple[Any, Any]

    def nearest(self, number: float) -> Any:
        spelled = self.scale.spell(number)
        rounded = self.scale.read(spelled)
        if min(number, rounded) <= self.low:
            return self.ends[0]
        return self.ends[1] if max(number, rounded) >= self.high else spelled

    def steps(self, count: int) -> list[Any]:
        step = (self.high - self.low) / (count - 1)
        inner = [self.nearest(self.low + turn * step) for turn in range(1, count - 1)]
        return list(dict.fromkeys([self.ends[0], *inner, self.ends[1]]))


Values = Between | list[Any]


def parse_between(text: str, scale: Scale, option: str) -> Between:
    first, dots, last = (part.strip() for part in text.partition(".."))
    ends = parse_value(first), parse_value(last)
    if not (first and dots and last):
        raise BadInput(f"{option}: a range needs both its ends, as in {scale.example}")
    try:
        low, high = map(scale.read, ends)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    if low > high:
        raise BadInput(f"{option}: the range is reversed; write {last}..{first}")
    if low == high:
        raise BadInput(f"{option}: the range is empty, because its ends are the same")
    return Between(low, high, scale, ends)


def parse_list(text: str, option: str) -> list[Any]:
    """Values between commas, or a TOML array for values that hold commas or dots themselves."""
    if text.startswith("["):
        try:
            given = tomllib.loads(f"values = {text}")["values"]
        except tomllib.TOMLDecodeError:
            raise BadInput(f"{option}: this is not a TOML array") from None
    else:
        given = [parse_value(part.strip()) for part in text.split(",") if part.strip()]
    if not given:
        raise BadInput(f"{option}: the list of values is empty")
    return [value for at, value in enumerate(given) if value not in given[:at]]


def is_range(text: str) -> bool:
    return ".." in text and "," not in text and not text.startswith("[")


def _resolved(source: Source, key: str, value: Any, option: str) -> Any:
    try:
        return look_up(source.with_settings({key: value}).scenario().as_table(), key)
    except BadInput as error:
        reason = str(error).removeprefix(f"{source.name}: ").removeprefix(f"--set {key}: ")
        raise BadInput(f"{option}: {reason}") from None


def _scale_of(resolved: Any, option: str) -> Scale:
    for scale in (WHOLE, NUMBER, DURATION, _SIZE, _BIT_RATE):
        with suppress(ValueError):
            scale.read(resolved)
            return scale
    raise BadInput(f"{option}: these values have no order; list them with commas")


def parse_varied(source: Source, assignments: Iterable[str]) -> dict[str, Values]:
    """Each `--vary`, with its key and values checked against the scenario."""
    varied: dict[str, Values] = {}
    for assignment in assignments:
        option = f"--vary {assignment}"
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise BadInput(f"{option}: write KEY=LOW..HIGH or KEY=A,B,C")
        if key in varied:
            raise BadInput(f"{option}: {key} is varied twice")
        if key == "seed":
            raise BadInput(f"{option}: the seed is no setting; sweep takes --seeds")
        if is_range(text):
            ends = [parse_value(end.strip()) for end in text.split("..", 1) if end.strip()]
            resolved = [_resolved(source, key, end, option) for end in ends] or [0.0]
            varied[key] = parse_between(text, _scale_of(resolved[0], option), option)
        else:
            varied[key] = values = parse_list(text, option)
            for value in values:
                _resolved(source, key, value, option)
    return varied
