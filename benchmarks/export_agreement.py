"""Whether `audit` and `sla` agree with a drill about its own export, over chaos seeds.

    python benchmarks/export_agreement.py [SEEDS] [FIRST_SEED]

`audit` must give the drill's verdict and figure on every clause that both can see. `sla` must
pass no clause that the drill failed.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.run_folder import RunFolder, write_outcome
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.exports.audit.fleet import Audit
from fleetdrill.exports.sla.fleet import judge_fleet
from fleetdrill.exports.sla.outages import Outage, Outages
from fleetdrill.search.chaos.scenarios import random_scenario
from fleetdrill.service import export as own_export
from fleetdrill.settings import validated
from fleetdrill.tables.files import NoRows
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.readings import read_export
from fleetdrill.units import iso_time

OF_SLA = ("no_loss", "live_within", "history_within")
OF_AUDIT = (*OF_SLA, "buffer_holds", "power_cut_loss", "timestamps")
COUNTS = ("taken", "stored", "lost", "lost_to_power_cuts", "pending", "duplicated", "mistimed")
# An export rounds a time to a millisecond, and so does a result.
ROUNDING_S = 0.0021


def drill_and_export(table, folder):
    """The drill's result, its truths, an audit of it, and its export (None if that is empty)."""
    outcome = run_drill(Source("drill", table), Options(folder=folder, trials=False))
    write_outcome(outcome, folder)
    run = RunFolder(folder)
    store, truths = run.store(), list(run.truth())
    with (folder / "export.csv").open("wb") as file:
        own_export.write_csv(own_export.stored_series(store), own_export.STORE_COLUMNS, file)
    store.close()
    audit = Audit(outcome.result, truths)
    try:
        export = read_export(folder / "export.csv", audit.needs, TableOptions())
    except NoRows:
        export = None
    return outcome.result, truths, audit, export


def differences(drilled, audited):
    theirs = {clause.name: clause for clause in audited.clauses}
    for own in (clause for clause in drilled.clauses if clause.name in OF_AUDIT):
        other = theirs[own.name]
        figures = own.measured, other.measured
        is_same = figures[0] == figures[1] or (
            None not in figures and abs(figures[0] - figures[1]) <= ROUNDING_S
        )
        if own.verdict != other.verdict or not is_same:
            yield f"{own.name}: {own.verdict}, {own.measured} against {other.verdict}, {figures[1]}"
    for name in COUNTS:
        own, other = (getattr(each.metrics, f"readings_{name}") for each in (drilled, audited))
        if own != other:
            yield f"{name}: {own} readings against {other}"


def false_passes(drilled, truths, export, tally):
    """`sla` is told only of the devices that were cut off, and not of the backend's own faults."""
    listed = {t.device: [Outage(*span) for span in t.absences] for t in truths if t.absences}
    if not listed or not export:
        return
    contract = validated(Contract, drilled.scenario["sla"], "the scenario")
    checked = judge_fleet(export, Outages(None, listed, True), contract).result
    passed = {clause.name for clause in checked.clauses if clause.verdict == "pass"}
    tally[f"drill {drilled.verdict}, sla {checked.verdict}"] += 1
    told = [msgspec.structs.replace(truth, interruptions=()) for truth in truths]
    audited = Audit(drilled, told).judge(export).result
    shown = OF_SLA if _rows_show_harm(audited, export, listed) else ("live_within",)
    for clause in audited.clauses:
        is_seen = clause.name in shown and clause.worst_device in listed
        if is_seen and clause.verdict == "fail" and clause.name in passed:
            yield f"passes {clause.name}, which {clause.worst_device} failed: {clause.measured}"


def _rows_show_harm(audited, export, listed):
    """Not if all that was lost came before its series' first row, where an export may start."""
    firsts = {
        member.probe: iso_time(export.measured_s[member.rows].min())
        for member in export.members
        if len(member.rows)
    }
    harm = [f for f in audited.findings if f.device in listed and f.kind != "lost_to_power_cut"]
    return not harm or any(
        each.kind != "missing" or each.time > firsts.get((each.device, str(each.channel)), "")
        for each in harm
    )


def disagreements(seed, tally):
    table = random_scenario(seed)
    table["sla"] = table["sla"] | {"no_loss_for": "1h"}
    with tempfile.TemporaryDirectory() as folder:
        drilled, truths, audit, export = drill_and_export(table, Path(folder))
    yield from (f"audit: {each}" for each in differences(drilled, audit.judge(export).result))
    if export:
        bare = audit.judge(replace(export, sequence=None, run=None)).result
        # Rows with neither a number nor a usable time cannot be told apart.
        if not any(c.name == "timestamps" and c.verdict == "fail" for c in drilled.clauses):
            yield from (f"audit without numbers: {each}" for each in differences(drilled, bare))
        elif bare.verdict != "fail":
            yield f"audit without numbers: {bare.verdict}, though the times are wrong"
    yield from (f"sla {each}" for each in false_passes(drilled, truths, export, tally))


def main(seeds=300, first=0):
    tally, wrong = Counter(), 0
    for seed in range(first, first + seeds):
        found = list(disagreements(seed, tally))
        wrong += bool(found)
        for line in found:
            print(f"seed {seed}: {line}", flush=True)
    for what, count in sorted(tally.items()):
        print(f"{count:5} {what}")
    print(f"{wrong} of {seeds} seeds disagree")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
