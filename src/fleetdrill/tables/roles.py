"""Which column plays which role, from the names in a header and the cells below them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from fleetdrill.tables.dates import is_time_of_day, order_in_name, parse_stamp
from fleetdrill.tables.options import NO_COLUMN, ROLES, Needs
from fleetdrill.tables.pages import Row
from fleetdrill.tables.quantities import is_other_quantity, is_unit, parse_figure, words
from fleetdrill.tables.temperatures import SCALES, without_unit

TIME_ROLES = ("time", "received", "start", "end", "raised")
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
    "raised": [
        rf"(alarm |alert )?(raised|paged|alerted|triggered|fired|notified){_WHEN}{_ZONE_OR_UNIT}",
        rf"(alarm|alert|page) (at|time|ts|timestamp){_ZONE_OR_UNIT}",
        rf"(sent|created|received){_WHEN}{_ZONE_OR_UNIT}",
    ],
    "time": [
        rf"(measured|measurement|observed|sampled|recorded|taken){_WHEN}{_ZONE_OR_UNIT}",
        r"(?!.*\b(zone|elapsed|received|server|duration)\b).*\b(date|time|timestamp|datetime|ts"
        r"|epoch|datum|zeit|uhrzeit|zeitstempel|fecha|hora|heure|horodatage|yyyy|hh)\b.*",
        r"created at|day|last changed",
        r"last updated",
    ],
    "sequence": [r"(sequence|seq)( (no|num|number))?"],
    "generation": [r"generation"],
    "boot": [r"boot( (id|count))?"],
    "error": [r"error s"],
    "zone": [r"(time ?zone|tz)( (id|name|offset))?|(utc|gmt) offset|zeitzone"],
    "unit": [r"units?( of measure(ment)?)?|uom"],
    "customer": [r"(customer|client|tenant)( (id|name))?"],
    "device": [
        r"device( id)?|dev ?id",
        r"dev ?eui",
        r"device name|(logger|mote|node|gateway|asset)( (id|name))?|imei",
        r"(sensor|entity)( id)?",
        r"(sensor|entity) name",
        r"transmitter( (id|name))?",
    ],
    "channel": [
        r"(channel|probe)( (id|name|no|number))?|ch",
        r"field|variable|parameter|quantity|measurand|measure name",
        r"sensor( id)?|metric|key|series",
        r"sensor name",
    ],
}
_PARTS_OF_A_TIME = ("year", "month", "day", "hours?|time", "min(ute)?s?", "sec(ond)?s?")
_TEMPERATURE = (
    r".*\b(temp|temperatur[ea]?|tmp)\d*\b.*|value|(t|probe|ch|channel|sensor)( ?\d+\b.*| [a-h])"
)
_PERHAPS_VALUE = r"t|val|values?\b.*|readings|measurement|wert|messwert"
_VALUE_IF_NUMBERS = r"reading|data|state|v|valor|valeur|measure value.*"
_EXTREME = r".*\b(min|max|minimum|maximum)\b.*"
_NOT_TEMPERATURE = (
    r".*\b(dew|dewpt|dewpoint|dp|dpt|td|taupunkt|alarms?|limits?|threshold|set ?point"
    r"|mkt|(heat|stress) index|wet ?bulb|chill|units?|id|status|offset|battery)\b.*"
)
_YEAR = re.compile(r" *\d{4}(\.0)? *")
_PATH = re.compile(r"[\w$@-]+(\.[\w$@-]+)*\.[a-zA-Z_$@][\w$@-]*")

Roles = dict[str, tuple[int, ...]]
_Names = Mapping[int, str]  # in plain words, by the place of their columns


def assign_roles(
    header: Row,
    units: Sequence[str | None],
    below: Sequence[Row],
    needs: Needs,
    named: Mapping[str, list[str]],
) -> Roles:
    """The columns that could play each wanted role. Names that the user gave come first."""
    names, wanted = list(map(_own_words, header)), needs.wanted
    roles: Roles = {
        role: tuple(i for name in named[role] for i in _named_columns(header, name))
        for role in wanted
        if role in named
    }
    for role in ROLES:
        if role in wanted and role not in roles:
            free = {i: names[i] for i in _free(header, roles)}
            if role == "value":
                roles[role] = _value_columns(header, units, free, below, needs)
            elif role == "time":
                roles[role] = _time_columns(header, free, below)
            else:
                roles[role] = _shallowest(header, _first_matching(free, _NAMES[role]))
            if role == "raised" and not roles[role]:
                roles[role] = _time_columns(header, free, below)
    if "unit" in wanted and "unit" not in named and not roles["unit"]:
        roles["unit"] = tuple(i for i in _free(header, roles) if _are_units(cells_of(below, i)))[:1]
    if "device" in wanted and "device" not in named and not roles["device"]:
        # Some loggers give their serial number in the first row only.
        serials = _first_matching(dict(enumerate(names)), [r"serial( (no|number))?|s n"])
        roles["device"] = tuple(i for i in serials if len(cells_of(below[:2], i)) == 2)
    return {role: indexes for role, indexes in roles.items() if indexes}


def columns_of_times(header: Row, roles: Roles, below: Sequence[Row]) -> tuple[int, ...]:
    """The free columns that hold dates, whatever their names."""
    found = [i for i in _free(header, roles) if any(map(parse_stamp, cells_of(below[:2], i)))]
    return _shallowest(header, found)


def is_identifier(column_name: str) -> bool:
    """Whether a column's numbers would be labels."""
    kinds = r"(sensor|probe|serial|station|unit|site|location|slave|fridge|room|zone|tag|point)"
    return (
        re.fullmatch(rf"{kinds} (id|no|nr|number)|address|mac", _own_words(column_name)) is not None
    )


