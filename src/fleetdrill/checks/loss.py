"""What became of the readings that are missing: lost, lost to a power cut, or only late."""

from typing import NamedTuple

import numpy as np

from fleetdrill.checks.comparison import Comparison
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence, Flags, Indices, Series
from fleetdrill.wire.notes import HELD, IN_RAM


class Fates(NamedTuple):
    """Cells of one series."""

    lost: dict[str, Indices]  # by cause; one that nobody gave is empty
    to_power_cut: Indices
    pending: Indices


def fates_of(series: Series, found: Comparison, evidence: Evidence, contract: Contract) -> Fates:
    missing = found.missing
    names = sorted({"", HELD, IN_RAM, *(note.cause for note in series.notes)})
    cause = np.zeros(len(missing), np.intp)
    for first, end, name in series.notes:
        cause[missing.searchsorted(first) : missing.searchsorted(end)] = names.index(name)
    sample = missing // len(series.channels)
    if series.ends_in_power_cut:
        cause[(cause == 0) & _ends_at_the_cut(series, sample, contract)] = names.index(IN_RAM)
    if (cause == 0).any():
        is_gone = _is_overdue(series, sample, evidence, contract)
        if not is_gone.all():
            is_gone |= _was_passed_over(series, found, sample, evidence, contract)
        cause[(cause == 0) & ~is_gone] = names.index(HELD)
    by_cause = {name: missing[cause == code] for code, name in enumerate(names)}
    pending = by_cause.pop(HELD)
    to_power_cut = by_cause.pop(IN_RAM) if series.ends_in_power_cut else missing[:0]
    return Fates({name: of for name, of in by_cause.items() if len(of)}, to_power_cut, pending)


def _ends_at_the_cut(series: Series, sample: Indices, contract: Contract) -> Flags:
    """The unbroken missing stretch before the cut, or the time that the contract allows for one.

    Live messages and out-of-range samples can survive from the middle of what was in RAM. Where
    the firmware has said what that was, the contract's allowance excuses nothing else.
    """
    whole = np.setdiff1d(np.arange(len(series.taken_s)), sample)
    in_stretch = sample > (whole[-1] if len(whole) else -1)
    if any(note.cause == IN_RAM for note in series.notes):
        return np.asarray(in_stretch)
    allowed_s = contract.power_cut_loss or Contract().power_cut_loss or 0.0
    return np.asarray(in_stretch | (sample >= len(series.taken_s) - allowed_s / series.period_s))


def _is_overdue(series: Series, sample: Indices, evidence: Evidence, contract: Contract) -> Flags:
    owed_from_s = series.taken_s[sample]
    if evidence.observed_until_s == np.inf:
        return np.ones(len(sample), bool)
    for away_s, back_s in evidence.absences:
        owed_from_s[(away_s <= owed_from_s) & (owed_from_s < back_s)] = back_s
    limit_s = np.inf if contract.history_within is None else contract.history_within
    return np.asarray(owed_from_s + limit_s <= evidence.observed_until_s)


def _was_passed_over(
    series: Series, found: Comparison, sample: Indices, evidence: Evidence, contract: Contract
) -> Flags:
    """Whether a drain that sends the oldest first has already sent later readings."""
    passed = np.zeros(len(sample), bool)
    arrived_s = found.arrived_s.min(axis=1)
    is_old = np.isfinite(arrived_s) & (arrived_s - series.taken_s > contract.fresh_within)
    for _, back_s in evidence.absences:
        (backlog,) = (is_old & (series.taken_s < back_s) & (arrived_s >= back_s)).nonzero()
        if len(backlog) and (drained_in_s := arrived_s[backlog[-1]] - arrived_s[backlog[0]]) >= 0:
            # One batch shows no direction, so it has passed only the holes inside it.
            passed |= (sample < backlog[-1]) & (sample > (-1 if drained_in_s else backlog[0]))
    return passed
