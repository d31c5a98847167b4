"""One series' rows against its samples: what is there, twice, wrong, or at the wrong time."""

from typing import NamedTuple

import numpy as np

from fleetdrill.checks.evidence import Flags, Floats, Indices, Rows, Series

_NONE: Indices = np.empty(0, np.int64)
# Far below a channel's step, of which a value is at most 32,767.
_FLOAT32_ERROR = 2e-7


class Comparison(NamedTuple):
    """Flaws in rows are given as `row * width + column`, and missing readings as cells."""

    # When each sample's readings first arrived intact; one column may stand for all channels.
    # Without arrival times, a reading that is there arrived at minus infinity.
    arrived_s: Floats
    missing: Indices
    failed_probes: int
    doubled: Indices = _NONE
    altered: Indices = _NONE
    mistimed: Indices = _NONE
    unmatched: Indices = _NONE
    time_error_s: float | None = None
    time_bound_s: float | None = None


def width_of(rows: Rows) -> int:
    return 1 if rows.values is None else rows.values.shape[1]


def are_same(true: Floats, stored: Floats, tolerance: float) -> Flags:
    """Two failed probes are the same too."""
    is_same = np.asarray(true == stored)
    if not is_same.all():
        is_same = np.abs(true - stored) <= tolerance + _FLOAT32_ERROR * (np.abs(true) + tolerance)
        is_same |= np.isnan(true) & np.isnan(stored)
    return is_same


def compare(series: Series, tolerance: float, time_limit_s: float | None) -> Comparison:
    rows, samples, channels = series.rows, len(series.taken_s), len(series.channels)
    width = width_of(rows)
    is_real = (rows.sample >= 0) & (rows.sample < samples) & (rows.first_channel < channels)
    real = is_real.nonzero()[0]
    if len(real) < len(is_real):
        rows = rows.at(real)

    def readings_of(flags: Flags) -> Indices:
        """The readings of the flagged rows."""
        (found,) = flags.nonzero()
        return _spread(real[found], width) if len(found) else _NONE

    columns = channels // width
    slot = rows.sample * columns + rows.first_channel
    is_absent = np.bincount(slot, minlength=samples * columns) == 0
    missing = _spread(is_absent.nonzero()[0], width)
    arrivals_s = np.full(len(slot), -np.inf) if rows.arrived_s is None else rows.arrived_s

    altered = doubled = mistimed = _NONE
    if rows.values is not None and series.true_values is not None:
        true = series.true_values.reshape(-1, width).take(slot, axis=0)
        if len(unlike := (rows.values != true).ravel().nonzero()[0]):
            is_same = are_same(true.take(unlike), rows.values.take(unlike), tolerance)
            row, column = np.divmod(unlike[~is_same], width)
            altered, arrivals_s = real[row] * width + column, arrivals_s.copy()
            arrivals_s[row] = np.inf
    arrived_s = np.full(samples * columns, np.inf)
    np.minimum.at(arrived_s, slot, arrivals_s)
    if len(slot) + np.count_nonzero(is_absent) > len(is_absent):
        is_copy = np.ones(len(slot), bool)
        is_copy[np.unique(slot, return_index=True)[1]] = False
        doubled = readings_of(is_copy)

    error_s = bound_s = None
    if rows.stated_s is not None and len(slot):
        errors_s = np.abs(rows.stated_s - series.taken_s.take(rows.sample))
        error_s, allowed_s = float(errors_s.max()), rows.bound_s
        if allowed_s is not None:
            bound_s, mistimed = float(allowed_s.max()), readings_of(~(errors_s <= allowed_s))
        elif time_limit_s is not None:
            mistimed = readings_of(errors_s > time_limit_s)

    failed_probes = 0 if series.true_values is None else int(np.isnan(series.true_values).sum())
    if len(missing) and failed_probes and series.true_values is not None:
        has_failed = np.isnan(series.true_values.take(missing))
        nothing_owed = missing[has_failed] // width
        missing = missing[~has_failed]
        arrived_s[np.setdiff1d(nothing_owed, missing // width)] = -np.inf
    return Comparison(
        arrived_s.reshape(samples, columns),
        missing,
        failed_probes,
        doubled,
        altered,
        mistimed,
        _spread((~is_real).nonzero()[0], width),
        error_s,
        bound_s,
    )


def _spread(rows: Indices, width: int) -> Indices:
    return (rows[:, None] * width + np.arange(width)).ravel() if len(rows) else _NONE
