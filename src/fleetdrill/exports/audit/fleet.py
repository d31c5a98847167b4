"""The audit of a whole export against a run's truth."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.checks.verdict import Clause, Verdict, overall
from fleetdrill.errors import BadInput
from fleetdrill.exports.audit.probe import Discrepancy, Kind, Limits, ProbeAudit, stray_row
from fleetdrill.exports.audit.timing import timing_findings
from fleetdrill.exports.findings import Finding, clause_of, timed
from fleetdrill.exports.results import Metrics, metrics_with, with_unseen_clauses
from fleetdrill.inputs import Input
from fleetdrill.tables.layout import Needs
from fleetdrill.tables.readings import Export, Member, Probe

NEEDS = Needs(
    required=("device", "time", "value"), optional=("channel", "received", "sequence", "unit")
)
MOST_NAMED_OF_A_KIND = 100


class AuditResult(Struct, tag_field="kind", tag="audit"):
    verdict: Verdict
    clauses: list[Clause]
    metrics: Metrics
    findings: list[Discrepancy]  # the first of each kind; the metrics count them all
    run_id: str
    input: Input


def audit_export(run: RunFolder, export: Export, contract: Contract) -> AuditResult:
    result = run.result()
    members: defaultdict[str, list[Member]] = defaultdict(list)
    for member in export.members:
        members[member.probe.device].append(member)
    devices_in_export = len(members)
    if export.zone is None:
        export.input.notes.append("the times name no zone and are read as UTC; see --timezone")
    audit = _FleetAudit(export, contract)
    for truth in run.truth():
        limits = _limits(result.scenario, truth.group, contract)
        audit.add_device(truth, members.pop(truth.device, []), limits)
    if len(members) == devices_in_export:
        raise BadInput(
            f"{export.input.name} holds none of this run's devices; "
            f"its first is {min(members)!r}, and the run's is {next(run.truth()).device!r}"
        )
    audit.add_strangers([member for own in members.values() for member in own])
    clauses = audit.clauses()
    named = [each for alike in audit.named.values() for each in alike]
    metrics = audit.metrics(clauses)
    return AuditResult(overall(clauses), clauses, metrics, named, result.run_id, export.input)


def _limits(scenario: Mapping[str, Any], group: str, contract: Contract) -> Limits:
    own = [table for table in scenario.get("groups", ()) if table["name"] == group]
    settings = scenario["fleet"] | (own[0] if own else {})
    return Limits(settings["low"], settings["high"], contract.time_error)


def _by_channel(members: Sequence[Member], probes: int) -> dict[int, Member]:
    """Channels by the number in their names, counted from 1 if the last one says so."""
    if len(members) == probes == 1:
        return {0: members[0]}
    if any(member.rows.size and not member.probe.channel for member in members):
        raise BadInput(
            f"{members[0].probe.device} has {probes} probes, but the export has no channel "
            "column; name it with --column channel=NAME"
        )
    numbered = {
        int(number[0]): member
        for member in members
        if (number := re.search(r"\d{1,9}", member.probe.channel))
    }
    first = int(0 not in numbered and probes in numbered)
    return {n - first: member for n, member in numbered.items() if n - first < probes}


class _FleetAudit:
    def __init__(self, export: Export, contract: Contract) -> None:
        self._export, self._contract = export, contract
        self._exported_s = np.inf if export.received_s is None else float(export.received_s.max())
        self._findings: defaultdict[str, list[Finding]] = defaultdict(list)
        self._counts: Counter[Kind] = Counter()
        self._taken = self._stored = 0
        self.named: defaultdict[Kind, list[Discrepancy]] = defaultdict(list)

    def add_device(self, truth: DeviceTruth, members: Sequence[Member], limits: Limits) -> None:
        device, contract = truth.device, self._contract
        channels = truth.boots[0].counts.shape[1]
        by_channel = _by_channel(members, channels)
        placed = {member.probe for member in by_channel.values()}
        counts = Counter(self._name_strays(m for m in members if m.probe not in placed))
        nothing = Member(Probe(device, ""), np.empty(0, np.int32), None)
        probes = [
            ProbeAudit(truth, channel, self._export, by_channel.get(channel, nothing), limits)
            for channel in range(channels)
        ]
        for probe in probes:
            counts.update(probe.counts())
            for kind in probe.counts():
                self._name(kind, probe.discrepancies(kind))
            self._taken += probe.times_s.size
            self._stored += probe.stored
            if probe.time_error_s is not None:
                error = timed(device, contract.time_error, probe.time_error_s)
                self._findings["timestamps"].append(error)
        self._counts.update(counts)

        ends_early = self._exported_s < probes[0].times_s[-1] - contract.fresh_within
        self._findings["no_loss"].append(_no_loss(device, counts, bool(ends_early)))
        lost_s = max(probe.counts()["lost_to_power_cut"] * probe.period_s for probe in probes)
        self._findings["power_cut_loss"].append(timed(device, contract.power_cut_loss, lost_s))
        if self._export.received_s is not None:
            for clause, finding in timing_findings(truth, probes, contract, self._exported_s):
                self._findings[clause].append(finding)

    def add_strangers(self, members: Sequence[Member]) -> None:
        counts = self._name_strays(members)
        if counts["unmatched"]:
            self._counts.update(counts)
            detail = "some rows are from devices that the run did not have; export its devices only"
            stranger = members[0].probe.device
            self._findings["no_loss"].append(Finding(stranger, "inconclusive", None, detail))

    def _name_strays(self, members: Iterable[Member]) -> dict[Kind, int]:
        count = 0
        for member in members:
            count += member.rows.size
            self._name("unmatched", (stray_row(self._export, member, row) for row in member.rows))
        return {"unmatched": count}

    def _name(self, kind: Kind, found: Iterable[Discrepancy]) -> None:
        self.named[kind] += itertools.islice(found, MOST_NAMED_OF_A_KIND - len(self.named[kind]))

    def clauses(self) -> list[Clause]:
        contract, findings = self._contract, self._findings
        limit = None if contract.no_loss_for is None else 0
        judged = [
            clause_of("no_loss", limit, findings["no_loss"], "sum"),
            clause_of("power_cut_loss", contract.power_cut_loss, findings["power_cut_loss"]),
        ]
        untested = [Finding("", "inconclusive", None, "nothing in the run or export tests this")]
        timed_limits = {"timestamps": contract.time_error}
        if self._export.received_s is not None:
            timed_limits["live_within"] = contract.live_within
            timed_limits["history_within"] = contract.history_within
        judged += [clause_of(n, s, findings[n] or untested) for n, s in timed_limits.items()]
        return with_unseen_clauses(judged, contract)

    def metrics(self, clauses: Sequence[Clause]) -> Metrics:
        counts = self._counts
        return metrics_with(
            clauses,
            readings_taken=self._taken,
            readings_stored=self._stored,
            readings_lost=counts["missing"],
            readings_lost_to_power_cuts=counts["lost_to_power_cut"],
            readings_duplicated=counts["doubled"],
            readings_altered=counts["altered"],
            readings_mistimed=counts["mistimed"],
            rows_unmatched=counts["unmatched"],
        )


def _no_loss(device: str, counts: Counter[Kind], export_ends_early: bool) -> Finding:
    kinds: tuple[Kind, ...] = ("missing", "doubled", "altered", "unmatched")
    harm = sum(counts[kind] for kind in kinds)
    detail = f"{device} has " + ", ".join(f"{counts[k]:,} {k}" for k in kinds if counts[k])
    if harm and export_ends_early and harm == counts["missing"]:
        return Finding(
            device, "inconclusive", None, f"{detail}, but the export ends before the run"
        )
    if harm:
        return Finding(device, "fail", harm, detail)
    if counts["displaced"]:
        detail = (
            f"{device} has rows out of step with its clock; "
            "only a sequence column can tell them from copies that hide a loss"
        )
        return Finding(device, "inconclusive", None, detail)
    return Finding(device, "pass", 0)
