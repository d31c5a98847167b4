"""Columns of times to seconds since 1970, in UTC wherever a zone is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables import dates
from fleetdrill.tables.arrays import Flags, Floats, Indexes
from fleetdrill.tables.columns import Column, Form
from fleetdrill.tables.options import DateOrder, TableOptions
from fleetdrill.tables.zones import ZONE_ADVICE, parse_zone, show_time, wall_to_utc

Refuse = Callable[[int, str], BadInput]  # a row and a reason to the error that names both
_LATEST_S = 253_370_764_800  # the year 9999, past which a date cannot be shown in every zone
_EARLIEST_S = -62_135_000_000


@dataclass
class Times:
    seconds: Floats  # NaN where the cell holds no time
    is_wall: Flags  # the cell named no zone


def read_times(columns: Sequence[Column], order: DateOrder | None) -> list[Times]:
    """One order of day and month holds for all the columns of a file."""
    stamps = [list(map(dates.parse_stamp, column.texts)) for column in columns]
    dated = [stamp for column in stamps for stamp in column if stamp]
    days = dict.fromkeys(stamp.day for stamp in dated)
    order = order or dates.settle_order(dated)
    midnights_s = {day: dates.midnight_s(day, order) for day in days}
    return [_times(*pair, midnights_s) for pair in zip(columns, stamps, strict=True)]


def _times(
    column: Column, stamps: list[dates.Stamp | None], midnights_s: dict[dates.Day, float]
) -> Times:
    # Spreadsheets write midnight as a bare date; a column of nothing else holds no times.
    has_clock = any(stamp and stamp.time_of_day_s is not None for stamp in stamps)
    has_clock = has_clock or bool((column.codes == Form.WALL_TIME).any())
    text_s = np.full(len(stamps), np.nan)
    is_wall = np.arange(len(stamps)) == Form.WALL_TIME
    for code, stamp in enumerate(stamps):
        if stamp and has_clock:
            wall_s = midnights_s[stamp.day] + (stamp.time_of_day_s or 0)
            text_s[code], is_wall[code] = wall_s - (stamp.offset_s or 0), stamp.offset_s is None
    times = Times(column.plain.copy(), is_wall[column.codes])
    if len(stamps) > len(Form):
        is_text = column.codes >= len(Form)
        times.seconds[is_text] = text_s[column.codes[is_text]]

    is_number = column.codes == Form.NUMBER
    numbers = column.plain[is_number]
    if numbers.size and 2 * np.count_nonzero(numbers < 1e6) > numbers.size:
        if (numbers % 1).any():  # whole numbers are a counter, or days without a time
            times.seconds[is_number] = dates.serial_seconds(numbers)
        else:
            times.seconds[is_number] = np.nan
        times.is_wall[is_number] = True
    else:  # a clock that was reset counts from 1970
        times.seconds[is_number] = np.where(
            (numbers >= 0) & (numbers < 1e7), numbers, dates.epoch_seconds(numbers)
        )
    times.seconds[(times.seconds < _EARLIEST_S) | (times.seconds > _LATEST_S)] = np.nan
    return times


def place_in_zone(
    times: Times, zone: tzinfo | None, refuse: Refuse, series: Indexes | None = None
) -> tzinfo | None:
    """Turn wall-clock times into UTC, in place, and give their zone: None if it stays unknown.

    The hour that comes twice is told apart only by the order of the rows in each of `series`.
    """
    rows = np.flatnonzero(times.is_wall)
    if not rows.size:
        return UTC
    if zone is None:
        if rows.size < times.seconds.size:
            raise refuse(rows[0], f"has no zone, though other rows have; {ZONE_ADVICE}")
        return None
    earlier_s, later_s = wall_to_utc(times.seconds[rows], zone)
    advice = "give a clock that ignores summer time its fixed offset, as in --timezone +01:00"
    if (skipped := np.flatnonzero(earlier_s > later_s)).size:
        raise refuse(rows[skipped[0]], f"never came in {zone}, whose clocks skipped it; {advice}")
    repeated = np.flatnonzero(earlier_s < later_s)
    owners = np.zeros(repeated.size) if series is None else series[rows[repeated]]
    nights = times.seconds[rows[repeated]] // (7 * dates.DAY_S)
    is_newest_first = np.sign(np.diff(earlier_s)).sum() < 0
    for owner, night in set(zip(owners.tolist(), nights.tolist(), strict=True)):
        hour = repeated[(owners == owner) & (nights == night)][:: -1 if is_newest_first else 1]
        steps_s = np.diff(earlier_s[hour])
        turns = np.flatnonzero(steps_s < 0 if hour.size > 2 else steps_s <= 0)
        if series is None or turns.size != 1:
            reason = f"came twice in {zone}, and the order of the rows does not tell which is meant"
            raise refuse(rows[hour[0]], f"{reason}; export times with their offsets, or {advice}")
        second_pass = hour[turns[0] + 1 :]
        earlier_s[second_pass] = later_s[second_pass]
    times.seconds[rows] = earlier_s
    return zone


def place_in_own_zones(
    times: Times, rows_in: Mapping[tzinfo, Indexes], refuse: Refuse, series: Indexes | None
) -> tzinfo:
    """Like `place_in_zone`, with the rows of each zone. The zone of several is UTC."""

    def place(zone: tzinfo, rows: Indexes) -> None:
        part = Times(times.seconds[rows], times.is_wall[rows])
        own = None if series is None else series[rows]
        place_in_zone(part, zone, lambda row, reason: refuse(rows[row], reason), own)
        times.seconds[rows] = part.seconds

    for zone, rows in rows_in.items():
        place(zone, rows)
    return next(iter(rows_in)) if len(rows_in) == 1 else UTC


def typed_time(text: str, options: TableOptions) -> tuple[float, bool]:
    """A time from the command line, and whether its zone is known."""
    number = float(text) if text.replace(".", "", 1).isdecimal() else np.nan
    code = len(Form) if np.isnan(number) else Form.NUMBER
    column = Column(np.array([number]), np.array([code]), [""] * len(Form) + [text])
    [times] = read_times([column], options.date_order)
    if np.isnan(times.seconds[0]):
        raise BadInput(f"{text!r} is not a date with a time, such as 2026-09-24T08:00:00Z")
    zone = parse_zone(options.timezone) if options.timezone else None
    found = place_in_zone(times, zone, lambda _, reason: BadInput(f"{text!r} {reason}"))
    return float(times.seconds[0]), found is not None


def cell_as_text(column: Column, row: int) -> str:
    """What the cell held, for a message."""
    if column.codes[row] in (Form.UTC_TIME, Form.WALL_TIME):
        return show_time(column.plain[row], UTC if column.codes[row] == Form.UTC_TIME else None)
    return column.text_at(row)