def cells_of(rows: Sequence[Row], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index].strip()]


def is_split_time(indexes: Sequence[int], below: Sequence[Row]) -> bool:
    """Whether the columns are a date and a time of day, or a year, month, day, hour and so on."""
    if len(indexes) == 2:
        return any(map(is_time_of_day, cells_of(below, indexes[1])))
    return len(indexes) > 3 and any(map(_YEAR.fullmatch, cells_of(below, indexes[0])))


def _free(header: Row, roles: Roles) -> list[int]:
    taken = {index for indexes in roles.values() for index in indexes}
    return [index for index in range(len(header)) if index not in taken]


def _are_units(cells: list[str]) -> bool:
    """A lone letter could be anything."""
    return bool(cells) and all(map(is_unit, cells)) and not "".join(cells).isalpha()


def _own_words(column_name: str) -> str:
    """Of a dotted path, the last key; or the last two, for 'device.id' and 'humidity.value'."""
    if not _PATH.fullmatch(column_name):
        return words(column_name)
    parent, key = map(words, column_name.split(".")[-2:])
    is_named_by_parent = key in ("id", "name", "c", "f", "mean", "avg") or (
        key == "value" and (is_other_quantity(parent) or re.fullmatch(_TEMPERATURE, parent))
    )
    return f"{parent.removesuffix('s')} {key}" if is_named_by_parent else key


def _depth(column_name: str) -> int:
    return column_name.count(".") if _PATH.fullmatch(column_name) else 0


def _shallowest(header: Row, indexes: Sequence[int]) -> tuple[int, ...]:
    least = min((_depth(header[i]) for i in indexes), default=0)
    return tuple(i for i in indexes if _depth(header[i]) == least)


def _named_columns(header: Row, name: str) -> list[int]:
    if name.lower() == NO_COLUMN:
        return []
    tests: list[Callable[[str], bool]] = [
        lambda cell: cell.strip() == name.strip(),
        lambda cell: words(cell) == words(name) != "",
        lambda cell: _is_one_of(cell, [name]),
        lambda cell: cell.endswith(f".{name}") or name.endswith(f".{cell}"),
    ]
    if (place := re.fullmatch(r"#([1-9]\d{0,4})", name)) and name not in header:
        return [int(place[1]) - 1] if int(place[1]) <= len(header) else []
    matches = ([i for i, cell in enumerate(header) if test(cell)] for test in tests)
    return next(filter(None, matches), [])


def _is_one_of(column_name: str, names: Sequence[str]) -> bool:
    """A name may leave out the column's unit."""
    bare = words(re.sub(r"[(\[,°%].*", "", column_name))
    return any(words(name) in (words(column_name), bare) for name in names if words(name))


def _first_matching(names: _Names, patterns: Sequence[str]) -> tuple[int, ...]:
    for pattern in patterns:
        if found := tuple(i for i, name in names.items() if re.fullmatch(pattern, name)):
            return found
    return ()


def _time_columns(header: Row, names: _Names, below: Sequence[Row]) -> tuple[int, ...]:
    # InfluxDB's `_measurement` is named like a time, but holds none.
    with_digits = {i: n for i, n in names.items() if any(map(_could_be_time, cells_of(below, i)))}
    found = _first_matching(with_digits, [*_NAMES["time"], "t"]) or _first_matching(
        names, _NAMES["time"]
    )
    found, parts = _shallowest(header, found), _parts_of_a_time(names)
    # An hour alone may have its minute in a column of another name.
    has_minute = len(parts) > 4 or is_split_time(parts[2:], below)
    if has_minute and is_split_time(parts, below) and with_digits.keys() & found <= set(parts):
        return parts
    # Deep inside a LoRaWAN message, `timestamp` is a gateway's counter.
    arrivals = _shallowest(header, _first_matching(names, _NAMES["received"]))
    if found and arrivals and _depth(header[found[0]]) > _depth(header[arrivals[0]]) + 1:
        return arrivals
    return _one_time(header, found, below) if len(found) > 1 else found


