"""The verdict on a whole export, and on each customer's devices."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from msgspec import Struct

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.verdict import Clause, Verdict, overall
from fleetdrill.exports.findings import Finding, clause_of, severity, timed
from fleetdrill.exports.results import Metrics, metrics_with, with_unseen_clauses
from fleetdrill.exports.sla.device import DeviceInOutage, judge_device
from fleetdrill.exports.sla.outages import Outages, check_same_clock
from fleetdrill.exports.sla.probe import ProbeInOutage, Scope
from fleetdrill.exports.sla.timeline import Numbering, Timeline, build_timeline
from fleetdrill.inputs import Input
from fleetdrill.tables.layout import Needs
from fleetdrill.tables.readings import Export, Member, Probe
from fleetdrill.units import show_duration

NEEDS = Needs(
    required=("device", "time", "received"),
    optional=("channel", "value", "sequence", "generation", "boot", "error"),
)


class CustomerVerdict(Struct):
    customer: str
    verdict: Verdict
    devices: int
    clauses: list[Clause]


class Problem(Struct):
    device: str
    clause: str
    verdict: Verdict
    measured: float | None
    detail: str


class SlaResult(Struct, tag_field="kind", tag="sla"):
    verdict: Verdict
    clauses: list[Clause]
    metrics: Metrics
    completeness: Literal["sequence", "inferred"]
    devices: int
    customers: list[CustomerVerdict]
    problems: list[Problem]  # each device's clauses that did not pass
    input: Input
    outages_input: Input | None


@dataclass
class _Tally:
    judged: list[DeviceInOutage] = field(default_factory=list)
    stored: int = 0
    doubled: int = 0
    mistimed: int = 0


def judge_fleet(
    export: Export,
    outages: Outages,
    contract: Contract,
    period_s: float | None = None,
    exported_s: float | None = None,
) -> SlaResult:
    assert export.measured_s is not None
    assert export.received_s is not None
    check_same_clock(export, outages)
    absent = set(outages.listed) - {member.probe.device for member in export.members}
    members = export.members + [
        Member(Probe(device, ""), np.empty(0, np.int32), None) for device in sorted(absent)
    ]
    scope = _scope(export, contract, exported_s)
    first_number = 0 if export.sequence is None else min(int(export.sequence.min()), 1)
    tolerance_s = contract.fresh_within if contract.time_error is None else contract.time_error
    tally, unlisted = _Tally(), 0
    for device, group in itertools.groupby(members, lambda member: member.probe.device):
        if not (own_outages := outages.of(device)):
            unlisted += 1
            continue
        own = list(group)
        timelines = {
            probe: build_timeline(
                export.measured_s[rows],
                export.received_s[rows],
                numbering,
                own_outages,
                tolerance_s,
                period_s,
            )
            for (probe, rows, _), numbering in zip(
                own, _numberings(export, own, first_number), strict=True
            )
        }
        clock = _clock_findings(export, own, timelines.values(), contract)
        for outage in own_outages:
            probes = [ProbeInOutage(*pair, outage, scope) for pair in timelines.items()]
            tally.judged.append(judge_device(probes, outage, scope, bool(outages.listed)))
            tally.judged[-1].findings["timestamps"] = clock
        tally.stored += sum(each.measured_s.size + each.unplaced for each in timelines.values())
        tally.doubled += sum(each.doubled_s.size for each in timelines.values())
        tally.mistimed += sum(each.mistimed_received_s.size for each in timelines.values())
    export.input.notes.extend(_notes(tally.judged, unlisted))
    return _result(export, outages, contract, tally)


def _scope(export: Export, contract: Contract, exported_s: float | None) -> Scope:
    measured_s, received_s = export.measured_s, export.received_s
    assert measured_s is not None
    assert received_s is not None
    # Medians, so that a few wrong clocks do not stretch the export.
    spans_s = [
        (times_s.min(), times_s.max())
        for member in export.members
        if (times_s := measured_s[member.rows]).size
    ]
    firsts_s, lasts_s = np.sort(spans_s or [(0.0, 0.0)], axis=0).T
    middle = (len(firsts_s) - 1) // 2
    last_arrival_s = max(float(received_s.max()), exported_s or -np.inf)
    return Scope(contract, export.zone, firsts_s[middle], lasts_s[middle], last_arrival_s)


def _numberings(export: Export, own: Sequence[Member], first: int) -> Sequence[Numbering | None]:
    if export.sequence is None:
        return [None] * len(own)
    numberings = [
        Numbering(export.sequence[rows], None if export.run is None else export.run[rows], first, 1)
        for _, rows, _ in own
    ]
    if len(own) > 1 and not np.isin(numberings[0].sequence[:50], numberings[1].sequence).any():
        in_turn = all((np.diff(np.unique(each.sequence)) >= len(own)).all() for each in numberings)
        if in_turn:
            return [replace(each, stride=len(own)) for each in numberings]
    return numberings


def _clock_findings(
    export: Export, own: Sequence[Member], timelines: Iterable[Timeline], contract: Contract
) -> list[Finding]:
    """An export cannot show a true time: only an impossible one, or a stated error bound."""
    findings = []
    for (probe, rows, _), timeline in zip(own, timelines, strict=True):
        if wrong := timeline.mistimed_received_s.size:
            detail = f"{probe} has {wrong:,} readings whose times cannot be right"
            findings.append(timed(probe.device, contract.time_error, timeline.time_error_s, detail))
        if export.error_s is not None:
            bound_s = max(export.error_s[rows].max(initial=0), timeline.time_error_s)
            detail = "by the error bounds that the export states"
            findings.append(timed(probe.device, contract.time_error, bound_s, detail))
    return findings


def _notes(judged: Sequence[DeviceInOutage], unlisted: int) -> Iterable[str]:
    if unlisted:
        yield f"{unlisted:,} of its devices are not in the list of outages and are not judged"
    if spared := sum(not each.was_dark for each in judged):
        yield f"{spared:,} of {len(judged):,} devices kept sending during the outage"
    if elsewhere := sum(each.missing_elsewhere for each in judged):
        yield f"{elsewhere:,} readings are missing further than history_within from an outage"


def _clauses(judged: Sequence[DeviceInOutage], contract: Contract, method: str) -> list[Clause]:
    def findings(name: str) -> list[Finding]:
        found = [finding for each in judged for finding in each.findings[name]]
        if name != "timestamps" and not any(each.was_dark for each in judged):
            detail = "every device kept sending during the outage; check its times and zone"
            found.insert(0, Finding("", "inconclusive", None, detail))
        return found

    no_loss = clause_of(
        "no_loss", None if contract.no_loss_for is None else 0, findings("no_loss"), "sum"
    )
    tested = f"silent for up to {show_duration(max(each.silent_s for each in judged))}"
    no_loss.detail = "; ".join(filter(None, (no_loss.detail, method, tested)))
    timing = (
        clause_of(name, limit_s, findings(name))
        for name, limit_s in (
            ("live_within", contract.live_within),
            ("history_within", contract.history_within),
            ("timestamps", contract.time_error),
        )
    )
    return with_unseen_clauses([no_loss, *timing], contract)


def _result(export: Export, outages: Outages, contract: Contract, tally: _Tally) -> SlaResult:
    judged, is_counted = tally.judged, export.sequence is not None
    method = "completeness " + (
        "shown by sequence numbers" if is_counted else "inferred from each series' period"
    )
    clauses = _clauses(judged, contract, method)
    by_customer: dict[str, list[DeviceInOutage]] = {}
    for each in judged:
        if each.customer is not None:
            by_customer.setdefault(each.customer, []).append(each)
    customers = []
    for customer, own in sorted(by_customer.items()):
        own_clauses = _clauses(own, contract, method)
        devices = len({each.device for each in own})
        customers.append(CustomerVerdict(customer, overall(own_clauses), devices, own_clauses))
    checked = {clause.name for clause in clauses if clause.verdict != "not_checked"}
    problems = [
        Problem(each.device, name, worst.verdict, worst.measured, worst.detail)
        for each in judged
        for name, findings in each.findings.items()
        if name in checked and findings and (worst := max(findings, key=severity)).verdict != "pass"
    ]
    is_settled = next(c.measured is not None for c in clauses if c.name == "no_loss")
    lost = sum(each.lost for each in judged)
    metrics = metrics_with(
        clauses,
        readings_stored=tally.stored,
        readings_lost=lost if lost or is_settled else None,
        readings_missing=lost + sum(each.pending for each in judged),
        readings_duplicated=tally.doubled,
        readings_mistimed=tally.mistimed,
    )
    return SlaResult(
        overall(clauses),
        clauses,
        metrics,
        "sequence" if is_counted else "inferred",
        len({each.device for each in judged}),
        customers,
        problems,
        export.input,
        outages.input,
    )
