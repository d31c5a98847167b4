"""Pairing one probe's exported rows with its true readings, one to one.

Values repeat and the contract's tolerance spans several periods, so "a row of that value near
that time" would let a copy stand in for a lost reading. Instead the device's clock is followed
from row to row, which gives each row one slot.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.tables.columns import Flags, Floats, Indexes

Keys = NDArray[np.int64]
NO_READING = -1
# The worst crystal drifts by under a tenth of a period in this many rows.
_STRIDE_ROWS = 512
_LOOKAHEAD_ROWS = 32
_MOST_CANDIDATES = 500


class Side(NamedTuple):
    """Readings in order of time. Equal keys mean equal content."""

    times_s: Floats
    keys: Keys


class Alignment(NamedTuple):
    """Arrays with an entry for each exported row."""

    reading: Indexes  # the true reading that the row stands for
    is_altered: Flags
    is_copy: Flags  # another row stands for the same reading
    is_displaced: Flags  # found by its content, away from its slot


def align(true: Side, rows: Side, period_s: float) -> Alignment:
    is_altered, is_copy, is_displaced = np.zeros((3, rows.keys.size), bool)
    if np.array_equal(true.keys, rows.keys):
        offsets_s = rows.times_s - true.times_s
        if (np.abs(np.diff(offsets_s)) < period_s / 2).all():
            return Alignment(np.arange(rows.keys.size), is_altered, is_copy, is_displaced)

    slot = _follow_clock(true, rows, period_s)
    fits = (slot != NO_READING) & (true.keys[slot] == rows.keys)
    reading = np.where(_best_in_slot(true, rows, slot, fits), slot, NO_READING)
    is_free = np.ones(true.keys.size, bool)
    is_free[reading[reading != NO_READING]] = False

    for row in np.flatnonzero((slot != NO_READING) & ~fits).tolist():
        if is_free[slot[row]]:
            reading[row], is_altered[row], is_free[slot[row]] = slot[row], True, False

    order = np.lexsort((reading == NO_READING, rows.keys, rows.times_s))
    is_twin = np.zeros(rows.keys.size, bool)
    is_twin[order[1:]] = (np.diff(rows.times_s[order]) == 0) & (np.diff(rows.keys[order]) == 0)
    strays = np.flatnonzero((reading == NO_READING) & ~is_twin)
    for row, found in _pair_by_content(true, rows, strays, np.flatnonzero(is_free)):
        reading[row], is_displaced[row] = found, True

    is_copy = fits & (reading == NO_READING)
    reading[is_copy] = slot[is_copy]
    return Alignment(reading, is_altered, is_copy, is_displaced)


def _slots(true: Side, times_s: Floats, period_s: float) -> Indexes:
    """The true reading nearest to each time, if it is within half a period."""
    after = np.minimum(true.times_s.searchsorted(times_s), true.times_s.size - 1)
    before = np.maximum(after - 1, 0)
    slot = np.where(times_s - true.times_s[before] < true.times_s[after] - times_s, before, after)
    return np.where(np.abs(true.times_s[slot] - times_s) <= period_s / 2, slot, NO_READING)


def _fits(true: Side, times_s: Floats, keys: Keys, period_s: float) -> Flags:
    slot = _slots(true, times_s, period_s)
    return np.asarray((slot != NO_READING) & (true.keys[slot] == keys))


def _follow_clock(true: Side, rows: Side, period_s: float) -> Indexes:
    """Each row's slot, by the offset that the device's clock had then."""
    slot = np.empty(rows.keys.size, np.int64)
    first, misses = 0, 0
    offset_s = _best_offset_s(true, rows, 0, 0.0, period_s, lead=1) if slot.size else 0.0
    while first < slot.size:
        part = slice(first, first + _STRIDE_ROWS)
        times_s = rows.times_s[part] - offset_s
        slot[part] = _slots(true, times_s, period_s)
        fits = _fits(true, times_s, rows.keys[part], period_s)
        if fitting := (fits.size if fits.all() else int(fits.argmin())):
            first, misses = first + fitting, 0
            if fitting >= 3:
                last = slice(first - 3, first)
                offset_s = float(np.median(rows.times_s[last] - true.times_s[slot[last]]))
        elif (stepped_s := _best_offset_s(true, rows, first, offset_s, period_s, 3)) != offset_s:
            offset_s = stepped_s
        else:
            # Ever longer strides through rows that fit nowhere keep a wrong file quick.
            first, misses = first + min(1 + misses // 4, _STRIDE_ROWS), misses + 1
    return slot


def _best_offset_s(
    true: Side, rows: Side, row: int, offset_s: float, period_s: float, lead: int
) -> float:
    """Another offset, if most of the next rows fit it, and `lead` more than fit this one."""
    ahead = slice(row, row + _LOOKAHEAD_ROWS)
    others_s = rows.times_s[row] - true.times_s[true.keys == rows.keys[row]]
    offsets_s = np.append(offset_s, others_s[np.argsort(np.abs(others_s))[:_MOST_CANDIDATES]])
    fits = _fits(true, rows.times_s[ahead] - offsets_s[:, None], rows.keys[ahead], period_s)
    scores = fits.sum(axis=1)
    is_better = scores.max() >= max(scores[0] + lead, 0.75 * fits.shape[1])
    return float(offsets_s[scores.argmax()]) if is_better else offset_s


def _best_in_slot(true: Side, rows: Side, slot: Indexes, fits: Flags) -> Flags:
    """Of the rows that fit a slot, the one most in step with its neighbours."""
    fitting = np.flatnonzero(fits)
    offsets_s = rows.times_s[fitting] - true.times_s[slot[fitting]]
    is_alone = np.bincount(slot[fitting])[slot[fitting]] == 1
    usual_s = np.zeros(fitting.size)
    if is_alone.any():
        usual_s = np.interp(slot[fitting], slot[fitting[is_alone]], offsets_s[is_alone])
    ranked = fitting[np.argsort(np.abs(offsets_s - usual_s), kind="stable")]
    is_best = np.zeros(fits.size, bool)
    is_best[ranked[np.unique(slot[ranked], return_index=True)[1]]] = True
    return is_best


def _pair_by_content(
    true: Side, rows: Side, strays: Indexes, free: Indexes
) -> list[tuple[int, int]]:
    """Rows and readings that are left over and have the same content, in order of time."""
    free_with: defaultdict[int, list[int]] = defaultdict(list)
    strays_with: defaultdict[int, list[int]] = defaultdict(list)
    for reading, key in zip(free.tolist(), true.keys[free].tolist(), strict=True):
        free_with[key].append(reading)
    for row, key in zip(strays.tolist(), rows.keys[strays].tolist(), strict=True):
        strays_with[key].append(row)
    pairs: list[tuple[int, int]] = []
    for key, own in strays_with.items():
        readings = free_with[key]
        if len(own) == 1 and readings:
            readings = [min(readings, key=lambda r: abs(true.times_s[r] - rows.times_s[own[0]]))]
        pairs += zip(own, readings, strict=False)
    return pairs
