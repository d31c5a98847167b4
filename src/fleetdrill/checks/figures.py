"""From one device's evidence to its figures."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fleetdrill.checks import findings
from fleetdrill.checks.comparison import Comparison, compare
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence, Fact, Floats, Series, Span
from fleetdrill.checks.findings import Finding
from fleetdrill.checks.loss import fates_of
from fleetdrill.checks.paging import count_alarms
from fleetdrill.checks.recovery import Arrivals, tenths_drained_s, time_recovery
from fleetdrill.units import counted


class DeviceFigures(Struct, gc=False):
    """None is a figure that nothing tested. Infinity, which JSON also shows as null, is never."""

    device: str
    group: str
    taken: int = 0
    stored: int = 0
    lost: int = 0
    lost_to_power_cuts: int = 0
    pending: int = 0
    duplicated: int = 0
    altered: int = 0
    mistimed: int = 0
    unmatched: int = 0
    lost_by_cause: dict[str, int] = {}
    buffer_held_s: float | None = None
    power_cut_loss_s: float | None = None
    alarm_readings_lost: int = 0
    time_error_s: float | None = None
    time_bound_s: float | None = None
    live_visible_s: float | None = None
    live_latency_s: float | None = None
    history_complete_s: float | None = None
    returns: int = 0
    longest_outage_s: float = 0.0
    backlog_readings: int = 0
    # When its longest outage ended, and how long after that each tenth of the backlog was whole.
    returned_at_s: float | None = None
    drained_s: tuple[float, ...] = ()
    alarms: int = 0
    stale_alarms: int = 0
    missed_alarms: int = 0
    late_alarms: int = 0
    excursions: int = 0
    tests_stale_alarms: bool = False
    tests_missed_alarms: bool = False
    # For a clause's name, why these figures cannot show that it was kept.
    doubts: dict[str, str] = {}
    # From the meters, which only a drill has.
    block_bytes: int = 0
    block_readings: int = 0
    flash_writes_per_day: float = 0.0
    flash_life_years: float | None = None
    dead_buffer: bool = False
    data_bytes_per_month: float = 0.0
    # Of compiled firmware: how often it crashed or hung, and when and where it first did.
    crashes: int | None = None
    first_crash: str = ""


class Measured(NamedTuple):
    figures: DeviceFigures
    findings: list[Finding]
    arrivals: Arrivals
    # From each departure to the next fresh reading.
    unseen: list[Span]


def larger(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else max(one, other)


def measure(evidence: Evidence, contract: Contract) -> Measured:
    return _Measurement(evidence, contract).finish()


class _Measurement:
    def __init__(self, evidence: Evidence, contract: Contract) -> None:
        self._evidence, self._contract = evidence, contract
        self._figures = DeviceFigures(evidence.device, evidence.group)
        self._findings: list[Finding] = []
        self._lost_from_s, self._lost_s = inf, 0.0

    def finish(self) -> Measured:
        evidence, contract, figures = self._evidence, self._contract, self._figures
        parts = [self._add_series(series) for series in evidence.series]
        columns: Sequence[Floats] = parts[0] if parts else [np.empty(0)] * 3
        if len(parts) > 1:
            joined = np.concatenate(parts, axis=1)
            columns = list(joined.take(joined[0].argsort(kind="stable"), axis=1))
        arrivals = Arrivals(columns[0], columns[1], columns[2], self._lost_from_s)
        self._measure_outages(arrivals)
        unseen: list[Span] = []
        if Fact.ARRIVALS in evidence.known:
            recovery = time_recovery(arrivals, evidence, contract)
            figures.live_visible_s = max(recovery.live_s, default=None)
            figures.history_complete_s = max(recovery.history_s, default=None)
            figures.doubts, unseen = recovery.doubts, recovery.unseen
        figures.live_latency_s = evidence.live_latency_s
        alarms = count_alarms(evidence, contract)
        figures.excursions, figures.alarms = alarms.excursions, len(evidence.pages)
        if Fact.PAGES in evidence.known:
            figures.stale_alarms, figures.missed_alarms = alarms.stale, alarms.missed
            figures.late_alarms = alarms.late
        figures.tests_stale_alarms = alarms.tests_stale
        figures.tests_missed_alarms = alarms.tests_missed
        # Unless the history clause has failed on them, nothing vouches for readings yet to come.
        if figures.pending and (figures.history_complete_s or 0) <= (
            contract.history_within or inf
        ):
            figures.doubts["no_loss"] = f"{counted(figures.pending, 'reading')} had not yet arrived"
        is_early = evidence.observed_until_s < arrivals.taken_s.max(initial=-inf)
        if Fact.PAGES in evidence.known and (
            is_early or (figures.pending and evidence.observed_until_s < inf)
        ):
            why = "the alarms were listed before all the readings had arrived"
            figures.doubts |= dict.fromkeys(("stale_alarms", "missed_alarms"), why)
        figures.doubts |= evidence.doubts
        return Measured(figures, self._findings, arrivals, unseen)

    def _add_series(self, series: Series) -> tuple[Floats, Floats, Floats]:
        """For each sample: when it was taken, when it began to arrive, and when it was whole."""
        evidence, figures = self._evidence, self._figures
        found = compare(series, evidence.tolerance, self._contract.time_error)
        taken = len(series.taken_s) * len(series.channels) - found.failed_probes
        figures.taken += taken
        figures.stored += taken - len(found.missing)
        figures.duplicated += len(found.doubled)
        figures.altered += len(found.altered)
        figures.mistimed += len(found.mistimed)
        figures.unmatched += len(found.unmatched)
        figures.time_error_s = larger(figures.time_error_s, found.time_error_s)
        figures.time_bound_s = larger(figures.time_bound_s, found.time_bound_s)
        for kind, readings in (
            ("duplicated", found.doubled),
            ("altered", found.altered),
            ("mistimed", found.mistimed),
            ("unmatched", found.unmatched),
        ):
            if len(readings):
                self._findings += findings.of_rows(kind, evidence, series, readings)
        if series.rows.is_displaced is not None and series.rows.is_displaced.any():
            (displaced,) = series.rows.is_displaced.nonzero()
            self._findings += findings.of_rows("displaced", evidence, series, displaced)
        if series.ends_in_power_cut:
            figures.power_cut_loss_s = figures.power_cut_loss_s or 0.0
        if len(found.missing):
            self._explain_missing(series, found)
        by_channel = np.ascontiguousarray(found.arrived_s.T)
        # What is not owed holds nothing up, and shows nothing either.
        first_s = np.where(by_channel == -inf, inf, by_channel).min(axis=0)
        return series.taken_s, first_s, by_channel.max(axis=0)

    def _explain_missing(self, series: Series, found: Comparison) -> None:
        evidence, figures, channels = self._evidence, self._figures, len(series.channels)
        lost, to_power_cut, pending = fates_of(series, found, evidence, self._contract)
        for cause, cells in lost.items():
            figures.lost += len(cells)
            label = cause or "unknown"
            figures.lost_by_cause[label] = figures.lost_by_cause.get(label, 0) + len(cells)
            self._lost_from_s = min(self._lost_from_s, series.taken_s[cells[0] // channels])
            self._lost_s += len(cells) / channels * series.period_s
            self._findings += findings.of_readings("lost", evidence, series, cells, cause)
        figures.pending += len(pending)
        self._findings += findings.of_readings("pending", evidence, series, pending)
        if not len(to_power_cut):
            return
        figures.lost_to_power_cuts += len(to_power_cut)
        self._findings += findings.of_readings("lost_to_power_cut", evidence, series, to_power_cut)
        found.arrived_s.put(to_power_cut * found.arrived_s.shape[1] // channels, -inf)
        charged = to_power_cut[
            to_power_cut // channels < len(series.taken_s) - series.ends_in_write
        ]
        lost_s = len(np.unique(charged // channels)) * series.period_s
        figures.power_cut_loss_s = (figures.power_cut_loss_s or 0.0) + lost_s
        if evidence.limits and series.true_values is not None:
            outside = evidence.limits.outside(series.true_values)
            figures.alarm_readings_lost += int(outside.take(charged).sum())

    def _measure_outages(self, arrivals: Arrivals) -> None:
        evidence, figures, term_s = self._evidence, self._figures, self._contract.no_loss_for
        returns = evidence.returns
        figures.returns = len(returns)
        if not returns:
            return
        edges_s = np.array([back[:2] for back in returns])
        readings, sampled_s = np.zeros((2, len(returns)))
        for series in evidence.series:
            samples = np.diff(series.taken_s.searchsorted(edges_s))[:, 0]
            readings += samples * len(series.channels)
            sampled_s += (samples + 1) * series.period_s
        lengths_s = edges_s[:, 1] - edges_s[:, 0]
        figures.longest_outage_s = float(lengths_s.max())
        figures.backlog_readings = int(readings.max())
        longest = returns[lengths_s.argmax()]
        figures.returned_at_s = float(longest.at_s)
        if Fact.ARRIVALS in evidence.known:
            figures.drained_s = tenths_drained_s(arrivals, longest)
        if term_s is None or Fact.TRUTH not in evidence.known:
            return
        # A long power cut fills no buffer. The tenth allows for the worst crystal.
        tests_buffer = (lengths_s >= term_s - 1e-3) & (sampled_s >= 0.9 * term_s)
        if tests_buffer.any():
            held_s = float(lengths_s[tests_buffer].max()) - self._lost_s
            figures.buffer_held_s = min(term_s, max(0.0, held_s)) if self._lost_s else term_s
