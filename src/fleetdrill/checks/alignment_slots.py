"""One channel's rows, looked up by the time at which a true reading should be stated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.comparison import are_same
from fleetdrill.checks.evidence import Flags, Floats, Indices

NO_ROW = NO_READING = -1
# More rows than this in one period were not stamped by a device's clock.
_MOST_IN_A_SLOT = 32
# Besides a row from each boot, a slot may hold this many copies.
_MOST_COPIES = 4


class Side(NamedTuple):
    """One channel's true readings, or its rows, in order of time."""

    times_s: Floats
    values: Floats
    samples: Indices | None


class Boot(NamedTuple):
    """The true readings `first` to `end`, exclusive."""

    first: int
    end: int
    period_s: float


class Slots(NamedTuple):
    """A reading's slot is the period around the time at which it should be stated."""

    true: Side
    rows: Side
    boots: Sequence[Boot]
    tolerance: float

    @property
    def half_s(self) -> float:
        return self.boots[0].period_s / 2

    def agree(self, readings: Indices | int, rows: Indices) -> Flags:
        is_same = are_same(self.true.values[readings], self.rows.values[rows], self.tolerance)
        if self.true.samples is not None and self.rows.samples is not None:
            is_same &= self.true.samples[readings] == self.rows.samples[rows]
        return is_same

    def rows_near(self, within_s: float) -> Indices:
        """For each row, how many lie this close to it in time, itself included."""
        times_s = self.rows.times_s
        return times_s.searchsorted(times_s + within_s) - times_s.searchsorted(times_s - within_s)

    def in_crowd(self) -> Flags:
        """The rows that lie so thickly that they were stamped as they arrived."""
        return self.rows_near(self.half_s) > len(self.boots) + _MOST_COPIES

    def look_up(
        self, readings: Indices, expected_s: Floats, is_usable: Flags
    ) -> tuple[Indices, Flags]:
        """The nearest row in each slot that agrees with its reading, and whether it has any."""
        times_s = self.rows.times_s
        first = times_s.searchsorted(expected_s - self.half_s)
        count = times_s.searchsorted(expected_s + self.half_s) - first
        found, is_filled = np.full(first.shape, NO_ROW), np.zeros(first.shape, bool)
        nearest_s = np.full(first.shape, np.inf)
        for place in range(min(count.max(initial=0), _MOST_IN_A_SLOT)):
            row = np.minimum(first + place, len(times_s) - 1)
            is_there = (place < count) & is_usable[row]
            off_s = np.abs(times_s[row] - expected_s)
            is_better = is_there & (off_s < nearest_s) & self.agree(readings, row)
            found, nearest_s = (
                np.where(is_better, row, found),
                np.where(is_better, off_s, nearest_s),
            )
            is_filled |= is_there
        return found, is_filled

    def fill(self, expected_s: Floats) -> Indices:
        """For each row, the reading whose slot it fills. No reading gets two rows."""
        reading_of = np.full(len(self.rows.times_s), NO_READING)
        readings = np.arange(len(expected_s))
        while len(readings):
            rows, _ = self.look_up(readings, expected_s[readings], reading_of == NO_READING)
            readings, rows = readings[rows != NO_ROW], rows[rows != NO_ROW]
            reading_of[rows] = readings
            if (reading_of[rows] != readings).any():
                # Slots overlap at a reboot, or where a clock stepped back. The nearest one wins.
                ranked = np.abs(self.rows.times_s[rows] - expected_s[readings]).argsort(
                    kind="stable"
                )
                wanted, first = np.unique(rows[ranked], return_index=True)
                reading_of[wanted] = readings[ranked[first]]
            readings = readings[reading_of[rows] != readings]
        return reading_of


def nearest(sorted_s: Floats, times_s: Floats) -> Indices:
    """For each time, the place of the nearest among some sorted ones."""
    after = np.minimum(sorted_s.searchsorted(times_s), len(sorted_s) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(times_s - sorted_s[before] <= sorted_s[after] - times_s, before, after)
