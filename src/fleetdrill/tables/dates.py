"""Dates as people spell them. Where a spelling could mean two days, nothing is guessed."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables.arrays import Floats
from fleetdrill.tables.options import DateOrder
from fleetdrill.tables.zones import OFFSET, offset_s

DAY_S = 86400
_UNIX_DAY = date(1970, 1, 1).toordinal()
_SERIAL_OF_1970 = 25569
_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTHS |= {"ene": 1, "mrz": 3, "abr": 4, "mai": 5, "ago": 8, "okt": 10, "dez": 12, "dic": 12}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.? ?m\.?)?"
)
_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/., ]{1,2})(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]{1,2}(\d{1,4})\.?(?: 00:00:00(?= \d))?"
    rf"(?:(?:t|,? | at | - |_){_CLOCK} ?(?:(?P<zone>{OFFSET})(?: utc)?|[a-z]{{2,3}}t)?)?"
)
_BARE_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?"
# Other spellings, each with the way to rewrite it as a date and then a time.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(\d{4})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
        (rf"^({_BARE_CLOCK})(?:,| -| on)? (.{{6,}})", r"\2 \1"),
        (rf"^(.+ \d\d?) ({_BARE_CLOCK}(?: [a-z]{{3,4}})?) (\d{{4}})$", r"\1 \3 \2"),
        (r"^(\d\d/[a-z]{3}/\d{4}):", r"\1 "),
        (r"^(\S{6,}) (\d\d?)\.(\d\d)\.(\d\d)$", r"\1 \2:\3:\4"),
        (r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日 ?", r"\1-\2-\3 "),
        (r"([+-]\d\d:?\d\d)(?: \([a-z ]+\)|\[[a-z/_]+\]| [a-z]{3,4})$", r"\1"),
        ("ä", "a"),
    )
]
# The cells of a year, a month, a day, an hour, and perhaps a minute and a second.
_IN_PARTS = re.compile(r"\d{4}(\.0)? [\w.]+( \d\d?(\.\d+)?){2,4}")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

Day = tuple[str, str, str, str]  # three fields as written, then what stood between them


class Stamp(NamedTuple):
    day: Day
    time_of_day_s: float | None
    offset_s: int | None


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("−", "-").split())


def is_time_of_day(text: str) -> bool:
    return re.fullmatch(rf"{_CLOCK} ?(?:{OFFSET})?", _tidy(text)) is not None


@lru_cache(maxsize=4096)
def parse_stamp(text: str) -> Stamp | None:
    text = _tidy(text)
    if _IN_PARTS.fullmatch(text):
        parts = [part.removesuffix(".0") for part in f"{text} 0 0".split()]
        text = f"{' '.join(parts[:4])}:{parts[4]:0>2}:{float(parts[5]):09.6f}"
    if (match := _STAMP.fullmatch(text)) is None:
        for pattern, replacement in _RESPELLINGS:
            text = pattern.sub(replacement, text)
        if (match := _STAMP.fullmatch(text)) is None:
            return None
    day = (match[1], match[3], match[4], match[2])
    if match["hour"] is None:
        return Stamp(day, None, None)
    hour, minute = int(match["hour"]), int(match["minute"])
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if match["half"] else 23) or minute > 59 or second >= 61:
        return None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    zone = offset_s(match["zone"]) if match["zone"] else None
    return Stamp(day, hour * 3600 + minute * 60 + second, zone)


def midnight_s(day: Day, order: DateOrder) -> float:
    """Seconds from 1970 to the day's start, or NaN if there is no such day."""
    first, second, third, _ = day
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha():
        order = "mdy"
    elif second.isalpha() and order == "mdy":
        order = "dmy"
    field = dict(zip(order, (first, second, third), strict=True))
    if len(field["y"]) not in (2, 4):
        return np.nan
    try:
        year = int(field["y"])
        if len(field["y"]) == 2:
            year += 2000 if year < 69 else 1900
        month = _MONTHS.get(field["m"][:3]) or int(field["m"])
        return float((date(year, month, int(field["d"])).toordinal() - _UNIX_DAY) * DAY_S)
    except ValueError:
        return np.nan