def _parts_of_a_time(names: _Names) -> tuple[int, ...]:
    """From the year down, as far as they go. Beside 'Max', 'Min' is no minute."""
    names = {i: name for i, name in names.items() if name != "min" or "max" not in names.values()}
    found = (_first_matching(names, [part]) for part in _PARTS_OF_A_TIME)
    return tuple(indexes[0] for indexes in takewhile(lambda each: len(each) == 1, found))


def _could_be_time(cell: str) -> bool:
    return bool(parse_stamp(cell)) or is_time_of_day(cell) or parse_figure(cell)[0] >= 35_000


def _one_time(header: Row, indexes: tuple[int, ...], below: Sequence[Row]) -> tuple[int, ...]:
    """Among columns named like times: the whole stamps, or else a date and a time of day."""
    stamps = {i: list(filter(None, map(parse_stamp, cells_of(below, i)))) for i in indexes}
    whole = tuple(i for i in indexes if any(stamp.time_of_day_s for stamp in stamps[i]))
    in_utc = tuple(i for i in whole if re.search(r"\b(utc|gmt)\b", words(header[i])))
    days = tuple(i for i in indexes if stamps[i] or order_in_name(header[i]))
    clocks = tuple(i for i in indexes if any(map(is_time_of_day, cells_of(below, i))))
    plainly_named = tuple(i for i in whole if _is_one_of(header[i], ("time", "timestamp")))
    return in_utc or plainly_named or whole or (days + clocks if days and clocks else indexes)


def _value_columns(
    header: Row, units: Sequence[str | None], names: _Names, below: Sequence[Row], needs: Needs
) -> tuple[int, ...]:
    # A column such as the time of a maximum may be named and headed like a temperature.
    names = {i: n for i, n in names.items() if not _are_times(cells_of(below, i), units[i])}
    with_numbers = {
        i: name
        for i, name in names.items()
        if any(not math.isnan(parse_figure(cell)[0]) for cell in cells_of(below, i))
    }
    # A cell may state the unit that its column does not.
    units = [
        unit or next((parse_figure(cell)[1] for cell in cells_of(below, i)), None)
        for i, unit in enumerate(units)
    ]
    found = {i for i in names if needs.channels and _is_one_of(header[i], needs.channels)}
    found.update(_temperature_columns(header, units, names))
    is_needed = "value" in needs.required
    if not found:
        is_senml = {"t", "v"} <= set(names.values())
        found.update(_first_matching(names, ["v" if is_senml else _PERHAPS_VALUE]))
    if not found:
        could_be_states = is_needed and not with_numbers
        found.update(
            _first_matching(names if could_be_states else with_numbers, [_VALUE_IF_NUMBERS])
        )
    if needs.every_quantity or (is_needed and not found and _all_say_what(units, with_numbers)):
        others = (i for i in names if units[i] not in SCALES)
        found.update(i for i in others if units[i] or is_other_quantity(names[i]))
    numbers = {i: [parse_figure(cell)[0] for cell in cells_of(below, i)] for i in found}
    # Of a bare "Value" and the same with a unit, only the second can be read right.
    stated = [numbers[i] for i in found if units[i] and re.search(r"\bvalue\b", names[i])]
    return tuple(
        i for i in sorted(found) if units[i] or names[i] != "value" or numbers[i] not in stated
    )


def _all_say_what(units: Sequence[str | None], names: _Names) -> bool:
    """Beside 'battery', a column called 'fridge' may be the one that the user wants."""
    counter = r"|no|nr|index|id|row|record|(entry|sample) (id|no)"
    return all(
        units[i] or is_other_quantity(name) or re.fullmatch(counter, name)
        for i, name in names.items()
    )


def _are_times(cells: list[str], unit: str | None) -> bool:
    # An error code is as large as a time that is written as a number, but does not vary.
    if unit in SCALES and len(set(filter(_could_be_time, cells))) > max(2, len(cells) / 2):
        return True
    return any(map(_is_moment, cells[:5]))


def _is_moment(cell: str) -> bool:
    return is_time_of_day(cell) or (":" in cell and parse_stamp(cell) is not None)


def _temperature_columns(header: Row, units: Sequence[str | None], names: _Names) -> list[int]:
    found = [
        i
        for i, name in names.items()
        if units[i] in SCALES
        or (units[i] is None and re.fullmatch(_TEMPERATURE, name) and not is_other_quantity(name))
        if not re.fullmatch(_NOT_TEMPERATURE, name)
    ]
    found = [i for i in found if not re.fullmatch(_EXTREME, names[i])] or found
    in_celsius = {without_unit(header[i]) for i in found if units[i] == "°C"}
    return [i for i in found if units[i] != "°F" or without_unit(header[i]) not in in_celsius]
