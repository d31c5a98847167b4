"""Which column plays which role, from the names in a header."""

import re
from collections.abc import Mapping, Sequence

from fleetdrill.tables.dates import is_time_of_day, order_in_name, parse_stamp
from fleetdrill.tables.options import NO_COLUMN, ROLES, Needs
from fleetdrill.tables.quantities import is_other_quantity, unit_in_name, words
from fleetdrill.tables.sheets import Row
from fleetdrill.tables.temperatures import SCALES, without_unit

TIME_ROLES = ("time", "received", "start", "end")
_WHEN = r"( (at|on|time|ts|timestamp|date|datetime))?"
_ZONE_OR_UNIT = r"( (utc|gmt|local|iso|epoch|unix|s|ms)\b.*)?"
# For each role, patterns of a whole name, best first.
_NAMES = {
    "received": [
        rf"(received|arrived|arrival|ingested|ingest|ingestion|inserted|stored){_WHEN}{_ZONE_OR_UNIT}",
        rf"(server|receive|recv|rx) (time|ts|timestamp){_ZONE_OR_UNIT}",
    ],
    "start": [rf"(outage )?(start|started|from|begin|off){_WHEN}{_ZONE_OR_UNIT}"],
    "end": [rf"(outage )?(end|ended|to|until|stop|back){_WHEN}{_ZONE_OR_UNIT}"],
    "time": [
        rf"(measured|measurement|observed|sampled|recorded|taken){_WHEN}{_ZONE_OR_UNIT}",
        r"(?!.*\b(zone|elapsed|received|server|duration)\b).*\b(date|time|timestamp|datetime|ts"
        r"|epoch|datum|zeit|uhrzeit|zeitstempel|fecha|hora|heure|horodatage|yyyy|hh)\b.*",
        r"created at|day",
    ],
    "sequence": [r"(sequence|seq)( (no|num|number))?"],
    "generation": [r"generation"],
    "boot": [r"boot( (id|count))?"],
    "error": [r"error s"],
    "unit": [r"units?( of measure(ment)?)?|uom"],
    "customer": [r"(customer|client|tenant)( (id|name))?"],
    "device": [
        r"device( id)?|dev ?(id|eui)",
        r"device name|(logger|mote|node|gateway|asset)( (id|name))?|imei",
        r"(sensor|entity)( (id|name))?",
    ],
    "channel": [r"(channel|probe)( (id|name|no|number))?|ch", r"sensor( (id|name))?|metric|key"],
}
_TEMPERATURE = (
    r".*\b(temp|temperatur[ea]?|tmp)\d*\b.*|value|(t|probe|ch|channel|sensor)( ?\d+\b.*| [a-h])"
)
_PERHAPS_TEMPERATURE = r"t|val|values?\b.*|readings|measurement|wert|messwert"
_NOT_TEMPERATURE = (
    r".*\b(dew|dewpt|dewpoint|dp|dpt|td|taupunkt|alarms?|limits?|threshold|set ?point|min|max"
    r"|minimum|maximum|mkt|humidity|rh|heat index|units?|id|status|offset|battery|voltage"
    r"|pressure|light|lux|co2|rssi|door|shock)\b.*"
)

Roles = dict[str, tuple[int, ...]]


def assign_roles(
    header: Row, below: Sequence[Row], needs: Needs, named: Mapping[str, list[str]]
) -> Roles:
    """The columns that could play each wanted role. Names that the user gave come first."""
    names, wanted = [words(name) for name in header], needs.required + needs.optional
    roles: Roles = {
        role: tuple(i for name in named[role] for i in _named_columns(header, name))
        for role in wanted
        if role in named
    }
    for role in ROLES:
        if role in wanted and role not in roles:
            taken = {index for indexes in roles.values() for index in indexes}
            free = {i: name for i, name in enumerate(names) if i not in taken}
            if role == "value":
                roles[role] = _value_columns(header, free, needs)
            else:
                roles[role] = _first_matching(free, _NAMES[role])
            if role == "time" and len(roles[role]) > 1:
                roles[role] = _one_time(header, roles[role], below)
    if "device" in wanted and "device" not in named and not roles["device"]:
        # Some loggers give their serial number in the first row only.
        serials = _first_matching(dict(enumerate(names)), [r"serial( (no|number))?|s n"])
        roles["device"] = tuple(i for i in serials if len(cells_of(below[:2], i)) == 2)
    return {role: indexes for role, indexes in roles.items() if indexes}


