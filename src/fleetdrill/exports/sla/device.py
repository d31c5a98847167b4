"""One device's evidence, inferred from its series and its outages."""

from collections.abc import Sequence

import numpy as np

from fleetdrill.checks.evidence import NO_ROWS, Evidence, Fact, Floats, Series, Span
from fleetdrill.exports.sla.numbers import Numbering
from fleetdrill.exports.sla.probe import ProbeSeries, Scope
from fleetdrill.tables.arrays import Indexes
from fleetdrill.tables.readings import Export, Member
from fleetdrill.tables.zones import show_time

TIMED_CLAUSES = ("live_within", "history_within")
# Arrival times may be cut to whole seconds.
_ROUNDING_S = 1.0


def device_evidence(
    members: Sequence[Member], outages: list[Span], is_listed: bool, scope: Scope, first_number: int
) -> Evidence:
    """An outage through which the device kept sending is only an interruption."""
    export, device = scope.export, members[0].probe.device
    assert export.measured_s is not None
    rows = [m.rows[export.measured_s[m.rows].argsort(kind="stable")] for m in members]
    probes = [
        ProbeSeries(*own, outages, is_listed, scope)
        for own in zip(members, rows, _numberings(export, rows, first_number), strict=True)
    ]
    known = Fact.ARRIVALS if export.error_s is None else Fact.ARRIVALS | Fact.BOUNDS
    evidence = Evidence(device, known, [series for probe in probes for series in probe.series], [])
    evidence.observed_until_s, evidence.row_word = scope.observed_until_s, export.row_word
    evidence.is_event_driven = bool(evidence.series) and not any(p.is_steady for p in probes)
    doubts: dict[str, str] = {}
    for probe in reversed(probes):
        doubts |= probe.doubts()
    evidence.doubts = doubts
    if not evidence.series:
        # It owes at least one reading.
        evidence.series = [Series([""], 1.0, np.array([sum(outages[0]) / 2]), None, NO_ROWS)]
    if all(probe.is_installed_later for probe in probes):
        return evidence

    arrivals_s = np.concatenate([probe.arrived_s for probe in probes])
    evidence.interruptions = spared = list[Span]()
    for start_s, end_s in outages:
        away_s, back_s = _longest_silence(arrivals_s, start_s, end_s)
        if back_s - away_s < (end_s - start_s) / 2:
            spared.append((start_s, end_s))
            continue
        evidence.absences.append((away_s, end_s))
        if back_s < end_s - _ROUNDING_S:
            # Measured from an end that is later than the true one, any device looks quick.
            back = show_time(back_s, export.zone)
            doubt = f"{device} was back at {back}, before the outage's stated end"
            doubts |= dict.fromkeys(TIMED_CLAUSES, doubt)
    if spared and is_listed:
        doubt = f"{device} kept sending during the outage, so it was not tested"
        doubts |= dict.fromkeys(("no_loss", *TIMED_CLAUSES), doubt)
    for member, probe in zip(members, probes, strict=True):
        if probe.is_mistimed:
            doubt = f"the clock of {device} hides whether its readings were fresh"
            doubts.setdefault("live_within", doubt)
        elif probe.is_steady and probe.arrived_s.max() < outages[-1][1]:
            doubts.setdefault("live_within", f"{member.probe} never came back")
    return evidence


def _longest_silence(arrivals_s: Floats, start_s: float, end_s: float) -> Span:
    inside_s = np.sort(arrivals_s[(start_s < arrivals_s) & (arrivals_s < end_s)])
    edges_s = np.concatenate(([start_s], inside_s + 1e-3, [end_s]))
    at = np.diff(edges_s).argmax()
    return float(edges_s[at]), float(edges_s[at + 1])


def _numberings(export: Export, rows: Sequence[Indexes], first: int) -> Sequence[Numbering | None]:
    if export.sequence is None:
        return [None] * len(rows)
    sequences, stride = [export.sequence[own] for own in rows], 1
    rises = (np.diff(np.unique(sequence)) for sequence in sequences)
    takes_turns = len(rows) > 1 and not (sequences[0][:20, None] == sequences[1][:200]).any()
    if takes_turns and all((each >= len(rows)).all() for each in rises):
        stride = len(rows)
    return [
        Numbering(sequence, None if export.run is None else export.run[own], first, stride)
        for sequence, own in zip(sequences, rows, strict=True)
    ]
