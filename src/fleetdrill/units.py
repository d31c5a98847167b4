"""Durations, sizes and bit rates, as people type them and as people read them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

Unit = Literal["seconds", "count", "per_second"]

_SECONDS = {
    name: factor
    for factor, names in (
        (0.001, "ms msec millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
    )
    for name in names.split()
}
_BYTES = {"b": 1, "kb": 10**3, "kib": 2**10, "mb": 10**6, "mib": 2**20, "gb": 10**9, "gib": 2**30}
_BITS_PER_S = {
    prefix + unit: factor
    for prefix, factor in (("", 1.0), ("k", 1e3), ("m", 1e6), ("g", 1e9))
    for unit in ("bit/s", "bps")
}
_YEAR_S = 365.25 * 86400
_TERM = r"(\d{1,15}(?:\.\d+)?|\.\d+)\s*([a-z/]+)\s*"


def _quantity(text: object, units: Mapping[str, float], kind: str, examples: str) -> float:
    spelled = str(text).strip().lower()
    if spelled == "0":
        return 0.0
    if spelled.startswith("-"):
        raise ValueError(f"{text!r} is negative")
    if not re.fullmatch(f"(?:{_TERM})+", spelled):
        raise ValueError(f"{text!r} is not a {kind} with a unit, such as {examples}")
    total = 0.0
    for number, unit in re.findall(_TERM, spelled):
        if unit not in units:
            raise ValueError(f"{unit!r} in {text!r} is not a unit of {kind}; write {examples}")
        total += float(number) * units[unit]
    return total


def parse_duration(text: object) -> float:
    """Seconds. A bare number is refused, because it could mean any unit."""
    return _quantity(text, _SECONDS, "duration", '"90s", "15m" or "6h 12min"')


def parse_size(text: object) -> int:
    """Bytes."""
    return round(_quantity(text, _BYTES, "size", '"512KiB" or "1MiB"'))


def parse_bit_rate(text: object) -> float:
    """Bits a second."""
    return _quantity(text, _BITS_PER_S, "bit rate", '"20kbit/s" or "10Mbit/s"')


def spell_duration(seconds: float) -> str:
    """The exact text that `parse_duration` reads back, to the microsecond."""
    minutes, rest_s = divmod(round(seconds, 6), 60)
    hours, minutes = divmod(int(minutes), 60)
    rest = f"{rest_s:.6f}".rstrip("0").rstrip(".")
    terms = ((str(hours), "h"), (str(minutes), "m"), (rest, "s"))
    return "".join(number + unit for number, unit in terms if number != "0") or "0s"


def show_duration(seconds: float) -> str:
    """A rounded duration for people."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    if seconds < 3600:
        larger, smaller = divmod(round(seconds), 60)
        return f"{larger} min {smaller} s" if smaller else f"{larger} min"
    if seconds >= 2 * _YEAR_S:
        return f"{seconds / _YEAR_S:.1f} years"
    if seconds >= 14 * 86400:
        return f"{round(seconds / 86400, 1):g} days"
    larger, smaller = divmod(round(seconds / 60), 60)
    return f"{larger} h {smaller} min" if smaller else f"{larger} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_figure(value: float | None, unit: Unit) -> str:
    if value is None:
        return "–"
    if unit == "seconds":
        return show_duration(value)
    return f"{value:,.0f}" if unit == "count" else f"{round(value, 3):,.6g}/s"


def iso_time(utc_s: float) -> str:
    try:
        moment = datetime.fromtimestamp(round(float(utc_s), 3), UTC)
    except (OverflowError, ValueError):
        return "an impossible time"
    return moment.isoformat("T", "milliseconds")[:-6] + "Z"
