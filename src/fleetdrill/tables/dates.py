"""Dates as people spell them. Where a spelling could mean two days, nothing is guessed."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables.columns import Floats
from fleetdrill.tables.options import DateOrder
from fleetdrill.tables.zones import OFFSET, offset_s

DAY_S = 86400
_UNIX_DAY = date(1970, 1, 1).toordinal()
_SERIAL_OF_1970 = 25569
_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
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
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)")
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


def parse_stamp(text: str) -> Stamp | None:
    match = _STAMP.fullmatch(_COMPACT.sub(r"\1-\2-\3 \4:\5:\6", _tidy(text)))
    if match is None:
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


def settle_order(days: Iterable[Day]) -> DateOrder:
    """The only order of day and month that reads the most of these dates."""
    distinct = list(dict.fromkeys(days))
    orders: list[DateOrder] = ["dmy", "mdy"]
    if any(day[3] == "-" and all(f.isdigit() and len(f) == 2 for f in day[:3]) for day in distinct):
        orders.append("ymd")
    readings = {order: np.array([midnight_s(day, order) for day in distinct]) for order in orders}
    unread = {order: np.isnan(seconds).sum() for order, seconds in readings.items()}
    best, *rivals = (order for order in orders if unread[order] == min(unread.values()))
    for rival in rivals:
        differing = np.flatnonzero(np.nan_to_num(readings[best]) != np.nan_to_num(readings[rival]))
        if differing.size:
            *fields, between = distinct[differing[0]]
            raise BadInput(
                f"the date {between.join(fields)!r} could be {_ORDER_NAMES[best]} or "
                f"{_ORDER_NAMES[rival]}; say which with --date-order {best} or --date-order {rival}"
            )
    return best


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
    return np.where(fits, np.round((numbers - _SERIAL_OF_1970) * DAY_S, 2), np.nan)
