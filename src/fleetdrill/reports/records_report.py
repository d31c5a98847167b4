"""The report of `records`: each series' cold-chain record. It gives no verdict."""

from math import floor
from pathlib import Path

import numpy as np

from fleetdrill.exports.records.result import Figures, Record, RecordsResult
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
from fleetdrill.reports.page import Banner, HtmlPage, Section, tables, write_page
from fleetdrill.units import counted, show_duration
from fleetdrill.wire.channels import CELSIUS

_MOST_SERIES_IN_FULL = 50
_MOST_DAYS = 1100
_MOST_DOTS = 62


def write_records_report(result: RecordsResult, folder: Path) -> None:
    """Write report.html."""
    records = result.worst_first()
    dated = [record for record in records if record.days]
    intro = "Series that left their range come first. MKT is the mean kinetic temperature."
    if len(dated) > _MOST_SERIES_IN_FULL:
        intro += f" The first {_MOST_SERIES_IN_FULL} follow day by day; result.json has them all."
    rows = [
        [
            record.name,
            *_figures(record, record.mean_kinetic_celsius),
            "–" if record.gaps is None else f"{len(record.gaps):,}",
            record.shown_unit,
            record.allowed,
        ]
        for record in records
    ]
    headers = ("Series", "Readings", "Min", "Max", "MKT °C", "Below", "Above", "Gaps")
    sections = [
        Section("Series", intro, tables=tables((*headers, "Unit", "In range"), rows, True)),
        *map(_series_section, dated[:_MOST_SERIES_IN_FULL]),
        input_section(result.input),
    ]
    subtitle = f"In range: {result.allowed}" if result.allowed else "Each series has its own range"
    banners = [Banner(None, result.summary)]
    write_page(
        HtmlPage("Cold-chain record", result.input.name, subtitle, banners, sections), folder
    )


def _figures(of: Figures, mean: float | None) -> list[str]:
    return [
        f"{of.readings:,}",
        *("–" if value is None else f"{value:.2f}" for value in (of.min, of.max, mean)),
        *(
            "–" if minutes is None or not of.readings else show_duration(minutes * 60)
            for minutes in (of.minutes_below, of.minutes_above)
        ),
    ]


def _series_section(record: Record) -> Section:
    is_temperature = record.unit == CELSIUS
    days = [
        [
            day.date.isoformat(),
            *_figures(day, day.mean_kinetic_celsius if is_temperature else day.mean),
            f"{day.excursions:,}",
            f"{floor(day.coverage * 1000) / 10:g}%{'' if day.complete else ', partial'}",
        ]
        for day in record.days
    ]
    events = [
        *((f"Excursion {e.side}, peak {record.shown(e.peak)}", e) for e in record.excursions or ()),
        *(("Gap", gap) for gap in record.gaps or ()),
        *(("Times recomputed", span) for span in record.recomputed or ()),
        *((f"A reading every {show_duration(rate.period_s)}", rate) for rate in record.rates),
    ]
    spans = [
        [what, span.start, span.end, show_duration(span.minutes * 60)] for what, span in events
    ]
    intro = f"{counted(record.readings, 'reading')} from {record.first} to {record.last}."
    intro += f" In range: {record.allowed}."
    if record.failed_samples:
        intro += f" The probe had failed in {counted(record.failed_samples, 'sample')}."
    if record.zone:
        intro += f" Days follow {record.zone}."
    if record.gap_after_s and not record.rates:
        intro += f" A step over {show_duration(record.gap_after_s)} is a gap."
    if not all(day.complete for day in record.days):
        intro += " A partial day's figures hold for the covered part only."
    names = ("Min", "Max", "MKT" if is_temperature else "Mean")
    with_units = (f"{name} {record.shown_unit}".strip() for name in names)
    headers = ("Date", "Readings", *with_units, "Below", "Above", "Excursions", "Coverage")
    return Section(
        record.name,
        intro,
        charts=_charts(record) if len(days) > 1 and record.readings else [],
        tables=[
            *tables(headers, days, is_grid=True, most_rows=_MOST_DAYS),
            *tables(("Event", "From", "To", "Lasted"), spans),
        ],
    )


def _charts(record: Record) -> list[Chart]:
    days = record.days
    axis, places = listed_axis([day.date.isoformat() for day in days]), np.arange(len(days))
    partial = [(at - 0.5, at + 0.5) for at, day in enumerate(days) if not day.complete]
    bands = [Band("partly covered", AMBER, partial)]
    lowest, highest, below_min, above_min = np.array(
        [(day.min, day.max, day.minutes_below, day.minutes_above) for day in days],
        float,
    ).T
    limits = [limit for limit in (record.low, record.high) if limit is not None]
    values = np.concatenate((lowest, highest, limits))
    top, bottom = np.nanmax(values), np.nanmin(values)
    margin = (top - bottom) / 20 or 0.5
    below_s, above_s = (np.where(np.isnan(lowest), np.nan, m * 60) for m in (below_min, above_min))

    def daily(label: str, colour: str, values: Floats) -> Trace:
        return Trace(label, colour, places, values, "dots" if len(days) <= _MOST_DOTS else "line")

    extremes = draw(
        "Temperature"
        if record.unit == CELSIUS
        else "Value" + f" in {record.unit}" * bool(record.unit),
        "Each day's extremes",
        axis,
        number_axis(top + margin, bottom - margin, " °C" * (record.unit == CELSIUS)),
        [
            daily("lowest", BLUE, lowest),
            daily("highest", ORANGE, highest),
            *(level("allowed range", limit, axis, RED) for limit in limits),
        ],
        bands,
    )
    if not limits:
        return [extremes]
    out_of_range = draw(
        "Time out of range",
        "Each day's total",
        axis,
        duration_axis(60 * max(below_min.max(), above_min.max(), 1)),
        [daily("below", BLUE, below_s), daily("above", ORANGE, above_s)],
        bands,
    )
    return [extremes, out_of_range]
