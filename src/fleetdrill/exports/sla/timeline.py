"""One probe's readings in the order they were taken, with the holes between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fleetdrill.exports.sla.outages import Outage
from fleetdrill.tables.columns import Flags, Floats, Indexes
from fleetdrill.tables.sampling import is_regular, usual_step_s

# A reading this much older than its arrival, outages apart, comes from a clock that was reset.
_IMPLAUSIBLE_AGE_S = 30 * 86400


@dataclass(frozen=True)
class Numbering:
    """A probe's sequence numbers."""

    sequence: Floats
    run: Indexes | None
    first: int  # the number with which a run starts
    stride: int  # more than 1 where a device's probes share one counter


@dataclass(frozen=True)
class Timeline:
    measured_s: Floats
    received_s: Floats  # the first arrival of each
    missing: Floats  # how many readings are absent after each but the last
    is_unsure: Flags  # the same steps: those that may or may not hide readings
    period_s: float | None
    is_proven: bool  # by sequence numbers
    doubled_s: Floats  # when each further copy was measured
    mistimed_received_s: Floats  # the arrivals of readings whose time cannot be right
    unplaced: int  # how many of those have no place in the timeline
    time_error_s: float  # the least error that would explain the times


def build_timeline(
    measured_s: Floats,
    received_s: Floats,
    numbering: Numbering | None,
    outages: Sequence[Outage],
    tolerance_s: float,
    period_s: float | None,
) -> Timeline:
    age_s = received_s - measured_s
    oldest_s = _IMPLAUSIBLE_AGE_S + sum(outage.end_s - outage.start_s for outage in outages)
    is_mistimed = (age_s < -tolerance_s) | (age_s > oldest_s)
    error_s = np.where(age_s > oldest_s, age_s, -age_s).max(initial=0)
    mistimed_received_s = received_s[is_mistimed]

    rows: Indexes = np.flatnonzero(~is_mistimed)
    rows = rows[np.lexsort((received_s[rows], measured_s[rows]))]
    period_s = period_s or _period_s(measured_s[rows], outages)
    if numbering is None or not rows.size:
        numbering, is_copy = None, np.diff(measured_s[rows], prepend=-np.inf) == 0
        times_s = measured_s[rows]
    else:
        rows, runs = _in_counted_order(numbering, rows, measured_s, received_s)
        sequence = numbering.sequence[rows]
        is_copy = (np.diff(sequence, prepend=-1) == 0) & (np.diff(runs, prepend=-1) == 0)
        # A reading with an impossible time still has its place between its neighbours.
        sound = np.flatnonzero(~is_mistimed[rows])
        times_s = np.interp(np.arange(rows.size), sound, measured_s[rows[sound]])
        # Two clocks that are each off by e can put neighbours 2e out of order.
        disorder_s = (np.maximum.accumulate(times_s) - times_s) / 2
        error_s = max(error_s, disorder_s.max())
        mistimed_received_s = np.append(
            mistimed_received_s, received_s[rows[disorder_s > tolerance_s]]
        )

    steps_s = np.diff(times_s[~is_copy])
    missing = np.maximum(np.floor(steps_s / (period_s or np.inf) - 0.5), 0)
    is_unsure = np.zeros(steps_s.size, bool)
    if numbering is not None:
        sequence, restarts = sequence[~is_copy], np.diff(runs[~is_copy]) != 0
        # Numbers cannot show what a run held after its last reading that arrived.
        is_unsure = restarts & (missing > 0)
        skipped = np.where(restarts, sequence[1:] - numbering.first + 1, np.diff(sequence))
        missing = np.maximum(np.ceil(skipped / numbering.stride) - 1, 0)
    elif period_s is None or not is_regular(steps_s, period_s):
        missing, is_unsure = np.zeros(steps_s.size), ~is_unsure
    return Timeline(
        times_s[~is_copy],
        received_s[rows[~is_copy]],
        missing,
        is_unsure,
        period_s,
        numbering is not None,
        times_s[is_copy],
        mistimed_received_s,
        measured_s.size - rows.size,
        float(error_s),
    )


def _period_s(times_s: Floats, outages: Sequence[Outage]) -> float | None:
    """Readings taken online count apart, or a backlog thinned by half would look whole."""
    steps_s = np.diff(times_s)
    is_online = steps_s > 0
    for outage in outages:
        is_online &= (times_s[1:] <= outage.start_s) | (times_s[:-1] >= outage.end_s)
    overall_s = usual_step_s(steps_s)
    online_s = usual_step_s(steps_s[is_online]) if is_online.sum() >= 3 else None
    return min(overall_s, online_s) if overall_s and online_s else overall_s


def _in_counted_order(
    numbering: Numbering, sound_rows: Indexes, measured_s: Floats, received_s: Floats
) -> tuple[Indexes, Indexes]:
    """Rows by run and number, and the run of each. `sound_rows` are in the order of time."""
    sequence, run = numbering.sequence, numbering.run
    if run is None:
        restarts = np.diff(sequence[sound_rows], prepend=0) < 0
        distinct = np.unique(sequence).size
        is_one_count = distinct == np.ptp(sequence) + 1 == np.unique(measured_s).size
        if restarts.any() and not is_one_count:
            return sound_rows, np.cumsum(restarts)
        run = np.zeros(sequence.size, np.int32)
    _, run = np.unique(run, return_inverse=True)
    starts_s = np.full(run.max() + 1, np.inf)
    np.minimum.at(starts_s, run[sound_rows], measured_s[sound_rows])
    # A run with no sound time has no place among the others.
    rows = np.flatnonzero(np.isfinite(starts_s[run]))
    rows = rows[np.lexsort((received_s[rows], sequence[rows], run[rows], starts_s[run[rows]]))]
    return rows, run[rows]
