"""Watching a program after its return, to tell when nothing more is worth waiting for."""

from bisect import bisect_left
from enum import Enum, auto
from math import inf

from fleetdrill.checks.recovery import live_within_s
from fleetdrill.drills.gateway.readings import Readings
from fleetdrill.drills.gateway.timing import Timing

# A program that sends one message more often than this is not working through a backlog.
_MOST_RESENDS = 3
# A dead connection is noticed after two of the usual keepalives, and then comes a dial.
_SHORTEST_PATIENCE_S = 150.0
# A fault in mid-drain waits for this many messages, or for a tenth of the backlog.
_MID_DRAIN_MESSAGES = 50


class Ending(Enum):
    # Everything has come, or only fresh readings have for long enough that the rest is lost.
    SETTLED = auto()
    # What is missing may yet come.
    SILENT = auto()
    OVERDUE = auto()


class Drain:
    def __init__(
        self, readings: Readings, timing: Timing, back_s: float, down_for_s: float, owed_from: int
    ) -> None:
        """`down_for_s` is real time. Messages before `owed_from` are no longer waited for."""
        self._readings, self._timing, self._back_s = readings, timing, back_s
        self._backlog_end = bisect_left(readings.taken_s, back_s)
        self._oldest_missing = owed_from
        self._backlog = readings.arrivals[owed_from : self._backlog_end].count(0)
        self._drained, self._drained_at_s = 0, back_s
        self._live_due_s = live_within_s(timing.contract) + readings.group.sample_every
        # A backoff that doubles can wait as long again as the outage has lasted, or twice that.
        self._patience_s = (
            timing.settle_s
            + readings.group.sample_every
            + max(2 * down_for_s, self._live_due_s, _SHORTEST_PATIENCE_S)
        )
        self._first_heard_s = self._first_live_s = self.first_fresh_s = inf
        self._backlog_heard_s = self.heard_s = back_s + timing.jitter_s

    @property
    def is_in_the_middle(self) -> bool:
        return min(_MID_DRAIN_MESSAGES, self._backlog / 10) <= self._drained < self._backlog

    def hear(self, number: int, now_s: float) -> None:
        """Called before the arrival is recorded."""
        readings, timing = self._readings, self._timing
        copies, age_s = readings.arrivals[number], now_s - readings.taken_s[number]
        if copies > _MOST_RESENDS:
            return
        self.heard_s = max(self.heard_s, now_s)
        self._first_heard_s = min(self._first_heard_s, now_s)
        was_overtaken = number < readings.newest_arrived and age_s > timing.settle_s and not copies
        if readings.taken_s[number] < self._first_heard_s or was_overtaken:
            self._backlog_heard_s = max(self._backlog_heard_s, now_s)
        else:
            self._first_live_s = min(self._first_live_s, now_s)
        if copies:
            return
        if number < self._backlog_end:
            self._drained, self._drained_at_s = self._drained + 1, now_s
        if age_s <= timing.contract.fresh_within:
            self.first_fresh_s = min(self.first_fresh_s, now_s)

    def ending(self, now_s: float) -> Ending | None:
        if self._is_past_the_drain:
            is_fresh_seen = self.first_fresh_s < inf
            is_live_known = is_fresh_seen or now_s - self._back_s > self._live_due_s
            quiet_s = now_s - max(self._first_live_s, self._backlog_heard_s)
            is_quiet = quiet_s >= self._timing.settle_s
            if (is_fresh_seen and self.is_whole) or (is_live_known and is_quiet):
                return Ending.SETTLED
        if now_s - self.heard_s > self._patience_s:
            return Ending.SILENT
        if now_s - self._back_s > self._timing.longest_wait_s + self._timing.settle_s:
            return Ending.OVERDUE
        return None

    @property
    def _is_past_the_drain(self) -> bool:
        """A program may drop what it takes while it dials or drains. Only a later reading tells."""
        readings = self._readings
        return (
            self._first_live_s < inf
            and readings.taken_s[readings.newest_arrived] >= self._drained_at_s
        )

    @property
    def is_whole(self) -> bool:
        """Whether nothing is missing, up to the newest sample that has begun to arrive."""
        arrivals, end = self._readings.arrivals, self._readings.end_of_newest_arrived
        while self._oldest_missing < end and arrivals[self._oldest_missing]:
            self._oldest_missing += 1
        return self._oldest_missing >= end
