"""Checking pages and recorded excursions against the excursions that really happened."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Alarm, Evidence, Floats, Span
from fleetdrill.checks.recovery import live_within_s
from fleetdrill.wire.excursions import counts_from_s, split_excursions

_SLACK_S = 1e-3


class AlarmCounts(NamedTuple):
    excursions: int = 0
    stale: int = 0
    missed: int = 0
    late: int = 0  # those of the missed that did page in the end
    # Whether any excursion could have raised a stale alarm, and whether any could have been missed.
    tests_stale: bool = False
    tests_missed: bool = False


def count_alarms(evidence: Evidence, contract: Contract) -> AlarmCounts:
    limits = evidence.limits
    stale = sum(
        not -_SLACK_S <= page.raised_s - page.taken_s <= contract.fresh_within
        for page in evidence.pages
    )
    true = [(s, s.true_values) for s in evidence.series if s.true_values is not None]
    if not limits or all(not v.size or limits.contain(v.min(), v.max()) for _, v in true):
        return AlarmCounts(stale=stale)
    times_s = np.concatenate([series.taken_s for series, _ in true])
    outside = np.concatenate([limits.outside(values) for _, values in true])
    # No design can keep the sample that was being written when power failed.
    ends = np.cumsum([len(series.taken_s) for series, _ in true])
    outside[
        [end - 1 for end, (series, _) in zip(ends, true, strict=True) if series.ends_in_write]
    ] = False
    period_s, presences = true[0][0].period_s, evidence.presences
    excursions = missed = late = 0
    was_dark = was_due = False
    for channel, is_out in enumerate(outside.T):
        out_s = times_s[is_out]
        for first, last in split_excursions(out_s, period_s):
            during_s = out_s[first : last + 1]
            counted_s = during_s[during_s - during_s[0] >= counts_from_s(limits.alarm_after_s)]
            if not len(counted_s):
                continue
            excursions += 1
            due_s = _page_due_s(counted_s, period_s, presences, live_within_s(contract))
            pages = _during(evidence.pages, channel, during_s)
            paged_s = min((page.raised_s for page in pages), default=inf)
            recorded = evidence.recorded
            is_recorded = recorded is None or bool(_during(recorded, channel, during_s))
            missed += min(paged_s, evidence.observed_until_s) > due_s or not is_recorded
            late += due_s < paged_s < inf and is_recorded
            was_due |= min(due_s, paged_s) < inf
            was_dark |= any(
                from_s < during_s[-1] and max(from_s, during_s[0]) + contract.fresh_within < to_s
                for from_s, to_s in evidence.absences
            )
    # Our own backend also shows what it recorded, and trials test its pages.
    is_ours = bool(excursions) and evidence.recorded is not None
    return AlarmCounts(excursions, stale, missed, late, is_ours or was_dark, is_ours or was_due)


def _during(alarms: Sequence[Alarm], channel: int, during_s: Floats) -> list[Alarm]:
    from_s, to_s = during_s[0] - _SLACK_S, during_s[-1] + _SLACK_S
    return [each for each in alarms if each.channel == channel and from_s <= each.taken_s <= to_s]


def _page_due_s(
    counted_s: Floats, period_s: float, presences: Sequence[Span], within_s: float
) -> float:
    """The end of the first `within_s` of excursion, power and network; infinity if none."""
    for back_s, gone_s in presences:
        due_s = max(back_s, float(counted_s[0])) + within_s
        if back_s <= counted_s[-1] and due_s < min(gone_s, counted_s[-1] + period_s) - _SLACK_S:
            return due_s
    return inf
