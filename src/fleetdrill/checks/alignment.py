"""Finding the true reading that each of a receiver's rows stands for, when no row names it.

Sample numbers settle it where they are the device's own, and the boot is known. Otherwise the
clock that stamped the rows is followed, and the rows that are left over are placed by content.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.checks.alignment_clock import follow_clock
from fleetdrill.checks.alignment_slots import NO_READING, Boot, Side, Slots
from fleetdrill.checks.alignment_strays import place_strays, shows_arrival_times
from fleetdrill.checks.comparison import are_same
from fleetdrill.checks.evidence import (
    NO_ROWS,
    NO_SAMPLE,
    Flags,
    Floats,
    Indices,
    Rows,
)
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.wire.notes import HELD, IN_RAM

# Numbers that name this share of the rows rightly are the device's own.
_MOSTLY = 0.75
# In place of a reading: the row was taken after the drill's end, and is not judged.
_LATER = -2
# No drill waits longer than this for its last readings.
_LONGEST_RUN_ON_S = 30 * 86400


class ChannelRows(NamedTuple):
    """One channel's rows, in any order. A device's channels all have the same columns."""

    stated_s: Floats
    values: Floats  # NaN is a failed probe
    sample: Indices | None = None  # counted from 0 at each boot
    bound_s: Floats | None = None
    arrived_s: Floats | None = None
    numbers: NDArray[np.integer] | None = None  # where each is in the user's file
    boot: NDArray[np.integer] | None = None  # any code that tells boots apart


class Aligned(NamedTuple):
    rows: list[Rows]  # of each boot
    doubts: dict[str, str]


class _Placed(NamedTuple):
    """For each row, a place among all the device's samples, and whether only content gave it."""

    reading: Indices
    is_displaced: Flags | None = None  # None if every row was in its place


def align(
    truth: DeviceTruth,
    channels: Mapping[int, ChannelRows],
    tolerance: float = 0.0,
    time_limit_s: float | None = None,
) -> Aligned:
    """`channels` is by channel number; the rows of a number that the device lacks match nothing.

    `tolerance` is how far a value may be off, and `time_limit_s` the contract's `time_error`.
    """
    device = _Device(truth, tolerance)
    own = {
        number: rows
        for number, rows in channels.items()
        if number < len(truth.channels) and len(rows.values) and len(device.times_s)
    }
    placed = device.place(own)
    parts, displaced = [], 0
    for number, rows in channels.items():
        reading, is_displaced = placed.get(number) or _Placed(np.full(len(rows.values), NO_READING))
        if is_displaced is not None:
            errors_s = np.abs(rows.stated_s - device.times_s[reading.clip(0)])
            is_displaced = is_displaced & _could_be_copies(errors_s, rows.bound_s, time_limit_s)
            displaced += int(is_displaced.sum())
        part = Rows(
            reading, np.full(len(reading), number), rows.values[:, None], rows.stated_s,
            rows.bound_s, rows.arrived_s, rows.numbers,
            np.zeros(len(reading), bool) if is_displaced is None else is_displaced,
        )  # fmt: skip
        parts.append(device.judged(part, number))
    doubt = (
        f"{truth.device} has rows out of step with its clock; "
        "only sample numbers can tell them from copies that hide a loss"
    )
    return Aligned(device.by_boot(parts), {"no_loss": doubt} if displaced else {})


def _could_be_copies(errors_s: Floats, bound_s: Floats | None, limit_s: float | None) -> Flags:
    """Of rows out of step, those that neither their bound allows nor `timestamps` fails."""
    if limit_s is None:
        return np.ones(len(errors_s), bool) if bound_s is None else errors_s > bound_s
    return errors_s <= limit_s if bound_s is None else np.zeros(len(errors_s), bool)


