"""Following the clock that stamped a channel's rows, through drift, steps and resets.

Values repeat and the contract's tolerance spans several periods, so "a row of that value near
that time" would let a copy stand in for a lost reading. Following the clock gives each reading
one slot. A step of the clock is believed only if the readings after it bear it out.
"""

from typing import NamedTuple

import numpy as np

from fleetdrill.checks.alignment_slots import NO_ROW, Boot, Side, Slots, nearest
from fleetdrill.checks.evidence import Flags, Floats, Indices

# A crystal drifts by under a tenth of a period in this many readings.
_LONGEST_STRIDE = 512
_LOOKAHEAD = 32
_MOST_CANDIDATES = 300
# Of the readings ahead, how many must fit a new clock; and at least, where a boot has fewer left.
_CONVINCING, _LEAST = 12, 4
# Rows that keep this close to a clock are surely its own.
_STEADY_S = 0.1


class _Clock(NamedTuple):
    reading: int
    stated_s: float
    pace_s: float

    def times_s(self, readings: Indices) -> Floats:
        return self.stated_s + (readings - self.reading) * self.pace_s


def follow_clock(slots: Slots, runs_on: bool) -> Floats:
    """For each true reading, the time that its row states, or would state.

    A device that `runs_on` took more readings than are judged.
    """
    shows_clock = ~slots.in_crowd() & ~(runs_on & _follow_the_end(slots))
    if not shows_clock.any():
        return slots.true.times_s
    rows = Side._make(None if column is None else column[shows_clock] for column in slots.rows)
    follower = _Follower(slots._replace(rows=rows))
    for boot in slots.boots:
        follower.follow(boot)
    return follower.expected_s


def _follow_the_end(slots: Slots) -> Flags:
    """The rows that go on from the last reading. A signal that repeats would fit them to a hole."""
    times_s, end_s = slots.rows.times_s, slots.true.times_s[-1]
    gaps_s = np.diff(np.maximum(times_s, end_s), prepend=end_s)
    is_after: Flags = times_s > end_s + slots.half_s
    return is_after & np.logical_and.accumulate(gaps_s < 3 * slots.half_s, dtype=bool)


