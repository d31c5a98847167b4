"""One probe's readings in the order they were taken, with the holes between them.

Time and sequence must both show that nothing is missing. Where only one of them shows a hole,
the facts contradict each other, and that is a doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Flags, Floats, Indices, Span
from fleetdrill.exports.sla.beats import count_beats
from fleetdrill.exports.sla.numbers import Counted, Numbering, count_numbers
from fleetdrill.exports.sla.periods import Periods, find_periods
from fleetdrill.tables.sampling import is_regular

# A reading this much older than its arrival, outages apart, comes from a clock that was reset.
_IMPLAUSIBLE_AGE_S = 30 * 86400
# Rows with one value are copies if they are this close, in seconds and as a share of a long step.
_SAME_TIME_S, _SAME_TIME = 1.0, 0.05
_STEPS_THAT_SHOW_A_HABIT = 10


class Stated(NamedTuple):
    """A probe's rows, in order of their stated times."""

    times_s: Floats
    arrived_s: Floats
    values: Floats | None
    numbering: Numbering | None


class Doubt(NamedTuple):
    after_s: float
    why: str  # follows the probe's name, and `{when}` stands for the time


@dataclass
class Timeline:
    taken_s: Floats  # of each distinct reading
    missing: Floats  # how many readings are absent after each but the last
    # For each row, its reading; -1 if its time is impossible and nothing else places it.
    reading_of: Indices
    is_mistimed: Flags
    # At its start and at its end; None if it keeps none.
    periods_s: tuple[float, float] | None = None
    doubts: list[Doubt] = field(default_factory=list)


def build_timeline(
    rows: Stated, outages: Sequence[Span], clock_error_s: float, period_s: float | None
) -> Timeline:
    """`clock_error_s` is how far off a sound clock may be."""
    ages_s = rows.arrived_s - rows.times_s
    oldest_s = _IMPLAUSIBLE_AGE_S + sum(end_s - start_s for start_s, end_s in outages)
    is_sound = (ages_s >= -clock_error_s) & (ages_s <= oldest_s)
    timeline = Timeline(np.empty(0), np.empty(0), np.full(len(ages_s), -1), ~is_sound)
    if not is_sound.any():
        return timeline
    original = _originals(rows, is_sound)
    order, counted = _in_order(rows, is_sound, original, clock_error_s, timeline.doubts)
    times_s, original = rows.times_s[order], original[order]
    if not is_sound[order].all():
        # A reading with an impossible time still has its place between its neighbours.
        (sound,) = is_sound[order].nonzero()
        times_s = np.interp(np.arange(len(order)), sound, times_s[sound])
    is_new = original == order
    if counted:
        is_new[1:] &= ~counted.repeats
    steps = _Steps(times_s[is_new], rows, order[is_new], outages)
    if counted:
        steps.count(counted, is_new)
    missing, is_copy = steps.judge(timeline, clock_error_s, period_s)

    timeline.missing = _summed(missing, ~is_copy)
    is_new[is_new] = ~is_copy
    timeline.reading_of[order] = np.maximum(is_new.cumsum() - 1, 0)
    timeline.reading_of[order] = timeline.reading_of[original]
    timeline.taken_s = taken_s = times_s[is_new]
    if counted and (np.diff(taken_s) < 0).any():
        # Two clocks that are each off by e can put neighbours 2e out of order.
        least_s = np.minimum.accumulate(taken_s[::-1])[::-1]
        timeline.taken_s = (np.maximum.accumulate(taken_s) + least_s) / 2
        errors_s = np.abs(rows.times_s - timeline.taken_s[timeline.reading_of])
        timeline.is_mistimed |= errors_s > clock_error_s
    return timeline


def _summed(of_steps: Floats, is_kept: Flags) -> Floats:
    """What the steps between the kept rows add up to."""
    return of_steps if is_kept.all() else np.diff(np.append(0, of_steps.cumsum())[is_kept])


def _originals(rows: Stated, is_sound: Flags) -> Indices:
    """For each row, itself or the earlier row that it repeats in time and value."""
    places, steps_s = np.arange(len(is_sound)), np.diff(rows.times_s)
    is_copy = (steps_s <= _SAME_TIME_S) & is_sound[1:]
    if not is_copy.any():
        return places
    is_copy &= steps_s <= _SAME_TIME * np.quantile(steps_s, 0.9)
    if rows.values is not None:
        is_copy &= np.diff(rows.values) == 0
    return np.maximum.accumulate(places * np.append(True, ~is_copy))


def _in_order(
    rows: Stated, is_sound: Flags, original: Indices, clock_error_s: float, doubts: list[Doubt]
) -> tuple[Indices, Counted | None]:
    """By number, unless there are none or they count the messages as those were sent."""
    if rows.numbering:
        counted = count_numbers(rows.numbering, rows.times_s, is_sound, clock_error_s)
        order = counted.order
        own = order[is_sound[order] & (original[order] == order)]
        is_shuffled = (np.diff(rows.times_s[own]) < -2 * clock_error_s).any()
        if not (is_shuffled and (np.diff(rows.arrived_s[order]) >= 0).all()):
            return order, counted
        if counted.skipped.any():
            after_s = rows.times_s[order[counted.skipped.argmax()]]
            doubts.append(Doubt(after_s, "numbers its messages, and skips one after {when}"))
    return is_sound.nonzero()[0], None