def settle_order(stamps: Sequence[Stamp]) -> DateOrder:
    """The only order of day, month and year that reads the most dates and keeps time steady."""
    days = list(dict.fromkeys(stamp.day for stamp in stamps))
    orders: list[DateOrder] = ["dmy", "mdy"]
    if any(len(day[0]) == len(day[2]) == 2 and "".join(day[:3]).isdigit() for day in days):
        orders.append("ymd")
    readings = {order: np.array([midnight_s(day, order) for day in days]) for order in orders}
    unread = {order: np.isnan(seconds).sum() for order, seconds in readings.items()}
    orders = [order for order in orders if unread[order] == min(unread.values())]
    if not all(np.array_equal(readings[o], readings[orders[0]], equal_nan=True) for o in orders):
        orders = _steadiest({order: readings[order] for order in orders}, days, stamps)
    best, *rivals = orders
    for rival in rivals:
        differing = np.flatnonzero(np.nan_to_num(readings[best]) != np.nan_to_num(readings[rival]))
        if differing.size:
            *fields, between = days[differing[0]]
            raise BadInput(
                f"the date {between.join(fields)!r} could be "
                f"{' or '.join(_ORDER_NAMES[order] for order in orders)}; say which with "
                + " or ".join(f"--date-order {order}" for order in orders)
            )
    return best


def _steadiest(
    midnights_s: dict[DateOrder, Floats], days: list[Day], stamps: Sequence[Stamp]
) -> list[DateOrder]:
    """The order in which readings run on over midnight; else those without steps of a year."""
    place = {day: index for index, day in enumerate(days)}
    day_of = np.array([place[stamp.day] for stamp in stamps])
    clocks_s = np.array([stamp.time_of_day_s or 0 for stamp in stamps])
    seamless, likely = {}, []
    for order, starts_s in midnights_s.items():
        times_s = np.unique(starts_s[day_of] + clocks_s)
        times_s = times_s[~np.isnan(times_s)]
        steps_s, is_new_day = np.diff(times_s), np.diff(times_s // DAY_S) > 0
        if not is_new_day.any():
            return list(midnights_s)
        seamless[order] = (steps_s[is_new_day] <= 2 * steps_s[~is_new_day].max(initial=0)).mean()
        if np.median(steps_s[is_new_day]) < 360 * DAY_S:
            likely.append(order)
    best, second = sorted(seamless, key=seamless.__getitem__, reverse=True)[:2]
    if seamless[best] >= 0.5 and seamless[best] > 2 * seamless[second]:
        return [best]
    return likely or list(midnights_s)


def order_in_name(column_name: str) -> DateOrder | None:
    """The order that a name such as 'Date (dd/mm/yyyy)' states."""
    match = re.search(r"\b([dmy])\1+[-/.]([dmy])\2+[-/.]([dmy])\3+", column_name.lower())
    orders: dict[str, DateOrder] = {"dmy": "dmy", "mdy": "mdy", "ymd": "ymd"}
    return orders.get("".join(match.groups())) if match else None


def epoch_seconds(numbers: Floats) -> Floats:
    """Seconds, or milli-, micro- or nanoseconds: from 1973 to 2128 their ranges are far apart."""
    seconds = np.full(len(numbers), np.nan)
    for per_second in (1, 1e3, 1e6, 1e9):
        fits = (numbers >= 1e8 * per_second) & (numbers < 5e9 * per_second)
        seconds[fits] = numbers[fits] / per_second
    return seconds


def serial_seconds(numbers: Floats) -> Floats:
    """A spreadsheet's count of days, from 1995 to 2091, as wall-clock seconds."""
    fits = (numbers >= 35_000) & (numbers < 70_000)
    return np.where(fits, np.round((numbers * fits - _SERIAL_OF_1970) * DAY_S, 2), np.nan)
