"""One series' record. Each reading stands until the next, or for one period before a gap."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal

import numpy as np
from msgspec import Struct

from fleetdrill.tables.arrays import Flags, Floats, Indexes
from fleetdrill.tables.sampling import GAP_PERIODS, is_regular, usual_step_s
from fleetdrill.tables.temperatures import ABSOLUTE_ZERO_CELSIUS
from fleetdrill.tables.zones import show_time

# ΔH / R for mean kinetic temperature: 83.144 kJ/mol over 8.3144 J/(mol·K).
_ACTIVATION_K = 10_000.0
_EXCURSION_ENDS_AFTER_S = 300.0
# Days without readings are listed, but not the years that one reset clock would add.
_MOST_EMPTY_DAYS = 92


@dataclass(frozen=True)
class Series:
    """At least one reading, in any order."""

    name: str
    seconds: Floats | None  # since 1970: in UTC, or a wall clock's if the zone is None
    celsius: Floats
    recomputed: Flags | None = None  # None if the source cannot tell
    zone: tzinfo | None = UTC  # whose midnight divides the days


@dataclass(frozen=True)
class Rules:
    low_celsius: float = 2.0
    high_celsius: float = 8.0
    gap_after_s: float | None = None


class Span(Struct):
    start: str
    end: str
    minutes: float


class RecordedExcursion(Span):
    side: Literal["below", "above"]
    peak_celsius: float


class Day(Struct):
    date: date
    readings: int
    min_celsius: float | None
    max_celsius: float | None
    mean_kinetic_celsius: float | None
    minutes_below: float
    minutes_above: float
    excursions: int
    gaps: int
    coverage: float  # the share of the day that readings stand for
    complete: bool  # if not, the figures hold for the covered part only
    recomputed_times: int | None


class Record(Struct):
    name: str
    readings: int
    min_celsius: float
    max_celsius: float
    mean_kinetic_celsius: float
    # The rest needs times.
    first: str | None = None
    last: str | None = None
    zone: str | None = None
    period_s: float | None = None
    gap_after_s: float | None = None
    minutes_below: float | None = None
    minutes_above: float | None = None
    repeated_times: int = 0
    days: list[Day] = []
    excursions: list[RecordedExcursion] | None = None
    gaps: list[Span] | None = None  # each from one reading to the next
    recomputed: list[Span] | None = None


def record_of(series: Series, rules: Rules) -> Record:
    celsius = series.celsius
    summary = series.name, celsius.size, _degrees(celsius.min()), _degrees(celsius.max())
    if series.seconds is None:
        return Record(*summary, mean_kinetic_celsius(celsius, np.ones(celsius.size)))
    held = _Held(series, series.seconds, rules)
    days = [held.day(day) for day in held.dates()]
    return Record(
        *summary,
        mean_kinetic_celsius(held.celsius, held.ends_s - held.starts_s),
        show_time(held.starts_s[0], series.zone),
        show_time(held.starts_s[-1], series.zone),
        str(series.zone) if series.zone else None,
        held.period_s and round(held.period_s, 3),
        held.gap_after_s and round(held.gap_after_s, 3),
        _minutes((held.ends_s - held.starts_s)[held.is_below].sum()),
        _minutes((held.ends_s - held.starts_s)[held.is_above].sum()),
        int((np.diff(held.starts_s) == 0).sum()),
        days,
        [excursion for _, _, excursion in held.excursions],
        [Span(*held.span(*held.starts_s[row : row + 2])) for row in held.before_gaps],
        held.recomputed_spans(),
    )


def mean_kinetic_celsius(celsius: Floats, weights_s: Floats) -> float:
    exponents = -_ACTIVATION_K / (celsius - ABSOLUTE_ZERO_CELSIUS)
    # Taken relative to the warmest reading, because the rates underflow near absolute zero.
    weights = weights_s if weights_s.any() else np.ones(celsius.size)
    exponents, weights = exponents[weights > 0], weights[weights > 0]
    mean_rate = np.average(np.exp(exponents - exponents.max()), weights=weights)
    return _degrees(-_ACTIVATION_K / (np.log(mean_rate) + exponents.max()) + ABSOLUTE_ZERO_CELSIUS)


def _degrees(celsius: float) -> float:
    return round(float(celsius), 3)


def _minutes(seconds: float) -> float:
    return round(float(seconds) / 60, 3)


def _runs(flags: Flags) -> tuple[Indexes, Indexes]:
    """The first and last index of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2] - 1


