"""The shape of the records' `result.json`. Fields named `celsius` are null for other quantities."""

import datetime
from typing import Literal

from msgspec import Struct

from fleetdrill.inputs import Input
from fleetdrill.wire.channels import CELSIUS


class Span(Struct):
    start: str
    end: str
    minutes: float


class RecordedExcursion(Span):
    side: Literal["below", "above"]
    peak: float
    peak_celsius: float | None


class Rate(Span):
    period_s: float
    gap_after_s: float


class Figures(Struct, kw_only=True):
    """Of a series, or of one of its days."""

    readings: int
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    min_celsius: float | None = None
    max_celsius: float | None = None
    mean_kinetic_celsius: float | None = None
    minutes_below: float | None = None
    minutes_above: float | None = None


class Day(Figures, kw_only=True):
    date: datetime.date
    excursions: int
    gaps: int
    coverage: float  # the share of the day that readings stand for
    complete: bool  # if not, the figures hold for the covered part only
    recomputed_times: int | None


class Record(Figures, kw_only=True):
    name: str
    unit: str
    low: float | None
    high: float | None
    failed_samples: int
    # The rest needs times.
    first: str | None = None
    last: str | None = None
    zone: str | None = None
    period_s: float | None = None
    gap_after_s: float | None = None
    rates: list[Rate] = []  # if the sampling rate changed
    repeated_times: int = 0
    days: list[Day] = []
    excursions: list[RecordedExcursion] | None = None
    gaps: list[Span] | None = None  # each from one reading to the next
    recomputed: list[Span] | None = None

    @property
    def left_range(self) -> bool:
        is_below = self.min is not None and self.low is not None and self.min < self.low
        is_above = self.max is not None and self.high is not None and self.max > self.high
        return is_below or is_above or bool(self.excursions)

    @property
    def shown_unit(self) -> str:
        return "°C" if self.unit == CELSIUS else self.unit

    def shown(self, value: float) -> str:
        return f"{value:.10g} {self.shown_unit}".rstrip()

    @property
    def allowed(self) -> str:
        if self.low is not None and self.high is not None:
            return f"{self.low:.10g} to {self.shown(self.high)}"
        if self.low is not None:
            return f"{self.shown(self.low)} or more"
        return "any value" if self.high is None else f"{self.shown(self.high)} or less"


class RecordsResult(Struct, tag_field="kind", tag="records"):
    # For temperatures whose channel has no limits of its own.
    low_celsius: float
    high_celsius: float
    series: list[Record]
    input: Input

    def worst_first(self) -> list[Record]:
        """By time out of range, and then by time in gaps."""
        return sorted(
            self.series,
            key=lambda record: (
                not record.left_range,
                -(record.minutes_below or 0) - (record.minutes_above or 0),
                -sum(gap.minutes for gap in record.gaps or ()),
            ),
        )

    @property
    def allowed(self) -> str | None:
        """The range of every series, if they share one."""
        ranges = {record.allowed for record in self.series}
        return ranges.pop() if len(ranges) == 1 else None

    @property
    def summary(self) -> str:
        records = self.series
        text = (
            f"{sum(record.left_range for record in records):,} of {len(records):,} series had a "
            f"reading outside {self.allowed or 'the allowed range'}. Gaps, in which the value is "
            f"unknown: {sum(len(record.gaps or ()) for record in records):,}."
        )
        if unlimited := sum(record.low is None and record.high is None for record in records):
            text += f" Series with no limits: {unlimited:,}."
        if untimed := sum(not record.days for record in records):
            text += f" Series with no times, whose gaps cannot be seen: {untimed:,}."
        return text
