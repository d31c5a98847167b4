"""Naming the readings that went wrong: the first of each unbroken stretch, and how many."""

from collections.abc import Iterator
from itertools import pairwise
from math import isnan

import numpy as np
from msgspec import Struct

from fleetdrill.checks.comparison import width_of
from fleetdrill.checks.evidence import Evidence, Indices, Series
from fleetdrill.units import iso_time

MOST_OF_A_KIND = 100


class Finding(Struct, omit_defaults=True):
    """Readings in a row that went wrong in one way. The first of them is named."""

    kind: str
    device: str
    channel: int | str
    time: str | None  # when it was taken; None for a row that stands for no reading
    readings: int
    cause: str = ""
    value: float | None = None  # the true one
    row: str | None = None  # where in the export, such as "line 12"
    exported_time: str | None = None
    exported_value: float | None = None


def _stretches(positions: Indices) -> Iterator[tuple[int, int]]:
    """The index at which each starts, and its length."""
    starts = (np.flatnonzero(np.abs(np.diff(positions)) > 1) + 1)[:MOST_OF_A_KIND].tolist()
    edges = [0, *starts, len(positions)][: MOST_OF_A_KIND + 1]
    return ((first, end - first) for first, end in pairwise(edges) if end > first)


def _number(value: float) -> float | None:
    return None if isnan(value) else float(value)


def _true_reading(kind: str, device: str, series: Series, cell: int, count: int) -> Finding:
    sample, channel = divmod(cell, len(series.channels))
    finding = Finding(
        kind, device, series.channels[channel], iso_time(series.taken_s[sample]), count
    )
    if series.true_values is not None:
        finding.value = _number(series.true_values[sample, channel])
    return finding


def of_readings(
    kind: str, evidence: Evidence, series: Series, cells: Indices, cause: str = ""
) -> Iterator[Finding]:
    for at, count in _stretches(cells // len(series.channels)):
        finding = _true_reading(kind, evidence.device, series, int(cells[at]), count)
        finding.cause = cause
        yield finding


def of_rows(kind: str, evidence: Evidence, series: Series, readings: Indices) -> Iterator[Finding]:
    rows, channels = series.rows, len(series.channels)
    row_of, column_of = np.divmod(readings, width_of(rows))
    for at, count in _stretches(row_of if kind == "unmatched" else rows.sample[row_of]):
        row, column = row_of[at], column_of[at]
        channel = int(rows.first_channel[row] + column)
        if kind == "unmatched":
            stray = evidence.stray_channels.get(channel, channel)
            name = series.channels[channel] if channel < channels else stray
            finding = Finding(kind, evidence.device, name, None, count)
        else:
            cell = int(rows.sample[row]) * channels + channel
            finding = _true_reading(kind, evidence.device, series, cell, count)
        if rows.numbers is not None:
            finding.row = f"{evidence.row_word} {rows.numbers[row]}"
        if rows.stated_s is not None:
            finding.exported_time = iso_time(rows.stated_s[row])
        if rows.values is not None:
            finding.exported_value = _number(rows.values[row, column])
        yield finding
