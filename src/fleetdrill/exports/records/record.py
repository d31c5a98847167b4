"""One series' record: its figures for each day, its excursions and its gaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, Literal

import numpy as np

from fleetdrill.exports.records.result import Day, Rate, Record, RecordedExcursion, Span
from fleetdrill.exports.records.standing import ends_of, paces_of
from fleetdrill.inputs import Input
from fleetdrill.tables.arrays import Flags, Floats, Indexes
from fleetdrill.tables.temperatures import ABSOLUTE_ZERO_CELSIUS
from fleetdrill.tables.zones import show_time
from fleetdrill.wire.channels import CELSIUS, Channel

# ΔH / R for mean kinetic temperature: 83.144 kJ/mol over 8.3144 J/(mol·K).
_ACTIVATION_K = 10_000.0
_EXCURSION_ENDS_AFTER_S = 300.0
# Days without readings are listed, but not the years that one reset clock would add.
_MOST_EMPTY_DAYS = 92


@dataclass(frozen=True)
class Series:
    """At least one sample, in any order. The channel has the series' whole name."""

    channel: Channel
    seconds: Floats | None  # since 1970: in UTC, or a wall clock's if the zone is None
    values: Floats  # NaN where the probe had failed
    recomputed: Flags | None = None  # None if the source cannot tell
    zone: tzinfo | None = UTC  # whose midnight divides the days


def records_of(source: Input, series: Iterable[Series], gap_after_s: float | None) -> list[Record]:
    records = [record_of(each, gap_after_s) for each in series]
    if repeated := sum(record.repeated_times for record in records):
        source.notes.append(
            f"{repeated:,} readings repeat a time of their series; "
            "if they are other probes', add --column channel=NAME"
        )
    return records


def record_of(series: Series, gap_after_s: float | None = None) -> Record:
    channel, values = series.channel, series.values[~np.isnan(series.values)]
    if series.seconds is None:
        details = _figures(channel, values, values, np.ones(values.size))
    else:
        details = _Timed(series, series.seconds, gap_after_s).details()
    return Record(
        name=channel.name,
        unit=channel.unit,
        low=channel.low,
        high=channel.high,
        failed_samples=series.values.size - values.size,
        **details,
    )


def mean_kinetic_celsius(celsius: Floats, weights_s: Floats) -> float | None:
    if celsius.min() <= ABSOLUTE_ZERO_CELSIUS:
        return None
    exponents = -_ACTIVATION_K / (celsius - ABSOLUTE_ZERO_CELSIUS)
    # Taken relative to the warmest reading, because the rates underflow near absolute zero.
    warmest = exponents.max()
    mean_rate = (np.exp(exponents - warmest) * weights_s).sum() / weights_s.sum()
    return round(float(-_ACTIVATION_K / (np.log(mean_rate) + warmest) + ABSOLUTE_ZERO_CELSIUS), 3)


def _figures(channel: Channel, taken: Floats, standing: Floats, held_s: Floats) -> dict[str, Any]:
    """Extremes of the readings taken in some time, and means of those that stand in it."""
    if not taken.size:
        return {"readings": 0}
    if not held_s.any():
        standing, held_s = taken, np.ones(taken.size)
    elif not held_s.all():
        standing, held_s = standing[held_s > 0], held_s[held_s > 0]
    lowest, highest = _rounded(taken.min(), channel), _rounded(taken.max(), channel)
    mean = _rounded((standing * held_s).sum() / held_s.sum(), channel)
    figures = {"readings": taken.size, "min": lowest, "max": highest, "mean": mean}
    if channel.unit != CELSIUS:
        return figures
    return figures | {
        "min_celsius": lowest,
        "max_celsius": highest,
        "mean_kinetic_celsius": mean_kinetic_celsius(standing, held_s),
    }


def _rounded(value: float, channel: Channel) -> float:
    return round(float(value), 3 if channel.unit == CELSIUS else 6)


def _minutes(seconds: float) -> float:
    return round(float(seconds) / 60, 3)


