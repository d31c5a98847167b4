"""The verdict on a real fleet's export, and on each customer's devices."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Span, merged
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.metrics import metrics_of
from fleetdrill.checks.result import CustomerVerdict, Details, Outcome, Problem
from fleetdrill.checks.verdict import overall
from fleetdrill.exports.contract import outage_caveat
from fleetdrill.exports.sla.device import TIMED_CLAUSES, device_evidence
from fleetdrill.exports.sla.outages import Outages, check_same_clock
from fleetdrill.exports.sla.probe import Scope
from fleetdrill.tables.options import Needs
from fleetdrill.tables.readings import Export, Member, Probe
from fleetdrill.tables.values import no_rows

NEEDS = Needs(
    required=("device", "time", "received"),
    optional=("channel", "value", "unit", "sequence", "generation", "boot", "error"),
)
_CLAUSES = ("no_loss", *TIMED_CLAUSES, "timestamps")


def judge_fleet(
    export: Export,
    outages: Outages,
    contract: Contract,
    period_s: float | None = None,
    exported_s: float | None = None,
) -> Outcome:
    check_same_clock(export, outages)
    absent = set(outages.listed) - {member.probe.device for member in export.members}
    members = export.members + [Member(Probe(name, ""), no_rows(), None) for name in sorted(absent)]
    scope = _scope(export, outages, contract, period_s, exported_s)
    first_number = 0 if export.sequence is None else min(int(export.sequence.min()), 1)
    judge, unlisted, spared, dark = Judge(contract, "outage"), 0, 0, 0
    for device, group in itertools.groupby(members, lambda member: member.probe.device):
        own, spans = list(group), defaultdict[str, list[Span]](list)
        for start_s, end_s, customer in outages.of(device):
            spans[customer or ""].append((start_s, end_s))
        unlisted += not spans
        for name, of_name in spans.items():
            is_listed = bool(outages.listed)
            evidence = device_evidence(own, merged(of_name), is_listed, scope, first_number)
            evidence.group = name
            judge.add(evidence)
            dark += bool(evidence.absences)
            spared += bool(evidence.interruptions) and not evidence.absences
    if not dark and not outages.listed:
        doubt = "no device was silent during the outage; check its times and zone"
        for figures in judge.figures:
            figures.doubts = figures.doubts | dict.fromkeys(("no_loss", *TIMED_CLAUSES), doubt)
    counts = {
        "Devices that are not in the list of outages, and are not judged": unlisted,
        "Devices that kept sending during the outage": spared,
        "Devices whose readings start after the outage": sum(not f.returns for f in judge.figures),
    }
    result = judge.result(
        {},
        caveats=[outage_caveat(judge.figures, contract)],
        kind="sla",
        name=export.input.name,
        input=export.input,
        outages_input=outages.input,
        completeness="inferred" if export.sequence is None else "sequence",
        customers=list(_customers(judge, contract)),
        problems=list(_problems(judge)),
    )
    export.input.notes += [f"{what.lower()}: {n:,}" for what, n in counts.items() if n]
    if any(finding.kind == "duplicated" and not finding.channel for finding in result.findings):
        export.input.notes.append("if devices have several probes, add --column channel=NAME")
    return Outcome(result, Details(None, judge.figures))


def _scope(
    export: Export,
    outages: Outages,
    contract: Contract,
    period_s: float | None,
    exported_s: float | None,
) -> Scope:
    measured_s, received_s = export.measured_s, export.received_s
    assert measured_s is not None
    assert received_s is not None
    # The median, so that a few wrong clocks do not stretch the export.
    firsts_s = sorted(measured_s[m.rows].min() for m in export.members if len(m.rows)) or [0.0]
    last_s = float(np.minimum(measured_s, received_s).max())
    if exported_s is not None:
        # The whole fleet may have stopped, but an export need not go on past the contract's time.
        every = (outage for m in export.members for outage in outages.of(m.probe.device))
        due_s = max((each.end_s for each in every), default=0) + (contract.history_within or 0)
        last_s = max(last_s, min(exported_s, due_s))
    observed_s = max(float(received_s.max()), -inf if exported_s is None else exported_s)
    return Scope(export, contract, period_s, firsts_s[(len(firsts_s) - 1) // 2], last_s, observed_s)


def _customers(judge: Judge, contract: Contract) -> Iterator[CustomerVerdict]:
    by_name: defaultdict[str, list[DeviceFigures]] = defaultdict(list)
    for figures in judge.figures:
        if figures.group:
            by_name[figures.group].append(figures)
    for name, own in sorted(by_name.items()):
        clauses = judge.clauses(own)
        in_force = [clause for clause in clauses if clause.limit is not None]
        tested = sum(clause.verdict != "not_checked" for clause in in_force)
        caveats = [f"{tested} of {len(in_force)} clauses"] * (tested < len(in_force))
        caveats.append(outage_caveat(own, contract))
        metrics = metrics_of(own, judge.known)
        yield CustomerVerdict(name, overall(clauses), len(own), clauses, caveats, metrics)


def _problems(judge: Judge) -> Iterator[Problem]:
    for figures in judge.figures:
        for name in _CLAUSES:
            own = judge.measured(RULES[name], [figures])
            if own.verdict == "fail" or own.verdict == "inconclusive":
                yield Problem(figures.device, name, own.verdict, own.measured, own.detail)
