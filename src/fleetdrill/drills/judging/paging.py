"""Checking pages and recorded excursions against the excursions that really happened."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.excursions import StoredExcursion
from fleetdrill.backend.ledger import Page
from fleetdrill.checks.truth import BootTruth
from fleetdrill.drills.scenario.plan import Span
from fleetdrill.wire.excursions import Limits, counts_from_s, split_excursions


class AlarmAudit(NamedTuple):
    excursions: int
    stale: int
    missed: int


def audit_alarms(
    boots: Sequence[BootTruth],
    limits: Limits,
    period_s: float,
    presences: Sequence[Span],
    pages: Sequence[tuple[float, Page]],
    recorded: Sequence[StoredExcursion],
    fresh_within_s: float,
    live_within_s: float,
) -> AlarmAudit:
    """All times are UTC. Pages and records are placed by identity, never by their own stamps."""
    by_id = {(boot.generation, boot.boot): boot for boot in boots}

    def true_time_s(generation: int, boot: int, sample: int) -> float:
        truth = by_id.get((generation, boot))
        return truth.first_s + sample * truth.period_s if truth else -np.inf

    paged = [
        (page.channel, true_time_s(page.generation, page.boot, page.sample)) for _, page in pages
    ]
    stale = sum(
        not 0 <= paged_s - taken_s <= fresh_within_s
        for (paged_s, _), (_, taken_s) in zip(pages, paged, strict=True)
    )
    if all(
        limits.contain(
            boot.counts.min() / boot.counts_per_degree, boot.counts.max() / boot.counts_per_degree
        )
        for boot in boots
    ):
        return AlarmAudit(0, stale, 0)

    noted = [
        (segment.channel, true_time_s(segment.generation, segment.boot, segment.first_sample))
        for excursion in recorded
        for segment in excursion.segments
    ]
    times_s = np.concatenate([boot.times_s for boot in boots])
    outside = np.concatenate([limits.outside(boot.values) for boot in boots])
    excursions = missed = 0
    for channel, is_out in enumerate(outside.T):
        out_s = times_s[is_out]
        noted_s, paged_s = (np.array([s for c, s in of if c == channel]) for of in (noted, paged))
        for first, last in split_excursions(out_s, period_s):
            during_s = out_s[first : last + 1]
            counted_s = during_s[during_s - during_s[0] >= counts_from_s(limits.alarm_after_s)]
            if len(counted_s):
                excursions += 1
                unpaged = _page_was_due(counted_s, presences, live_within_s) and not _any_during(
                    paged_s, during_s
                )
                missed += unpaged or not _any_during(noted_s, during_s)
    return AlarmAudit(excursions, stale, missed)


def _any_during(moments_s: NDArray[np.float64], during_s: NDArray[np.float64]) -> bool:
    return bool(((moments_s >= during_s[0] - 1e-3) & (moments_s <= during_s[-1] + 1e-3)).any())


def _page_was_due(
    counted_s: NDArray[np.float64], presences: Sequence[Span], within_s: float
) -> bool:
    """Whether a sample was out of range after `within_s` of excursion, power and network."""
    return any(
        counted_s.searchsorted(max(back_s, counted_s[0]) + within_s - 1e-3)
        < counted_s.searchsorted(gone_s)
        for back_s, gone_s in presences
    )