class _Steps:
    """From each row that repeats no other to the next."""

    def __init__(
        self, times_s: Floats, rows: Stated, order: Indices, outages: Sequence[Span]
    ) -> None:
        self._times_s, self._steps_s, self._outages = times_s, np.diff(times_s), outages
        self._is_unchanged = None if rows.values is None else np.diff(rows.values[order]) == 0
        self._is_online = np.ones(len(self._steps_s), bool)
        for start_s, end_s in outages:
            self._is_online &= (times_s[1:] <= start_s) | (times_s[:-1] >= end_s)
        self._skipped: Floats | None = None
        self._restarts = np.zeros(len(self._steps_s), bool)
        self._doubts: list[Doubt] = []

    def count(self, counted: Counted, is_new: Flags) -> None:
        self._skipped = _summed(counted.skipped, is_new)
        self._restarts = _summed(counted.restarts.astype(float), is_new) > 0

    def judge(
        self, timeline: Timeline, clock_error_s: float, period_s: float | None
    ) -> tuple[Floats, Flags]:
        """How many readings each step lacks, and which rows are copies after all."""
        self._doubts = timeline.doubts
        periods = find_periods(self._steps_s, self._is_online, self._is_unchanged, period_s)
        if periods is None or not len(self._steps_s):
            timeline.periods_s = (period_s, period_s) if periods and period_s else None
            return self._of_events(), np.zeros(len(self._times_s), bool)
        timeline.periods_s = periods.period_s[0], periods.period_s[-1]
        return self._of_steady(periods, clock_error_s)

    def _doubt(self, at_steps: Flags, why: str) -> None:
        if at_steps.any():
            self._doubts.append(Doubt(self._times_s[at_steps.argmax()], why))

    def _of_steady(self, periods: Periods, clock_error_s: float) -> tuple[Floats, Flags]:
        beats = count_beats(self._steps_s, periods.period_s, self._is_unchanged, clock_error_s)
        has_room, skipped = beats.missing > 0, self._skipped
        if self._restarts.any():
            # A reboot starts a new beat, so its first row may come soon after the last.
            is_at_restart = np.append(self._restarts, False) | np.append(False, self._restarts)
            beats.may_be_copy[is_at_restart & beats.is_copy] = True
            beats.is_copy[is_at_restart] = False
        self._doubt(
            periods.may_be_copied | beats.may_be_copy[1:] | beats.may_be_copy[:-1],
            "has rows between its beats after {when}, which may be events or copies",
        )
        if skipped is None:
            self._doubt(
                periods.may_be_thinned,
                "is slower for a while after {when}; only a sequence can tell that from loss",
            )
            self._doubt(
                has_room & beats.may_be_clock,
                "has a gap after {when} that a correction of its clock would explain too",
            )
            return beats.missing * ~(periods.may_be_thinned | beats.may_be_clock), beats.is_copy
        unshown = has_room & (skipped == 0)
        self._doubt(
            unshown & self._restarts, "restarted its count after {when}, with a gap in time"
        )
        self._doubt(
            unshown | (periods.may_be_thinned & ~self._is_online & (skipped == 0)),
            "skips no number, but has a gap in time after {when}",
        )
        # Regular loss keeps a slower rate, and there the numbers know better.
        room = np.where(periods.may_be_thinned, self._steps_s / periods.period_s.min(), 0)
        room = np.maximum(beats.missing, np.round(room) - 1)
        self._doubt((skipped > 0) & (room == 0), "skips numbers after {when}, with no gap in time")
        return np.minimum(room, skipped), beats.is_copy

    def _of_events(self) -> Floats:
        steps_s, skipped = self._steps_s, self._skipped
        nothing, every = np.zeros(len(steps_s)), np.ones(len(steps_s), bool)
        unsteady = "is unsteady or event-driven"
        if not (steps_s > 0).any():
            too_few = "has too few readings to show a period; give it with --period"
            self._doubts.append(Doubt(self._times_s[0], too_few))
            return nothing
        if skipped is None:
            self._doubt(every, f"{unsteady}, so only a sequence column can show holes")
            return nothing
        if (skipped[self._is_online] > 0).sum() > max(1, self._is_online.sum() / 5):
            self._doubt(every, f"{unsteady}, and its numbers seem to count other readings too")
            return nothing
        is_jump = skipped > 10 + np.abs(steps_s) / steps_s[steps_s > 0].min()
        self._doubt(is_jump, "skips more numbers after {when} than it had time to use")
        self._doubt(self._restarts, f"{unsteady}, and restarted its count after {{when}}")
        if self._is_unchanged is not None:
            is_close = self._is_unchanged & (steps_s < np.quantile(steps_s, 0.75) / 5)
            self._doubt(is_close, f"{unsteady}, and may have a copy of its reading of {{when}}")
        if why := self._why_outage_is_unlike_the_rest():
            self._doubts.append(Doubt(self._outages[0][0], f"{unsteady}, and {why}"))
        return np.where(is_jump, 0, skipped)

    def _why_outage_is_unlike_the_rest(self) -> str | None:
        """A counter that numbers messages as they are sent skips nothing when a backlog is lost."""
        online_s = self._steps_s[self._is_online & (self._steps_s > 0)]
        if len(online_s) < _STEPS_THAT_SHOW_A_HABIT:
            return "has too few readings outside the outage to show what is usual"
        # One that reports a change never repeats a value, so this one has beats with no row.
        repeats = self._is_unchanged is None or self._is_unchanged.any()
        if repeats and is_regular(online_s, float(np.quantile(online_s, 0.1))):
            return "skips no number, but misses many beats"
        for start_s, end_s in self._outages:
            inside = np.count_nonzero((start_s <= self._times_s) & (self._times_s < end_s))
            pause_s = np.diff(self._times_s.clip(start_s, end_s)).max()
            is_sparse = 2 * inside * online_s.mean() < end_s - start_s
            if is_sparse or pause_s > min(2 * online_s.max(), (end_s - start_s) / 2):
                return "skips no number, but has few readings in the outage"
        return None
