"""What one device shows about one outage: its probes' findings, and its first fresh reading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fleetdrill.exports.findings import Finding, awaited, timed
from fleetdrill.exports.sla.outages import Outage
from fleetdrill.exports.sla.probe import ProbeInOutage, Scope
from fleetdrill.tables.zones import show_time
from fleetdrill.units import show_duration


@dataclass(frozen=True)
class DeviceInOutage:
    device: str
    customer: str | None
    silent_s: float  # its longest silence inside the outage
    was_dark: bool
    findings: dict[str, list[Finding]]  # by clause
    lost: int
    pending: int
    missing_elsewhere: int


def judge_device(
    probes: Sequence[ProbeInOutage], outage: Outage, scope: Scope, must_be_dark: bool
) -> DeviceInOutage:
    device = probes[0].probe.device
    arrivals_s = np.concatenate([probe.timeline.received_s for probe in probes])
    inside_s = np.sort(arrivals_s[(arrivals_s > outage.start_s) & (arrivals_s < outage.end_s)])
    silences_s = np.diff(inside_s, prepend=outage.start_s, append=outage.end_s)
    was_dark = bool(silences_s.max() >= (outage.end_s - outage.start_s) / 2)
    findings = {
        "no_loss": [probe.no_loss() for probe in probes],
        "live_within": [_live(probes, outage, scope)],
        "history_within": [probe.history() for probe in probes],
    }
    doubt = None
    if not was_dark and must_be_dark:
        doubt = f"{device} kept sending during the outage, so it was not tested"
        findings["no_loss"].append(Finding(device, "inconclusive", None, doubt))
    elif was_dark and silences_s.argmax() < inside_s.size:
        # Measured from an end that is later than the true one, any device looks quick.
        back = show_time(inside_s[silences_s.argmax()], scope.zone)
        doubt = f"{device} was back at {back}, before the outage's stated end"
    for clause in ("live_within", "history_within") if doubt else ():
        findings[clause].append(Finding(device, "inconclusive", None, doubt or ""))
    return DeviceInOutage(
        device,
        outage.customer,
        float(silences_s.max()),
        was_dark,
        findings,
        sum(probe.lost for probe in probes),
        sum(probe.missing - probe.lost for probe in probes),
        sum(probe.missing_elsewhere for probe in probes),
    )


def _live(probes: Sequence[ProbeInOutage], outage: Outage, scope: Scope) -> Finding:
    device, contract = probes[0].probe.device, scope.contract
    limit_s, waited_s = contract.live_within, scope.exported_s - outage.end_s
    for probe in probes:
        if not probe.came_back:
            # A slow probe is not late until it has had a reading to send.
            due_s = None if limit_s is None else limit_s + (probe.timeline.period_s or 0)
            return awaited(device, due_s, waited_s, f"{probe.probe} never came back")
    first_fresh_s = first_mistimed_s = np.inf
    for timeline in (probe.timeline for probe in probes):
        arrivals_s, mistimed_s = timeline.received_s, timeline.mistimed_received_s
        is_fresh = np.round(arrivals_s - timeline.measured_s, 3) <= contract.fresh_within
        if mistimed_s.size:
            is_fresh &= ~np.isin(arrivals_s, mistimed_s)
        first_fresh_s = arrivals_s[is_fresh & (arrivals_s >= outage.end_s)].min(
            initial=first_fresh_s
        )
        first_mistimed_s = mistimed_s[mistimed_s >= outage.end_s].min(initial=first_mistimed_s)
    if first_fresh_s < np.inf:
        finding = timed(device, limit_s, first_fresh_s - outage.end_s)
    else:
        fresh = show_duration(contract.fresh_within)
        finding = awaited(device, limit_s, waited_s, f"{device} sent no reading under {fresh} old")
    if finding.verdict == "fail" and first_mistimed_s - outage.end_s <= (limit_s or 0):
        detail = f"{device} sent readings in time, but its clock hides whether they were fresh"
        return Finding(device, "inconclusive", None, detail)
    return finding