def _runs(flags: Flags) -> tuple[Indexes, Indexes]:
    """The first and last index of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2] - 1


class _Timed:
    """Readings in order, each with the time for which it stands."""

    def __init__(self, series: Series, seconds: Floats, gap_after_s: float | None) -> None:
        self._zone, self._channel = series.zone, series.channel
        low = -np.inf if series.channel.low is None else series.channel.low
        high = np.inf if series.channel.high is None else series.channel.high
        has_failed = np.isnan(series.values)
        order = np.flatnonzero(~has_failed)
        if not (np.diff(seconds) > 0).all():
            # Of two readings with one time, the one further out of range stands.
            beyond = np.maximum(low - series.values[order], series.values[order] - high)
            order = order[np.lexsort((beyond, seconds[order]))]
        self._starts_s, self._values = seconds[order], series.values[order]
        self._recomputed = None if series.recomputed is None else series.recomputed[order]
        self._is_below, self._is_above = self._values < low, self._values > high
        self._failed_s = np.sort(seconds[has_failed])
        self._first_s, self._last_s = float(seconds.min()), float(seconds.max())

        self._paces = paces_of(self._starts_s, gap_after_s)
        self._ends_s = ends_of(self._starts_s, self._paces, self._failed_s)
        last_midnight_s = self._midnight_s(self._date(self._last_s) + timedelta(1))
        self._ends_s[-1:] = np.minimum(self._ends_s[-1:], last_midnight_s)
        self._gaps_s = self._find_gaps()
        self._excursions = sorted(
            self._find_excursions("below", self._is_below)
            + self._find_excursions("above", self._is_above),
            key=lambda found: found[0],
        )

    def details(self) -> dict[str, Any]:
        starts_s, held_s = self._starts_s, self._ends_s - self._starts_s
        first_s, last_s = starts_s[[0, -1]] if starts_s.size else (self._first_s, self._last_s)
        usual = max(self._paces, key=lambda pace: pace.end - pace.first, default=None)
        return _figures(self._channel, self._values, self._values, held_s) | {
            "minutes_below": _minutes(held_s[self._is_below].sum()),
            "minutes_above": _minutes(held_s[self._is_above].sum()),
            "first": show_time(first_s, self._zone),
            "last": show_time(last_s, self._zone),
            "zone": str(self._zone) if self._zone else None,
            "period_s": usual and round(usual.period_s, 3),
            "gap_after_s": usual and round(usual.gap_after_s, 3),
            "rates": self._rates() if len(self._paces) > 1 else [],
            "repeated_times": int(np.count_nonzero(starts_s[1:] == starts_s[:-1])),
            "days": [self._day(day) for day in self._dates()],
            "excursions": [excursion for _, _, excursion in self._excursions],
            "gaps": [Span(*self._span(start_s, end_s)) for start_s, _, end_s in self._gaps_s.T],
            "recomputed": self._recomputed_spans(),
        }

    def _find_gaps(self) -> Floats:
        """Three rows: the reading before each gap, when it stops standing, and the next reading.

        Where a series starts or ends with a failed probe, its first or last sample stands in.
        """
        before_s = np.append(self._first_s, self._starts_s)
        opens_s = np.append(self._first_s, self._ends_s)
        after_s = np.append(self._starts_s, self._last_s)
        is_gap = opens_s < after_s
        is_gap[-1] = not self._starts_s.size or self._last_s > self._starts_s[-1]
        return np.array([times_s[is_gap] for times_s in (before_s, opens_s, after_s)])

    def _find_excursions(
        self, side: Literal["below", "above"], is_out: Flags
    ) -> list[tuple[float, float, RecordedExcursion]]:
        if not (rows := np.flatnonzero(is_out)).size:
            return []
        back_in_range_s = self._starts_s[rows[1:]] - self._ends_s[rows[:-1]]
        found = []
        for own in np.split(rows, np.flatnonzero(back_in_range_s >= _EXCURSION_ENDS_AFTER_S) + 1):
            start_s, end_s = self._starts_s[own[0]], self._ends_s[own[-1]]
            start, end, _ = self._span(start_s, end_s)
            minutes = _minutes((self._ends_s[own] - self._starts_s[own]).sum())
            values = self._values[own]
            peak = _rounded(values.min() if side == "below" else values.max(), self._channel)
            celsius = peak if self._channel.unit == CELSIUS else None
            found.append(
                (start_s, end_s, RecordedExcursion(start, end, minutes, side, peak, celsius))
            )
        return found

    def _span(self, start_s: float, end_s: float) -> tuple[str, str, float]:
        start, end = show_time(start_s, self._zone), show_time(end_s, self._zone)
        return start, end, _minutes(end_s - start_s)

    def _rates(self) -> list[Rate]:
        return [
            Rate(
                *self._span(self._starts_s[pace.first], self._starts_s[pace.end]),
                round(pace.period_s, 3),
                round(pace.gap_after_s, 3),
            )
            for pace in self._paces
        ]

    def _recomputed_spans(self) -> list[Span] | None:
        if self._recomputed is None:
            return None
        return [
            Span(*self._span(self._starts_s[first], self._starts_s[last]))
            for first, last in zip(*_runs(self._recomputed), strict=True)
        ]

    def _dates(self) -> list[date]:
        dates = [self._date(self._first_s)]
        while (midnight_s := self._midnight_s(dates[-1] + timedelta(1))) <= self._last_s:
            next_s = min(
                times_s[row]
                for times_s in (self._starts_s, self._failed_s)
                if (row := np.searchsorted(times_s, midnight_s)) < times_s.size
            )
            ahead = (self._date(next_s) - dates[-1]).days
            steps = range(1, ahead + 1) if ahead <= _MOST_EMPTY_DAYS else [ahead]
            dates += [dates[-1] + timedelta(step) for step in steps]
        return dates

    def _day(self, day: date) -> Day:
        from_s, to_s = self._midnight_s(day), self._midnight_s(day + timedelta(1))
        first, end = np.searchsorted(self._starts_s, (from_s, to_s))
        taken, standing = slice(first, end), slice(max(first - 1, 0), end)
        ends_s = np.minimum(self._ends_s[standing], to_s)
        held_s = np.maximum(ends_s - np.maximum(self._starts_s[standing], from_s), 0)
        _, opens_s, closes_s = self._gaps_s
        is_today = (opens_s < to_s) & ((closes_s > from_s) | (opens_s >= from_s))
        gaps, covered_s = int(is_today.sum()), float(held_s.sum())
        period_s = next((pace.period_s for pace in self._paces if pace.end >= first), 0)
        return Day(
            **_figures(self._channel, self._values[taken], self._values[standing], held_s),
            minutes_below=_minutes(held_s[self._is_below[standing]].sum()),
            minutes_above=_minutes(held_s[self._is_above[standing]].sum()),
            date=day,
            excursions=sum(
                bool(start < to_s and (stop > from_s or start == from_s))
                for start, stop, _ in self._excursions
            ),
            gaps=gaps,
            coverage=round(covered_s / (to_s - from_s), 5),
            complete=not gaps and to_s - from_s - covered_s < period_s,
            recomputed_times=None
            if self._recomputed is None
            else int(self._recomputed[taken].sum()),
        )

    def _date(self, seconds: float) -> date:
        return date.fromisoformat(show_time(np.floor(seconds), self._zone)[:10])

    def _midnight_s(self, day: date) -> float:
        return datetime.combine(day, time(), self._zone or UTC).timestamp()
