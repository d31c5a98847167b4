"""Time zones, and the clock changes that make a time without one ambiguous."""

import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables.arrays import Floats

OFFSET = r"(?:utc|gmt)? ?[+-](?:1[0-4]|0?\d)(?::?[0-5]\d)?|utc|gmt|z"
HOUR_S = 3600
# Every zone's offset, and every moment at which one changes, is a multiple of this.
QUARTER_HOUR_S = 900
ZONE_ADVICE = "name the zone with --timezone, such as UTC, +02:00 or Europe/Berlin"
_MONTH_S = 28 * 24 * HOUR_S
_STATES_ZONE = re.compile(
    r"time[ _]?zone|\btz\b|(utc|gmt)[ _]offset|zeitzone|fuseau horaire|zona horaria"
    r"|\btime(stamp)?s( are)?( shown| given)? in\b",
    re.IGNORECASE,
)
_PLACE = r"etc/gmt[+-]\d\d?|[a-z]+(/[a-z_-]+)+"
_WALL_1970 = datetime(1970, 1, 1)


def offset_s(text: str) -> int:
    match = re.search(r"([+-])(\d\d?):?(\d\d)?$", text)
    if match is None:
        return 0
    return int(f"{match[1]}1") * (int(match[2]) * HOUR_S + int(match[3] or 0) * 60)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}


def parse_zone(text: str) -> tzinfo:
    spelled = text.strip().lower()
    if re.fullmatch(OFFSET, spelled):
        return timezone(timedelta(seconds=offset_s(spelled)))
    if spelled not in _zone_names():
        raise BadInput(f"{text!r} is not a time zone; {ZONE_ADVICE}")
    return zoneinfo.ZoneInfo(_zone_names()[spelled])


def zone_in_name(column_name: str) -> tzinfo | None:
    """The zone that a name such as 'Date Time, GMT-05:00' or 'time_utc' states."""
    name = column_name.lower().replace("−", "-")
    if (place := re.search(_PLACE, name)) and place[0] in _zone_names():
        return parse_zone(place[0])
    stated = re.search(r"(?<![a-z])(utc|gmt)(?![a-z])( ?[+-] ?[\d:.]+)?|[+-]\d\d:\d\d", name)
    return parse_zone(stated[0].replace(" ", "").rstrip(".:")) if stated else None


def zone_in_cell(text: str) -> tzinfo | None:
    """'EST' is no zone, and nor is '-300', which may be minutes."""
    cell = text.lower().replace("−", "-")
    is_offset = re.fullmatch(OFFSET, cell) and not re.fullmatch(r"[+-]\d{1,3}", cell)
    return parse_zone(cell) if is_offset or ("/" in cell and cell in _zone_names()) else None


def zone_in_titles(lines: list[str]) -> tzinfo | None:
    """The one zone that the lines above a table state for it, as in 'Time zone: UTC+13:00'."""
    zones = {
        zone
        for line in lines
        if (stated := _STATES_ZONE.search(line))
        and (zone := zone_in_name(re.sub(r"^\W*?(?=[+-]\d)", "utc", line[stated.end() :])))
        is not None
    }
    return zones.pop() if len(zones) == 1 else None


def wall_to_utc(wall_s: Floats, zone: tzinfo) -> tuple[Floats, Floats]:
    """Each time by the offset before and after a change of clocks.

    The two are equal for ordinary times, ascend for a time that came twice, and descend for
    one that never came.
    """
    if (fixed := zone.utcoffset(None)) is not None:
        return wall_s - fixed.total_seconds(), wall_s - fixed.total_seconds()
    quarters, quarter_of = np.unique(wall_s // QUARTER_HOUR_S, return_inverse=True)
    walls = [_WALL_1970 + timedelta(seconds=quarter * QUARTER_HOUR_S) for quarter in quarters]
    before, after = (
        np.array([_offset_at(wall.replace(fold=fold), zone) for wall in walls]) for fold in (0, 1)
    )
    return wall_s - before[quarter_of], wall_s - after[quarter_of]


def _offset_at(wall: datetime, zone: tzinfo) -> float:
    return (zone.utcoffset(wall) or timedelta()).total_seconds()


def clocks_change_between(first_wall_s: float, last_wall_s: float) -> bool:
    """Whether any zone changes its clocks between these wall-clock times."""
    first_s, last_s = first_wall_s - HOUR_S, last_wall_s + HOUR_S
    if last_s - first_s > 12 * _MONTH_S:
        return True
    walls = [
        _WALL_1970 + timedelta(seconds=s) for s in (*np.arange(first_s, last_s, _MONTH_S), last_s)
    ]
    return any(len({zone.utcoffset(wall) for wall in walls}) > 1 for zone in _all_zones())


@cache
def _all_zones() -> list[tzinfo]:
    return [zoneinfo.ZoneInfo(name) for name in _zone_names().values()]


def show_time(seconds: float, zone: tzinfo | None = UTC) -> str:
    """ISO 8601. With no zone, the seconds are a wall clock's and the text has no offset."""
    moment = (_WALL_1970 + timedelta(seconds=round(seconds, 3))).replace(tzinfo=zone and UTC)
    moment = moment.astimezone(zone) if zone else moment
    text = moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")
    return text.replace("+00:00", "Z")
