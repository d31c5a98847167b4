"""What one probe's timeline shows about one outage."""

import math
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.contract import Contract
from fleetdrill.exports.findings import Finding, awaited, timed
from fleetdrill.exports.sla.outages import Outage
from fleetdrill.exports.sla.timeline import Timeline
from fleetdrill.tables.readings import Probe
from fleetdrill.tables.sampling import GAP_PERIODS
from fleetdrill.tables.zones import show_time
from fleetdrill.units import show_duration

# How long a probe may trail the rest of the fleet at the export's end: one block in transit.
_TRAILING_S = 16 * 60


@dataclass(frozen=True)
class Scope:
    """What the export as a whole covers."""

    contract: Contract
    zone: tzinfo | None
    first_measured_s: float
    usual_last_measured_s: float
    exported_s: float


class Hole(NamedTuple):
    after_s: float
    before_s: float
    readings: int


class ProbeInOutage:
    def __init__(self, probe: Probe, timeline: Timeline, outage: Outage, scope: Scope) -> None:
        self.probe, self.timeline, self.outage, self._scope = probe, timeline, outage, scope
        self._limit_s = scope.contract.history_within
        self._waited_s = scope.exported_s - outage.end_s
        reach_s = self._limit_s if self._limit_s is not None else math.inf
        self._from_s, self._to_s = outage.start_s - reach_s, outage.end_s + reach_s
        times_s = timeline.measured_s
        self._is_near = (times_s[1:] > self._from_s) & (times_s[:-1] < self._to_s)
        arrivals = (timeline.received_s, timeline.mistimed_received_s)
        self.came_back = any((arrivals_s >= outage.end_s).any() for arrivals_s in arrivals)
        self.holes = self._holes()
        self.missing = max(sum(hole.readings for hole in self.holes) - timeline.unplaced, 0)
        self.missing_elsewhere = int(timeline.missing[~self._is_near].sum())
        self.lost = self._lost()

    def no_loss(self) -> Finding:
        device, doubled_s = self.probe.device, self.timeline.doubled_s
        if self.lost:
            return Finding(device, "fail", self.lost + doubled_s.size, self._absence())
        if doubled_s.size:
            detail = f"{self.probe} has the reading of {self._show(doubled_s[0])} more than once"
            hint = "" if self.probe.channel else "; for several probes, add --column channel=NAME"
            return Finding(device, "fail", doubled_s.size, detail + hint)
        if self.missing or not self.came_back:
            return awaited(device, self._limit_s, self._waited_s, self._absence())
        if doubt := self._doubt(self._to_s):
            return Finding(device, "inconclusive", None, doubt)
        return Finding(device, "pass", 0)

    def history(self) -> Finding:
        device, end_s = self.probe.device, self.outage.end_s
        arrivals_s = self.timeline.received_s[self.timeline.measured_s < end_s]
        finding = timed(device, self._limit_s, arrivals_s.max(initial=end_s) - end_s)
        if not self.came_back or (self.missing and self.holes[0].after_s < end_s):
            absent = awaited(device, self._limit_s, self._waited_s, self._absence())
            return absent._replace(verdict="fail") if self.lost else absent
        if finding.verdict == "pass" and (doubt := self._doubt(end_s)):
            return Finding(device, "inconclusive", None, doubt)
        return finding

    def _holes(self) -> list[Hole]:
        timeline, (start_s, end_s, _) = self.timeline, self.outage
        times_s, period_s = timeline.measured_s, timeline.period_s
        holes = [
            Hole(times_s[step], times_s[step + 1], int(timeline.missing[step]))
            for step in np.flatnonzero(self._is_near & (timeline.missing > 0))
        ]
        if period_s is None or not times_s.size:
            return holes
        if self._starts_late() and self._scope.first_measured_s <= start_s + period_s:
            absent = (min(times_s[0], end_s) - start_s) // period_s
            holes.insert(0, Hole(start_s, times_s[0], max(int(absent), 1)))
        if (absent := math.ceil((end_s - times_s[-1]) / period_s - 1.001)) > 0:
            holes.append(Hole(times_s[-1], end_s, absent))
        return holes

    def _starts_late(self) -> bool:
        period_s = self.timeline.period_s or 0
        return bool(self.timeline.measured_s[0] > self.outage.start_s + period_s)

    def _lost(self) -> int:
        """The missing readings that are overdue, or that an oldest-first drain has passed."""
        if not self.missing or (self._limit_s is not None and self._waited_s >= self._limit_s):
            return self.missing
        timeline, end_s = self.timeline, self.outage.end_s
        is_old = timeline.received_s - timeline.measured_s > self._scope.contract.fresh_within
        is_backlog = is_old & (timeline.measured_s < end_s) & (timeline.received_s >= end_s)
        times_s, arrivals_s = timeline.measured_s[is_backlog], timeline.received_s[is_backlog]
        if not times_s.size or arrivals_s[0] > arrivals_s[-1]:
            return 0
        # One batch shows no direction, so it has passed only the holes inside it.
        from_s = -math.inf if arrivals_s[0] < arrivals_s[-1] else times_s[0]
        passed = [
            h.readings for h in self.holes if h.after_s >= from_s and h.before_s <= times_s[-1]
        ]
        return max(sum(passed) - timeline.unplaced, 0)

    def _doubt(self, until_s: float) -> str | None:
        """Why readings taken before `until_s` could be missing though no hole shows."""
        timeline, times_s = self.timeline, self.timeline.measured_s
        if timeline.unplaced or (timeline.mistimed_received_s.size and self.holes):
            return f"{self.probe} has readings whose times cannot be right, which may hide a hole"
        if timeline.period_s is None:
            return f"{self.probe} has too few readings to show a period; give it with --period"
        if self._starts_late():
            return f"the export starts after the outage did, at {self._show(times_s[0])}"
        if (unsure := timeline.is_unsure & self._is_near & (times_s[:-1] < until_s)).any():
            if timeline.is_proven:
                when = self._show(times_s[unsure.argmax()])
                return f"{self.probe} restarted its count after {when}, with a gap in time"
            return f"{self.probe} keeps no steady period, so only a sequence column can show holes"
        # A counter that numbers messages as they are sent skips nothing when a backlog is lost.
        start_s, end_s, _ = self.outage
        pause_s = np.diff(np.clip(times_s, start_s, end_s)).max(initial=0)
        if pause_s > max((end_s - start_s) / 2, GAP_PERIODS * timeline.period_s):
            return f"{self.probe} skips no number, but has no readings for most of the outage"
        trailing_s = min(self._scope.usual_last_measured_s, until_s) - times_s[-1]
        if trailing_s > GAP_PERIODS * timeline.period_s + _TRAILING_S:
            return f"{self.probe} fell silent again after {self._show(times_s[-1])}"
        return None

    def _absence(self) -> str:
        if not self.came_back:
            return f"{self.probe} never came back"
        hole = self.holes[0]
        length = show_duration(abs(hole.before_s - hole.after_s))
        return (
            f"{self.probe} lacks {self.missing:,} reading{'s' * (self.missing != 1)}, "
            f"first in the {length} after {self._show(hole.after_s)}"
        )

    def _show(self, seconds: float) -> str:
        return show_time(seconds, self._scope.zone)
