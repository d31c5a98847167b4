"""What a series' sequence numbers show: the order of its rows, and the numbers that it skips."""

from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Flags, Floats, Indices
from fleetdrill.tables.arrays import Indexes
from fleetdrill.tables.sampling import usual_step_s


class Numbering(NamedTuple):
    """The arrays follow a series' rows in order of time."""

    sequence: Floats
    run: Indexes | None
    first: int  # the number with which a run starts
    stride: int  # more than 1 where a device's probes share one counter


class Counted(NamedTuple):
    order: Indices  # rows by run and number; some with impossible times may have no place
    # For each step in that order.
    skipped: Floats
    restarts: Flags
    repeats: Flags


def count_numbers(
    numbering: Numbering, stated_s: Floats, is_sound: Flags, clock_error_s: float
) -> Counted:
    sequence, run = numbering.sequence, numbering.run
    order = np.arange(len(sequence))
    if (np.diff(sequence) <= 0).any() or (run is not None and (run != run[0]).any()):
        run = _runs(numbering, stated_s, is_sound, clock_error_s)
        (order,) = (run >= 0).nonzero()
        order = order[np.lexsort((sequence[order], run[order]))]
        sequence, restarts = sequence[order], np.diff(run[order]) != 0
    else:
        restarts = np.zeros(len(sequence) - 1, bool)
    rises = np.where(restarts, sequence[1:] - numbering.first + 1, np.diff(sequence))
    skipped = (np.ceil(rises / numbering.stride) - 1).clip(0)
    return Counted(order, skipped, restarts, (rises == 0) & ~restarts)


def _runs(numbering: Numbering, stated_s: Floats, is_sound: Flags, clock_error_s: float) -> Indices:
    """Each row's run, counted in order of time; -1 where that cannot be told."""
    (sound,) = is_sound.nonzero()
    runs = np.full(len(is_sound), -1)
    if numbering.run is not None:
        codes, code_of = np.unique(numbering.run, return_inverse=True)
        starts = np.full(len(codes), len(runs))
        np.minimum.at(starts, code_of[sound], sound)
        return np.where(starts < len(runs), starts, -1)[code_of]
    sequence = numbering.sequence[sound]
    falls = -np.diff(sequence)
    # A clock that steps back puts a few rows out of order, and uses no number twice.
    overlap = 2 * clock_error_s / (usual_step_s(np.diff(stated_s[sound])) or 1) + 1
    _, place, uses = np.unique(sequence, return_inverse=True, return_counts=True)
    is_low = sequence[1:] <= max(sequence[0], numbering.first + numbering.stride - 1)
    restarts = (falls > 0) & (is_low | ((uses[place[1:]] > 1) & (falls > overlap)))
    runs[sound] = np.append(0, restarts.cumsum())
    if not restarts.any() and not np.isin(numbering.sequence[~is_sound], sequence).any():
        runs[:] = 0
    return runs