class _Follower:
    def __init__(self, slots: Slots) -> None:
        self._slots, self._true, self._rows = slots, slots.true, slots.rows
        self.expected_s = self._true.times_s.copy()
        self._due_s = self.expected_s.copy()
        self._row_of = np.full(len(self.expected_s), NO_ROW)
        # Rows that no earlier boot has taken, and those of them that this boot may take.
        self._is_left = self._is_usable = np.ones(len(self._rows.times_s), bool)
        self._at_true_time = nearest(self._true.times_s, self._rows.times_s)
        off_s = np.abs(self._true.times_s[self._at_true_time] - self._rows.times_s)
        self._fits_true_time = (off_s <= slots.half_s) & slots.agree(
            self._at_true_time, np.arange(len(off_s))
        )
        self._is_on_time = self._fits_true_time & (off_s <= slots.half_s / 8)

    def follow(self, boot: Boot) -> None:
        at, stride, fruitless = boot.first, _LOOKAHEAD, 0
        if at == boot.end:
            return
        self._is_usable = self._is_left & ~(self._is_on_time & (self._at_true_time >= boot.end))
        clock = self._true_clock(boot, at)
        clock = self._better_clock(boot, at, clock) or clock
        while at < boot.end:
            readings = np.arange(at, min(at + stride, boot.end))
            rows, _ = self._look_up(readings, clock)
            count = len(rows) if (rows != NO_ROW).all() else int((rows == NO_ROW).argmax())
            if count:
                stride = min(4 * stride, _LONGEST_STRIDE)
            elif better := self._better_clock(boot, at, clock):
                clock, stride, fruitless = better, _LOOKAHEAD, 0
                self._extend_back(boot, at, clock)
                rows, _ = self._look_up(readings := readings[:_LOOKAHEAD], clock)
                count = int((rows != NO_ROW).argmax()) + 1
            else:
                # Ever longer strides through holes and wrong rows keep a bad file quick.
                count, fruitless = min(2**fruitless, len(rows)), fruitless + 1
                stride = min(max(stride, 2 * count), _LONGEST_STRIDE)
            clock = self._accept(readings[:count], rows[:count], clock)
            at += count
        self._keep_rows(slice(boot.first, boot.end))

    def _keep_rows(self, own: slice) -> None:
        """A row that is alone or out of step may fit by chance, so a later boot can claim it."""
        rows, expected_s, due_s = self._row_of[own], self.expected_s[own], self._due_s[own]
        is_held, off_s = np.pad(rows != NO_ROW, 1), np.abs(expected_s - due_s)
        is_weak = ~is_held[2:] & ~is_held[:-2] | (off_s > max(_STEADY_S, 8 * np.median(off_s)))
        expected_s[is_weak], rows[is_weak] = due_s[is_weak], NO_ROW
        self._is_left[rows[rows != NO_ROW]] = False

    def _true_clock(self, boot: Boot, at: int) -> _Clock:
        return _Clock(at, float(self._true.times_s[at]), boot.period_s)

    def _look_up(self, readings: Indices, clock: _Clock) -> tuple[Indices, Flags]:
        return self._slots.look_up(readings, clock.times_s(readings), self._is_usable)

    def _accept(self, readings: Indices, rows: Indices, clock: _Clock) -> _Clock:
        """Returns the clock, set by the last of these rows."""
        is_found, due_s = rows != NO_ROW, clock.times_s(readings)
        self._row_of[readings], self._due_s[readings] = rows, due_s
        self.expected_s[readings] = stated_s = np.where(is_found, self._rows.times_s[rows], due_s)
        if len(ahead_s := np.sort((stated_s - due_s)[is_found][-5:])) < 3:
            return clock
        return clock._replace(stated_s=clock.stated_s + float(ahead_s[len(ahead_s) // 2]))

    def _better_clock(self, boot: Boot, at: int, clock: _Clock) -> _Clock | None:
        """A resync brings the true time back, so that needs less proof than any other step."""
        ahead = np.arange(at, min(at + _LOOKAHEAD, boot.end))
        hits = np.count_nonzero(self._look_up(ahead, clock)[0] != NO_ROW)
        true_clock, best = self._true_clock(boot, at), None
        rows, is_filled = self._look_up(ahead, true_clock)
        if (true_hits := np.count_nonzero(rows != NO_ROW)) > max(hits, 0.75 * is_filled.sum()):
            best, hits = true_clock, true_hits
        if at == boot.first or hits < len(ahead):
            return self._other_clock(boot, ahead, clock, int(hits)) or best
        return best

    def _other_clock(self, boot: Boot, ahead: Indices, clock: _Clock, hits: int) -> _Clock | None:
        """Each row that could be the first reading ahead suggests a clock."""
        at, times_s, is_start = int(ahead[0]), self._rows.times_s, ahead[0] == boot.first
        values = self._true.values[ahead]
        # A flat signal fits any clock.
        is_telling = self._rows.samples is not None or np.count_nonzero(np.diff(values)) >= 2
        is_stray = self._strays(boot, at, clock)
        least_strays = 1 if is_start else 3
        if not (is_start or is_telling) or np.count_nonzero(is_stray) < least_strays:
            return None
        (seeds,) = (self._is_usable & self._slots.agree(at, np.arange(len(times_s)))).nonzero()
        if not len(seeds):
            return None
        # A clock that was set or reset starts a run of rows.
        follows_on = np.diff(times_s, prepend=-np.inf)[seeds] < 1.5 * boot.period_s
        off_s = np.abs(times_s[seeds] - clock.times_s(ahead[:1]))
        seeds = seeds[np.lexsort((off_s, follows_on & is_start))[:_MOST_CANDIDATES]]
        pace_s = self._pace_s(boot, is_stray)
        expected_s = times_s[seeds, None] + (ahead - at) * pace_s
        # The first few readings rule most of them out.
        rows, is_filled = self._slots.look_up(ahead[:8], expected_s[:, :8], self._is_usable)
        is_likely = (is_filled & (rows == NO_ROW)).sum(axis=1) <= 1
        seeds, expected_s = seeds[is_likely], expected_s[is_likely]
        rows, is_filled = self._slots.look_up(ahead, expected_s, self._is_usable)
        scores = (rows != NO_ROW).sum(axis=1)
        least = max(hits + (0 if is_start else 3), _LEAST, min(_CONVINCING, len(ahead) // 2))
        is_borne_out = (scores >= np.maximum(least, 0.9 * is_filled.sum(axis=1))) & (
            (is_stray[rows] & (rows != NO_ROW)).sum(axis=1) >= least_strays
        )
        if not is_borne_out.any():
            return None
        return _Clock(at, float(times_s[seeds[(scores * is_borne_out).argmax()]]), pace_s)

    def _strays(self, boot: Boot, at: int, clock: _Clock) -> Flags:
        """The rows that no reading has, and that no later one would get without a new clock."""
        rows = np.arange(len(self._rows.times_s))
        reading = clock.reading + np.round((self._rows.times_s - clock.stated_s) / clock.pace_s)
        inside = reading.clip(at, boot.end - 1).astype(np.int64)
        is_stray: Flags = self._is_usable & ~((reading == inside) & self._slots.agree(inside, rows))
        is_stray &= ~(self._fits_true_time & (self._at_true_time >= boot.end))
        held = self._row_of[boot.first : at]
        is_stray[held[held != NO_ROW]] = False
        return is_stray

    def _pace_s(self, boot: Boot, is_stray: Flags) -> float:
        """A device's own clock counts its nominal period, however fast it runs."""
        steps_s = np.diff(self._rows.times_s)[is_stray[1:]]
        steps_s = steps_s[np.abs(steps_s - boot.period_s) < boot.period_s / 8]
        return float(steps_s.mean()) if len(steps_s) >= _LEAST else boot.period_s

    def _extend_back(self, boot: Boot, at: int, clock: _Clock) -> None:
        """Equal values can carry the old clock past the step, and leave rows behind there."""
        readings, held = np.arange(boot.first, at), self._row_of[boot.first : at]
        rows, is_filled = self._look_up(readings, clock)
        (misfits,) = ((rows == NO_ROW) & (is_filled | (held != NO_ROW))).nonzero()
        first = misfits[-1] + 1 if len(misfits) else 0
        readings, rows, held = readings[first:], rows[first:], held[first:]
        is_gain = (rows != NO_ROW) & ((held == NO_ROW) | ~np.isin(rows, self._row_of[:at]))
        if is_gain.any():
            self._accept(readings[is_gain.argmax() :], rows[is_gain.argmax() :], clock)
