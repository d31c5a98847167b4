"""One probe's series: its timeline, with a sample in place of each reading that is missing."""

from dataclasses import dataclass
from math import ceil, inf

import numpy as np

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Floats, Indices, Rows, Series, Span
from fleetdrill.checks.recovery import live_within_s
from fleetdrill.exports.sla.numbers import Numbering
from fleetdrill.exports.sla.timeline import Doubt, Stated, build_timeline
from fleetdrill.tables.arrays import Indexes
from fleetdrill.tables.readings import Export, Member
from fleetdrill.tables.sampling import GAP_PERIODS
from fleetdrill.tables.zones import show_time
from fleetdrill.wire.notes import Note

# How long a probe may trail the rest of the fleet at the export's end: one block in transit.
_TRAILING_S = 16 * 60
# Each missing reading takes memory, so no more than this are counted in one series.
MOST_MISSING = 1_000_000


@dataclass(frozen=True)
class Scope:
    """What the export as a whole covers."""

    export: Export
    contract: Contract
    period_s: float | None
    first_taken_s: float
    last_taken_s: float
    observed_until_s: float

    @property
    def clock_error_s(self) -> float:
        limit_s = self.contract.time_error
        return self.contract.fresh_within if limit_s is None else limit_s


class ProbeSeries:
    """`rows` are the member's, in order of time, and `outages` are merged."""

    def __init__(
        self,
        member: Member,
        rows: Indexes,
        numbering: Numbering | None,
        outages: list[Span],
        is_listed: bool,
        scope: Scope,
    ) -> None:
        export = scope.export
        assert export.measured_s is not None
        assert export.received_s is not None
        self._member, self._rows, self._scope, self._is_listed = member, rows, scope, is_listed
        self._outages, self._start_s, self._end_s = outages, outages[0][0], outages[-1][1]
        values = None if member.values is None else member.values[rows]
        if values is not None and np.isnan(values[:1]).any():
            values = None  # a series of text
        self._stated = Stated(export.measured_s[rows], export.received_s[rows], values, numbering)
        self._timeline = build_timeline(self._stated, outages, scope.clock_error_s, scope.period_s)
        self._doubts = self._timeline.doubts
        self.arrived_s = self._stated.arrived_s
        self.is_steady = self._timeline.periods_s is not None
        self.is_mistimed = bool(self._timeline.is_mistimed.any())
        self.is_installed_later = False
        self.series = self._placed() + self._unplaced()

    def doubts(self) -> dict[str, str]:
        """History is only about what was taken before the network came back."""
        doubts: dict[str, str] = {}
        for after_s, why in self._doubts:
            when = show_time(after_s, self._scope.export.zone)
            for clause in ("no_loss", "history_within")[: 1 + (after_s < self._end_s)]:
                doubts.setdefault(clause, f"{self._member.probe} {why.format(when=when)}")
        return doubts

    def _placed(self) -> list[Series]:
        timeline = self._timeline
        if not len(timeline.taken_s):
            if not len(self._rows):
                self._doubts.append(Doubt(self._start_s, "has no readings"))
            return []
        before, after = self._missing_before(), self._missing_after()
        taken_s, sample, notes = timeline.taken_s, timeline.reading_of, list[Note]()
        if before or after or timeline.missing.any():
            edges_s = np.concatenate(([min(self._start_s, taken_s[0])], taken_s, [self._end_s]))
            edges_s[-1] = edges_s[-2:].max()
            missing = self._counted(np.concatenate(([before], timeline.missing, [after])), edges_s)
            places = np.append(-1, (missing + 1).cumsum() - 1)
            taken_s = np.interp(np.arange(places[-1]), places, edges_s)
            sample = np.where(sample < 0, sample, places[sample + 1])
            notes = self._error_codes(edges_s, missing, places)
        (placed,) = (sample >= 0).nonzero()
        return [self._series(taken_s, placed, sample[placed], notes)]

    def _unplaced(self) -> list[Series]:
        """All that is known of a row with an impossible time is that it arrived."""
        (rows,) = (self._timeline.reading_of < 0).nonzero()
        if not len(rows):
            return []
        why = "has readings whose times cannot be right, which may hide a hole"
        self._doubts.insert(0, Doubt(self._start_s, why))
        rows = rows[self.arrived_s[rows].argsort(kind="stable")]
        return [self._series(self.arrived_s[rows], rows, np.arange(len(rows)), [])]

    def _series(self, taken_s: Floats, at: Indices, sample: Indices, notes: list[Note]) -> Series:
        stated, export, own = self._stated, self._scope.export, self._rows[at]
        stated_s = taken_s[sample]
        if self.is_mistimed:
            stated_s = np.where(self._timeline.is_mistimed[at], stated.times_s[at], stated_s)
        rows = Rows(
            sample,
            np.zeros(len(at), np.int64),
            None if stated.values is None else stated.values[at, None],
            stated_s,
            None if export.error_s is None else export.error_s[own],
            stated.arrived_s[at],
            export.row_numbers[own],
        )
        period_s = min(self._timeline.periods_s or [1.0])
        return Series([self._member.probe.channel], period_s, taken_s, None, rows, notes=notes)

    def _counted(self, missing: Floats, edges_s: Floats) -> Indices:
        """Of the readings that each hole lacks, those that count against these outages."""
        reach_s = inf if (limit_s := self._scope.contract.history_within) is None else limit_s
        is_near = np.zeros(len(missing), bool)
        for start_s, end_s in self._outages:
            is_near |= (edges_s[1:] > start_s - reach_s) & (edges_s[:-1] < end_s + reach_s)
        if (is_far := ~is_near & (missing > 0)).any():
            why = "lacks readings after {when}, further than history_within from an outage"
            self._doubts.append(Doubt(edges_s[is_far.argmax()], why))
        missing = missing * is_near
        # Rows with impossible times may be the very readings that seem to be missing.
        unplaced = np.count_nonzero(self._timeline.reading_of < 0)
        missing = np.diff((missing.cumsum() - unplaced).clip(0), prepend=0)
        return np.array(np.ceil(missing * min(1, MOST_MISSING / max(1, missing.sum()))), np.int64)

    def _error_codes(self, edges_s: Floats, missing: Indices, places: Indices) -> list[Note]:
        """A reading in whose place an error code has come is not merely late."""
        assert self._scope.export.measured_s is not None
        notes = []
        for cause, rows in (
            ("an error code", self._member.failed_rows),
            ("no value", self._member.empty_rows),
        ):
            instead = np.diff(np.sort(self._scope.export.measured_s[rows]).searchsorted(edges_s))
            (holes,) = ((missing > 0) & (instead >= missing)).nonzero()
            notes += [Note(places[at] + 1, places[at + 1], cause) for at in holes]
        return notes

    def _missing_before(self) -> int:
        """A probe that appears just as the network returns was there, and lost its backlog."""
        first_s, numbering = self._timeline.taken_s[0], self._stated.numbering
        period_s = (self._timeline.periods_s or [0.0])[0]
        if first_s <= self._start_s + period_s * 1.001:
            return 0
        if self._scope.first_taken_s > self._start_s + period_s:
            self._doubts.append(Doubt(self._start_s, "has no rows from before the outage"))
            return 0
        soon_s = period_s + live_within_s(self._scope.contract)
        if period_s and any(abs(first_s - end_s) <= soon_s for _, end_s in self._outages[:1]):
            return max(1, int((min(first_s, self._end_s) - self._start_s) // period_s))
        earlier = 0 if numbering is None else numbering.sequence[0] - numbering.first
        self.is_installed_later = bool(first_s - earlier * period_s > self._end_s)
        if self._is_listed or not self.is_installed_later:
            why = "has no rows from before the outage; it was installed later, or lost them"
            self._doubts.append(Doubt(self._start_s, why))
        return 0

    def _missing_after(self) -> int:
        taken_s, periods_s = self._timeline.taken_s, self._timeline.periods_s
        last_s = taken_s[-1]
        if periods_s and (absent := ceil((self._end_s - last_s) / periods_s[1] - 1.001)) > 0:
            return int(absent)
        pause_s = periods_s[1] if periods_s else np.diff(taken_s).max(initial=0)
        is_early = last_s < self._scope.last_taken_s - GAP_PERIODS * pause_s - _TRAILING_S
        if is_early or (last_s < self._end_s and not periods_s):
            self._doubts.append(Doubt(last_s, "fell silent after {when}"))
        return 0
