"""The timing clauses of one device, from the true times of its readings and their arrivals."""

from collections.abc import Iterator, Sequence

import numpy as np

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.exports.audit.probe import ProbeAudit
from fleetdrill.exports.findings import Finding, awaited, timed
from fleetdrill.units import show_duration

# Arrival times may be cut to whole seconds.
_ROUNDING_S = 1.0


def timing_findings(
    truth: DeviceTruth, probes: Sequence[ProbeAudit], contract: Contract, exported_s: float
) -> Iterator[tuple[str, Finding]]:
    """Findings for `live_within` and `history_within`, at each return of the network."""
    device, taken_s = truth.device, probes[0].times_s
    arrivals_s = np.stack([probe.arrivals_s for probe in probes])
    ages_s = np.where(np.isfinite(arrivals_s), arrivals_s - taken_s, np.inf)
    if ages_s.min() < -_ROUNDING_S:
        early = show_duration(-ages_s.min())
        detail = f"a reading arrived {early} before it was taken, so the backend's clock is behind"
        for clause in ("live_within", "history_within"):
            yield clause, Finding(device, "inconclusive", None, detail)
    fresh_s = arrivals_s[ages_s <= contract.fresh_within]
    next_cuts_s = [away_s for away_s, _ in truth.absences[1:]] + [np.inf]
    for (_, back_s), until_s in zip(truth.absences, next_cuts_s, strict=False):
        waited_s, limit_s = exported_s - back_s, contract.live_within
        seen_s = fresh_s[fresh_s >= back_s - _ROUNDING_S].min(initial=np.inf)
        # A network that went again before the limit has not tested the clause.
        if seen_s <= until_s or until_s - back_s >= (limit_s or 0):
            if seen_s < np.inf:
                yield "live_within", timed(device, limit_s, max(seen_s - back_s, 0))
            else:
                yield "live_within", awaited(device, limit_s, waited_s, "no fresh reading came")
        whole_s, limit_s = (
            arrivals_s[:, taken_s < back_s].max(initial=back_s),
            contract.history_within,
        )
        if whole_s < np.inf:
            yield "history_within", timed(device, limit_s, whole_s - back_s)
        else:
            yield "history_within", awaited(device, limit_s, waited_s, "history was never whole")
