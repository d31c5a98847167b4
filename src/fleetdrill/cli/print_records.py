"""Cold-chain records, for a person at a terminal."""

from collections.abc import Iterable

from fleetdrill.cli.terminal import console, plain_table
from fleetdrill.exports.records.record import Day
from fleetdrill.exports.records.result import RecordsResult
from fleetdrill.units import show_duration

_MOST_LISTED = 10


def print_records(result: RecordsResult) -> None:
    out = console()
    out.print(
        f"{result.input.name}: in range from {result.low_celsius:g} to {result.high_celsius:g} °C"
    )
    for record in result.series:
        extremes = f"{record.min_celsius:g} to {record.max_celsius:g} °C"
        out.print(f"\n{record.name}: {record.readings:,} readings, {extremes}")
        if not record.days:
            continue
        gap = f"; a step over {show_duration(record.gap_after_s or 0)} is a gap"
        out.print(f"{record.first} to {record.last}{gap if record.gap_after_s else ''}")
        table = plain_table(
            *("Date", "Readings", "Min °C", "Max °C", "MKT °C", "Minutes below", "Minutes above"),
            *("Excursions", "Gaps", "Coverage", "Recomputed"),
        )
        for day in record.days:
            table.add_row(*_cells(day))
        out.print(table)
        _print_some(
            f"Excursion {each.side} from {each.start}: {show_duration(each.minutes * 60)}, "
            f"peak {each.peak_celsius:g} °C"
            for each in record.excursions or ()
        )
        _print_some(
            f"Gap from {gap.start}: {show_duration(gap.minutes * 60)}" for gap in record.gaps or ()
        )
        _print_some(
            f"Times recomputed from {span.start} to {span.end}" for span in record.recomputed or ()
        )
    if not all(day.complete for record in result.series for day in record.days):
        out.print("\n* The day is not wholly covered; its figures hold for the covered part only.")


def _print_some(lines: Iterable[str]) -> None:
    listed = list(lines)
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"... and {len(listed) - _MOST_LISTED:,} more; --json lists all"]
    for line in listed:
        console().print(line)


def _cells(day: Day) -> list[str]:
    mark = "" if day.complete else "*"
    degrees = (day.min_celsius, day.max_celsius, day.mean_kinetic_celsius)
    return [
        day.date.isoformat(),
        f"{day.readings:,}",
        *("–" if figure is None else f"{figure:.2f}{mark}" for figure in degrees),
        *(f"{round(minutes, 2):g}{mark}" for minutes in (day.minutes_below, day.minutes_above)),
        f"{day.excursions}{mark}",
        str(day.gaps),
        f"{int(day.coverage * 1000) / 10:g}%",
        "–" if day.recomputed_times is None else f"{day.recomputed_times:,}",
    ]