class _Held:
    """Readings in order, each with the time for which it stands."""

    def __init__(self, series: Series, seconds: Floats, rules: Rules) -> None:
        self._zone = series.zone
        # Of two readings with one time, the one further out of range stands.
        middle = (rules.low_celsius + rules.high_celsius) / 2
        order = np.lexsort((np.abs(series.celsius - middle), seconds))
        self.starts_s, self.celsius = seconds[order], series.celsius[order]
        self._recomputed = None if series.recomputed is None else series.recomputed[order]
        self.is_below = self.celsius < rules.low_celsius
        self.is_above = self.celsius > rules.high_celsius

        steps_s = np.diff(self.starts_s)
        self.period_s = usual_step_s(steps_s)
        self.gap_after_s = rules.gap_after_s or self._usual_gap_s(steps_s)
        hold_s = min(self.period_s or 0, self.gap_after_s or 0)
        is_gap = steps_s > (self.gap_after_s or 0)
        last_midnight_s = self._midnight_s(self._date(self.starts_s[-1]) + timedelta(1))
        self.ends_s = np.append(
            np.where(is_gap, self.starts_s[:-1] + hold_s, self.starts_s[1:]),
            min(self.starts_s[-1] + hold_s, last_midnight_s),
        )
        self.before_gaps = np.flatnonzero(is_gap)
        self.excursions = sorted(
            self._excursions("below", self.is_below) + self._excursions("above", self.is_above),
            key=lambda found: found[0],
        )

    def _usual_gap_s(self, steps_s: Floats) -> float | None:
        if self.period_s is None:
            return None
        if is_regular(steps_s, self.period_s):
            return GAP_PERIODS * self.period_s
        return GAP_PERIODS * float(np.quantile(steps_s[steps_s > 0], 0.95, method="lower"))

    def _excursions(
        self, side: Literal["below", "above"], is_out: Flags
    ) -> list[tuple[float, float, RecordedExcursion]]:
        rows = np.flatnonzero(is_out)
        back_in_range_s = self.starts_s[rows[1:]] - self.ends_s[rows[:-1]]
        found = []
        for own in np.split(rows, np.flatnonzero(back_in_range_s >= _EXCURSION_ENDS_AFTER_S) + 1):
            if own.size:
                start_s, end_s = self.starts_s[own[0]], self.ends_s[own[-1]]
                start, end, _ = self.span(start_s, end_s)
                minutes = _minutes((self.ends_s[own] - self.starts_s[own]).sum())
                peak = self.celsius[own].min() if side == "below" else self.celsius[own].max()
                found.append(
                    (start_s, end_s, RecordedExcursion(start, end, minutes, side, _degrees(peak)))
                )
        return found

    def span(self, start_s: float, end_s: float) -> tuple[str, str, float]:
        start, end = show_time(start_s, self._zone), show_time(end_s, self._zone)
        return start, end, _minutes(end_s - start_s)

    def recomputed_spans(self) -> list[Span] | None:
        if self._recomputed is None:
            return None
        return [
            Span(*self.span(self.starts_s[first], self.starts_s[last]))
            for first, last in zip(*_runs(self._recomputed), strict=True)
        ]

    def dates(self) -> list[date]:
        dates = [self._date(self.starts_s[0])]
        while True:
            row = np.searchsorted(self.starts_s, self._midnight_s(dates[-1] + timedelta(1)))
            if row == self.starts_s.size:
                return dates
            ahead = (self._date(self.starts_s[row]) - dates[-1]).days
            steps = range(1, ahead + 1) if ahead <= _MOST_EMPTY_DAYS else [ahead]
            dates += [dates[-1] + timedelta(step) for step in steps]

    def day(self, day: date) -> Day:
        from_s, to_s = self._midnight_s(day), self._midnight_s(day + timedelta(1))
        first, end = np.searchsorted(self.starts_s, (from_s, to_s))
        taken, standing = slice(first, end), slice(max(first - 1, 0), end)
        held_s = np.maximum(
            np.minimum(self.ends_s[standing], to_s) - np.maximum(self.starts_s[standing], from_s), 0
        )
        rows = self.before_gaps
        gaps = int(((self.ends_s[rows] < to_s) & (self.starts_s[rows + 1] > from_s)).sum())
        has_readings = end > first
        return Day(
            day,
            int(end - first),
            _degrees(self.celsius[taken].min()) if has_readings else None,
            _degrees(self.celsius[taken].max()) if has_readings else None,
            mean_kinetic_celsius(self.celsius[standing], held_s) if has_readings else None,
            _minutes(held_s[self.is_below[standing]].sum()),
            _minutes(held_s[self.is_above[standing]].sum()),
            sum(
                1
                for start, stop, _ in self.excursions
                if start < to_s and (stop > from_s or start == from_s)
            ),
            gaps,
            round(float(held_s.sum()) / (to_s - from_s), 5),
            bool(not gaps and to_s - from_s - held_s.sum() < (self.period_s or 0)),
            None if self._recomputed is None else int(self._recomputed[taken].sum()),
        )

    def _date(self, seconds: float) -> date:
        return date.fromisoformat(show_time(np.floor(seconds), self._zone)[:10])

    def _midnight_s(self, day: date) -> float:
        return datetime.combine(day, time(), self._zone or UTC).timestamp()
