"""The report of `records`: each series' cold-chain record. It gives no verdict."""

from math import floor
from pathlib import Path

import numpy as np

from fleetdrill.exports.records.record import Day, Record
from fleetdrill.exports.records.result import RecordsResult
from fleetdrill.reports.axes import duration_axis, listed_axis, number_axis
from fleetdrill.reports.charts import (
    AMBER,
    BLUE,
    ORANGE,
    RED,
    Band,
    Chart,
    Floats,
    Trace,
    draw,
    level,
)
from fleetdrill.reports.inputs import input_section
from fleetdrill.reports.page import Banner, HtmlPage, Section, counted, tables, write_page
from fleetdrill.units import show_duration

_MOST_SERIES_IN_FULL = 50
_MOST_DAYS = 1100
_MOST_DOTS = 62
_FIGURE_HEADERS = ("Readings", "Min °C", "Max °C", "MKT °C", "Below", "Above")


def write_records_report(result: RecordsResult, folder: Path) -> None:
    """Write report.html."""

    def left_range(record: Record) -> bool:
        beyond = record.min_celsius < result.low_celsius or record.max_celsius > result.high_celsius
        return beyond or bool(record.minutes_below or record.minutes_above)

    records = sorted(result.series, key=lambda record: (not left_range(record), not record.gaps))
    allowed = f"{result.low_celsius:g} to {result.high_celsius:g} °C"
    summary = (
        f"{sum(map(left_range, records)):,} of {len(records):,} series had a reading outside "
        f"{allowed}. Gaps, in which the temperature is unknown: "
        f"{sum(len(record.gaps or ()) for record in records):,}."
    )
    if untimed := sum(not record.days for record in records):
        summary += f" {untimed:,} had no times, so their gaps cannot be seen."
    dated = [record for record in records if record.days]
    intro = "Series that left the range come first. MKT is the mean kinetic temperature."
    if len(dated) > _MOST_SERIES_IN_FULL:
        intro += f" The first {_MOST_SERIES_IN_FULL} follow day by day; result.json has them all."
    rows = [
        [record.name, *_figures(record), "–" if record.gaps is None else f"{len(record.gaps):,}"]
        for record in records
    ]
    sections = [
        Section("Series", intro, tables=tables(("Series", *_FIGURE_HEADERS, "Gaps"), rows, True)),
        *(_series_section(record, result) for record in dated[:_MOST_SERIES_IN_FULL]),
        input_section(result.input),
    ]
    banners = [Banner(None, summary)]
    page = HtmlPage(
        "Cold-chain record", result.input.name, f"In range: {allowed}", banners, sections
    )
    write_page(page, folder)


def _figures(of: Record | Day) -> list[str]:
    degrees = (of.min_celsius, of.max_celsius, of.mean_kinetic_celsius)
    return [
        f"{of.readings:,}",
        *("–" if celsius is None else f"{celsius:.2f}" for celsius in degrees),
        *(
            "–" if minutes is None or not of.readings else show_duration(minutes * 60)
            for minutes in (of.minutes_below, of.minutes_above)
        ),
    ]


def _series_section(record: Record, result: RecordsResult) -> Section:
    days = [
        [
            day.date.isoformat(),
            *_figures(day),
            f"{day.excursions:,}",
            f"{floor(day.coverage * 1000) / 10:g}%{'' if day.complete else ', partial'}",
        ]
        for day in record.days
    ]
    events = [
        *((f"Excursion {e.side}, peak {e.peak_celsius:g} °C", e) for e in record.excursions or ()),
        *(("Gap", gap) for gap in record.gaps or ()),
        *(("Times recomputed", span) for span in record.recomputed or ()),
    ]
    spans = [
        [what, span.start, span.end, show_duration(span.minutes * 60)] for what, span in events
    ]
    intro = f"{counted(record.readings, 'reading')} from {record.first} to {record.last}."
    if record.zone:
        intro += f" Days follow {record.zone}."
    if record.gap_after_s:
        intro += f" A step over {show_duration(record.gap_after_s)} is a gap."
    if not all(day.complete for day in record.days):
        intro += " A partial day's figures hold for the covered part only."
    headers = ("Date", *_FIGURE_HEADERS, "Excursions", "Coverage")
    return Section(
        record.name,
        intro,
        charts=_charts(record.days, result) if len(days) > 1 else [],
        tables=[
            *tables(headers, days, is_grid=True, most_rows=_MOST_DAYS),
            *tables(("Event", "From", "To", "Lasted"), spans),
        ],
    )


def _charts(days: list[Day], result: RecordsResult) -> list[Chart]:
    axis, places = listed_axis([day.date.isoformat() for day in days]), np.arange(len(days))
    partial = [(at - 0.5, at + 0.5) for at, day in enumerate(days) if not day.complete]
    bands = [Band("partly covered", AMBER, partial)]
    lowest, highest, below_min, above_min = np.array(
        [(day.min_celsius, day.max_celsius, day.minutes_below, day.minutes_above) for day in days],
        float,
    ).T
    limits = (result.low_celsius, result.high_celsius)
    celsius = np.concatenate((lowest, highest, limits))
    below_s, above_s = (np.where(np.isnan(lowest), np.nan, m * 60) for m in (below_min, above_min))

    def daily(label: str, colour: str, values: Floats) -> Trace:
        return Trace(label, colour, places, values, "dots" if len(days) <= _MOST_DOTS else "line")

    return [
        draw(
            "Temperature",
            "Each day's extremes",
            axis,
            number_axis(np.nanmax(celsius) + 0.5, np.nanmin(celsius) - 0.5, " °C"),
            [
                daily("lowest", BLUE, lowest),
                daily("highest", ORANGE, highest),
                *(level("allowed range", limit, axis, RED) for limit in limits),
            ],
            bands,
        ),
        draw(
            "Time out of range",
            "Each day's total",
            axis,
            duration_axis(60 * max(below_min.max(), above_min.max(), 1)),
            [daily("below", BLUE, below_s), daily("above", ORANGE, above_s)],
            bands,
        ),
    ]
