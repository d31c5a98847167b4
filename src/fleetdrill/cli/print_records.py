"""Cold-chain records, for a person at a terminal."""

from collections.abc import Iterable

from fleetdrill.cli.terminal import console, plain_table, print_lines
from fleetdrill.exports.records.result import Day, Figures, Record, RecordsResult
from fleetdrill.units import counted, show_duration
from fleetdrill.wire.channels import CELSIUS

_MOST_SERIES_IN_FULL = 12
_MOST_LISTED = 10


def print_records(result: RecordsResult) -> None:
    print_lines(f"{result.input.name}: {result.summary}")
    if len(result.series) > _MOST_SERIES_IN_FULL:
        _print_fleet(result)
        return
    for record in result.series:
        _print_series(record)
    if not all(day.complete for record in result.series for day in record.days):
        print_lines(
            "", "* The day is not wholly covered; its figures hold for the covered part only."
        )


def _print_fleet(result: RecordsResult) -> None:
    table = plain_table(
        *("Series", "In range", "Readings", "Min", "Max", "MKT °C", "Minutes below"),
        *("Minutes above", "Excursions", "Gaps"),
    )
    for record in result.worst_first()[:_MOST_LISTED]:
        counts = (
            "–" if each is None else f"{len(each):,}" for each in (record.excursions, record.gaps)
        )
        table.add_row(
            record.name, record.allowed, *_cells(record, record.mean_kinetic_celsius), *counts
        )
    readings = sum(record.readings for record in result.series)
    print_lines("", f"{readings:,} readings. The worst {_MOST_LISTED} series:")
    console().print(table)
    print_lines("", "The report has more, and --json has every day of every series.")


def _print_series(record: Record) -> None:
    facts = [counted(record.readings, "reading")]
    if record.min is not None and record.max is not None:
        facts.append(f"{record.min:.10g} to {record.shown(record.max)}")
    if record.failed_samples:
        facts.append(f"{counted(record.failed_samples, 'sample')} with a failed probe")
    print_lines("", f"{record.name}: {', '.join(facts)}; in range: {record.allowed}")
    if not record.days:
        return
    gap = f"; a step over {show_duration(record.gap_after_s or 0)} is a gap"
    print_lines(
        f"{record.first} to {record.last}{gap * bool(record.gap_after_s and not record.rates)}"
    )
    is_temperature = record.unit == CELSIUS
    names = ("Min", "Max", "MKT" if is_temperature else "Mean")
    table = plain_table(
        *("Date", "Readings", *(f"{name} {record.shown_unit}".strip() for name in names)),
        *("Minutes below", "Minutes above", "Excursions", "Gaps", "Coverage", "Recomputed"),
    )
    for day in record.days:
        table.add_row(*_day_cells(day, day.mean_kinetic_celsius if is_temperature else day.mean))
    console().print(table)
    _print_some(
        f"A reading every {show_duration(rate.period_s)} from {rate.start}; "
        f"a step over {show_duration(rate.gap_after_s)} is a gap"
        for rate in record.rates
    )
    _print_some(
        f"Excursion {each.side} from {each.start}: {show_duration(each.minutes * 60)}, "
        f"peak {record.shown(each.peak)}"
        for each in record.excursions or ()
    )
    _print_some(
        f"Gap from {gap.start}: {show_duration(gap.minutes * 60)}" for gap in record.gaps or ()
    )
    _print_some(
        f"Times recomputed from {span.start} to {span.end}" for span in record.recomputed or ()
    )


def _print_some(lines: Iterable[str]) -> None:
    listed = list(lines)
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"... and {len(listed) - _MOST_LISTED:,} more; --json lists all"]
    if listed:
        print_lines(*listed)


def _cells(of: Figures, mean: float | None, mark: str = "") -> list[str]:
    return [
        f"{of.readings:,}",
        *("–" if value is None else f"{value:.2f}{mark}" for value in (of.min, of.max, mean)),
        *(
            "–" if minutes is None else f"{round(minutes, 2):g}{mark}"
            for minutes in (of.minutes_below, of.minutes_above)
        ),
    ]


def _day_cells(day: Day, mean: float | None) -> list[str]:
    mark = "" if day.complete else "*"
    return [
        day.date.isoformat(),
        *_cells(day, mean, mark),
        f"{day.excursions}{mark}",
        str(day.gaps),
        f"{int(day.coverage * 1000) / 10:g}%",
        "–" if day.recomputed_times is None else f"{day.recomputed_times:,}",
    ]