def columns_of_times(width: int, below: Sequence[Row]) -> tuple[int, ...]:
    """The columns that hold dates, whatever their names."""
    return tuple(i for i in range(width) if any(map(parse_stamp, cells_of(below[:2], i))))


def _named_columns(header: Row, name: str) -> list[int]:
    if name.lower() == NO_COLUMN:
        return []
    exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
    alike = [i for i, cell in enumerate(header) if words(cell) == words(name) != ""]
    return exact or alike or [i for i, cell in enumerate(header) if _is_one_of(cell, [name])]


def _is_one_of(column_name: str, names: Sequence[str]) -> bool:
    """A name may leave out the column's unit."""
    bare = words(re.sub(r"[(\[,].*", "", column_name))
    return any(words(name) in (words(column_name), bare) for name in names if words(name))


def _first_matching(names: Mapping[int, str], patterns: Sequence[str]) -> tuple[int, ...]:
    for pattern in patterns:
        if found := tuple(i for i, name in names.items() if re.fullmatch(pattern, name)):
            return found
    return ()


def cells_of(rows: Sequence[Row], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index].strip()]


def is_date_and_clock(indexes: Sequence[int], below: Sequence[Row]) -> bool:
    return len(indexes) == 2 and any(map(is_time_of_day, cells_of(below, indexes[1])))


def _one_time(header: Row, indexes: tuple[int, ...], below: Sequence[Row]) -> tuple[int, ...]:
    """Among columns named like times: the whole stamps, or else a date and a time of day."""
    stamps = {i: list(filter(None, map(parse_stamp, cells_of(below, i)))) for i in indexes}
    whole = tuple(i for i in indexes if any(stamp.time_of_day_s for stamp in stamps[i]))
    in_utc = tuple(i for i in whole if re.search(r"\b(utc|gmt)\b", words(header[i])))
    days = tuple(i for i in indexes if stamps[i] or order_in_name(header[i]))
    clocks = tuple(i for i in indexes if any(map(is_time_of_day, cells_of(below, i))))
    plainly_named = tuple(i for i in whole if words(header[i]) in ("time", "timestamp"))
    return in_utc or plainly_named or whole or (days + clocks if days and clocks else indexes)


def _value_columns(header: Row, names: Mapping[int, str], needs: Needs) -> tuple[int, ...]:
    found = {i for i in names if _is_one_of(header[i], needs.channels)}
    found.update(_temperature_columns(header, names))
    if needs.every_quantity or not found:
        found.update(_other_quantities(header, names))
    return tuple(sorted(found))


def _temperature_columns(header: Row, names: Mapping[int, str]) -> tuple[int, ...]:
    possible = {
        i: name
        for i, name in names.items()
        if not re.fullmatch(_NOT_TEMPERATURE, name) and unit_in_name(header[i]) in (None, *SCALES)
    }
    found = [i for i in possible if unit_in_name(header[i]) or re.fullmatch(_TEMPERATURE, names[i])]
    in_celsius = {without_unit(header[i]) for i in found if unit_in_name(header[i]) == "°C"}
    distinct = tuple(
        i
        for i in found
        if unit_in_name(header[i]) != "°F" or without_unit(header[i]) not in in_celsius
    )
    return distinct or _first_matching(possible, [_PERHAPS_TEMPERATURE])


def _other_quantities(header: Row, names: Mapping[int, str]) -> tuple[int, ...]:
    stated = (i for i in names if unit_in_name(header[i]) not in SCALES)
    return tuple(i for i in stated if unit_in_name(header[i]) or is_other_quantity(header[i]))