class _Device:
    """All the boots' samples, end to end."""

    def __init__(self, truth: DeviceTruth, tolerance: float) -> None:
        self._truth, self._tolerance = truth, tolerance
        self._runs_on = truth.cut_off_s is not None
        edges = list(accumulate((len(boot.counts) for boot in truth.boots), initial=0))
        self._boots = [
            Boot(first, end, boot.period_s)
            for (first, end), boot in zip(pairwise(edges), truth.boots, strict=True)
        ]
        nothing = np.empty((0, len(truth.channels)))
        self.times_s = np.concatenate([nothing[:, 0], *(boot.times_s for boot in truth.boots)])
        self._values = np.concatenate([nothing, *(boot.values for boot in truth.boots)]).T

    def _named_rightly(self, number: int, rows: ChannelRows, boot: Boot, shift: int = 0) -> Flags:
        assert rows.sample is not None
        reading = boot.first + rows.sample + shift
        true = self._values[number].take(reading, mode="clip")
        is_inside = (boot.first <= reading) & (reading < boot.end)
        return is_inside & are_same(true, rows.values, self._tolerance)

    def place(self, channels: Mapping[int, ChannelRows]) -> dict[int, _Placed]:
        """A backend may number rows itself, count from 1, or let a number wrap."""
        if not channels or any(rows.sample is None for rows in channels.values()):
            return self._by_clock(channels, is_numbered=False)
        count = sum(len(rows.values) for rows in channels.values())
        if (right := self._right_in_some_boot(channels)) < count:
            placed = self._by_clock(channels, is_numbered=False)
            has_no_strays = all(each.is_displaced is None for each in placed.values())
            if has_no_strays or right < max(
                _MOSTLY * count, self._right_in_some_boot(channels, -1)
            ):
                return placed
        return self._by_number(channels) or self._by_clock(channels, is_numbered=True)

    def _right_in_some_boot(self, channels: Mapping[int, ChannelRows], shift: int = 0) -> int:
        return sum(
            int(np.any([self._named_rightly(n, rows, b, shift) for b in self._boots], axis=0).sum())
            for n, rows in channels.items()
        )

    def _by_number(self, channels: Mapping[int, ChannelRows]) -> dict[int, _Placed] | None:
        """None if the rows do not tell which boot each is from."""
        edges = np.array([boot[:2] for boot in self._boots])
        boot_of = self._boots_of(channels) if len(edges) > 1 else dict.fromkeys(channels, 0)
        if boot_of is None:
            return None
        placed = {}
        for number, rows in channels.items():
            first, end = edges[boot_of[number]].T
            reading = first + rows.sample
            beyond = np.where(self._runs_on & (end == len(self.times_s)), _LATER, NO_READING)
            placed[number] = _Placed(np.where(reading < end, reading, beyond))
        return placed

    def _boots_of(self, channels: Mapping[int, ChannelRows]) -> dict[int, Indices] | None:
        """Each code is the boot whose values it fits best, and then whose times."""
        given = [rows.boot for rows in channels.values() if rows.boot is not None]
        codes = np.unique(np.concatenate(given)) if given else np.empty(0)
        if not 0 < len(codes) <= len(self._boots):
            return None
        right, off_s = np.zeros((2, len(codes), len(self._boots)))
        places = {
            number: codes.searchsorted(own) for number, own in zip(channels, given, strict=True)
        }
        for number, rows in channels.items():
            assert rows.sample is not None
            for at, boot in enumerate(self._boots):
                true_s = self._truth.boots[at].first_s + rows.sample * boot.period_s
                is_right = self._named_rightly(number, rows, boot)
                right[:, at] += np.bincount(places[number], is_right, len(codes))
                off_s[:, at] += np.bincount(places[number], abs(rows.stated_s - true_s), len(codes))
        boot_of, is_taken = np.zeros(len(codes), np.int64), np.zeros(len(self._boots), bool)
        for code in np.argsort(-right.max(axis=1), kind="stable"):
            boot_of[code] = np.lexsort((off_s[code], -right[code], is_taken))[0]
            is_taken[boot_of[code]] = True
        # One code for several boots fits many rows badly that another boot fits well.
        if len(codes) < len(self._boots) and (
            right[np.arange(len(codes)), boot_of].sum() < self._right_in_some_boot(channels)
            or any(_has_repeats(places[n], rows) for n, rows in channels.items())
        ):
            return None
        return {number: boot_of[own] for number, own in places.items()}

    def _by_clock(
        self, channels: Mapping[int, ChannelRows], is_numbered: bool
    ) -> dict[int, _Placed]:
        """The channel whose values tell most shows the clock, which the others share."""
        samples = None
        if is_numbered:
            samples = np.concatenate([np.arange(end - first) for first, end, _ in self._boots])
        placed: dict[int, _Placed] = {}
        expected_s, may_have_clock, has_arrival_times = self.times_s, True, False
        for number in sorted(
            channels, key=lambda n: -np.count_nonzero(np.diff(channels[n].values))
        ):
            rows = channels[number]
            order = _in_order_of_time(rows)
            numbered = None if samples is None or rows.sample is None else rows.sample[order]
            slots = Slots(
                Side(self.times_s, self._values[number], samples),
                Side(rows.stated_s[order], rows.values[order], numbered),
                self._boots,
                self._tolerance,
            )
            reading, own_s = slots.fill(expected_s), expected_s
            if may_have_clock and (strays := np.count_nonzero(reading == NO_READING)):
                followed_s = follow_clock(slots, self._runs_on)
                if np.count_nonzero((other := slots.fill(followed_s)) == NO_READING) < strays:
                    reading, own_s = other, followed_s
                elif not placed:
                    may_have_clock = False
            expected_s = expected_s if placed else own_s
            is_displaced = None
            if (reading == NO_READING).any():
                step = self._truth.channels[number].step
                after_s = slots.rows.times_s - own_s[-1]
                is_later = self._runs_on & (after_s > slots.half_s) & (after_s < _LONGEST_RUN_ON_S)
                gone = self._gone(number)
                has_arrival_times = has_arrival_times or shows_arrival_times(slots, reading)
                is_displaced = place_strays(
                    slots, own_s, reading, step, gone, is_later, has_arrival_times
                )
                reading[is_later & (reading == NO_READING)] = _LATER
                is_displaced[order] = is_displaced & (not is_numbered)
            reading[order] = reading.copy()
            placed[number] = _Placed(reading, is_displaced)
        return placed

    def _gone(self, number: int) -> Flags:
        is_gone = np.zeros(self._values.size, bool)
        for (first, _, _), boot in zip(self._boots, self._truth.boots, strict=True):
            of_boot = is_gone[first * len(self._values) :]
            for note in boot.notes:
                of_boot[note.first_cell : note.end_cell] = note.cause in (HELD, IN_RAM)
        return is_gone[number :: len(self._values)]

    def judged(self, rows: Rows, number: int) -> Rows:
        """A row with no value counts only where the probe really failed."""
        assert rows.values is not None
        is_left_out = np.isnan(rows.values[:, 0]) | (rows.sample == _LATER)
        if not is_left_out.any():
            return rows
        (placed,) = (is_left_out & (rows.sample >= 0)).nonzero()
        if len(placed):
            is_left_out[placed] = ~np.isnan(self._values[number][rows.sample[placed]])
        return rows.at(~is_left_out)

    def by_boot(self, parts: Sequence[Rows]) -> list[Rows]:
        """The first boot also gets the rows that match nothing."""
        if not parts:
            return [NO_ROWS] * len(self._boots)
        rows = Rows._make(
            None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)
        )
        if len(self._boots) == 1:
            return [rows]
        own = [
            rows.at((rows.sample < end) & (rows.sample >= (first if at else NO_SAMPLE)))
            for at, (first, end, _) in enumerate(self._boots)
        ]
        return [
            each._replace(sample=each.sample - boot.first)
            for each, boot in zip(own, self._boots, strict=True)
        ]


def _has_repeats(code: Indices, rows: ChannelRows) -> bool:
    """Whether one code holds a sample number at two times."""
    assert rows.sample is not None
    order = np.lexsort((rows.sample, code))
    is_same = (np.diff(code[order]) == 0) & (np.diff(rows.sample[order]) == 0)
    return bool((is_same & (np.diff(rows.stated_s[order]) != 0)).any())


def _in_order_of_time(rows: ChannelRows) -> Indices:
    """Of two rows with one time, the first to arrive is from the earlier boot."""
    order = rows.stated_s.argsort(kind="stable")
    if rows.arrived_s is None or np.diff(rows.stated_s[order]).all():
        return order
    return np.lexsort((rows.arrived_s, rows.stated_s))
