"""What a steady series' times show: the beats that have no row, and the rows between beats."""

from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Flags, Floats
from fleetdrill.exports.sla.periods import JITTER

_LEAST_JITTER = 0.05


class Beats(NamedTuple):
    # For each step: the readings that it has room for, and whether a clock's step would do too.
    missing: Floats
    may_be_clock: Flags
    # For each row.
    is_copy: Flags
    may_be_copy: Flags


def count_beats(
    steps_s: Floats, period_s: Floats, is_unchanged: Flags | None, clock_error_s: float
) -> Beats:
    """Steps off the beat come in clusters. Where the old beat goes on after one, the cluster
    holds extra or late rows. Where it does not, the device's clock was corrected."""
    lengths = steps_s / period_s
    beats = np.maximum(np.round(lengths), 1)
    errors = lengths - beats
    is_copy, may_be_copy = np.zeros((2, len(steps_s) + 1), bool)
    is_off = np.abs(errors) > _LEAST_JITTER
    if not is_off.any():
        return Beats(beats - 1, is_off, is_copy, may_be_copy)
    usual = np.abs(errors[np.abs(errors) <= JITTER])
    jitter = np.clip(2 * np.quantile(usual, 0.9) if len(usual) else 0, _LEAST_JITTER, JITTER)
    is_off = np.abs(errors) > jitter
    first, end = np.diff(is_off, prepend=False, append=False).nonzero()[0].reshape(-1, 2).T
    place = np.append(0, lengths.cumsum())
    length, beside = place[end] - place[first], np.concatenate(([0], errors, [0]))
    totals = length + np.array([0 * length, beside[first], beside[end + 1]])
    keeps_beat = (np.abs(totals - np.round(totals)) <= jitter).any(axis=0) & (length > -jitter)
    is_too_long = (end - first > 1) & (length > 2 * clock_error_s / period_s[first] + 2)
    keeps_beat |= is_too_long | (((first == 0) | (end == len(steps_s))) & (length > -jitter))

    (off,) = is_off.nonzero()
    cluster = np.repeat(np.arange(len(first)), end - first)
    may_be_clock = is_off & (steps_s <= period_s + clock_error_s)
    if jitter > _LEAST_JITTER:
        # So much jitter can hide that the old beat went on.
        is_short = (lengths[off] < 0.5) & ~keeps_beat[cluster]
        may_be_copy[off[is_short if is_unchanged is None else is_short & is_unchanged[off]]] = True
    off, cluster = off[keeps_beat[cluster]], cluster[keeps_beat[cluster]]
    may_be_clock[off] = False
    # A cluster at the very start is measured from its end, where the beat is known.
    origin = place[np.where((first == 0) & (end < len(steps_s)), end, first)][cluster]
    before, after = place[off] - origin, place[off + 1] - origin
    beats[off] = np.round(after) - np.round(before)

    shared = beats[off] <= 0
    is_later = np.abs(after - np.round(after)) >= np.abs(before - np.round(before))
    steps, extra = off[shared], (off + is_later)[shared]
    if is_unchanged is None:
        may_be_copy[extra] = True
    else:
        # An event changes the value, and the next beat may well repeat it.
        is_copy[extra] = np.append(False, is_unchanged)[extra]
        may_be_copy[extra] |= np.append(is_unchanged, False)[extra]
    # Equal short steps in a row may be a moment at a faster rate.
    is_even = np.abs(np.diff(lengths)) <= _LEAST_JITTER / 2
    is_even &= (lengths[1:] > 2 * _LEAST_JITTER) & (lengths[1:] < 1 - JITTER)
    is_in_burst = np.any([np.pad(is_even, (n, 2 - n)) for n in range(3)], axis=0)
    may_be_copy |= is_copy & is_in_burst
    is_copy &= ~is_in_burst
    is_together = np.abs(lengths[steps]) <= _LEAST_JITTER
    if is_unchanged is not None:
        is_together &= is_unchanged[steps] | (np.abs(steps_s[steps]) < 1)
    is_copy[extra[is_together]] = False
    is_copy[steps[is_together] + 1] = True
    return Beats((beats - 1).clip(0), may_be_clock, is_copy, may_be_copy & ~is_copy)
