"""The report of one run."""

from contextlib import closing
from pathlib import Path

import tomli_w
from msgspec.structs import asdict

from fleetdrill.backend.readings import device_history
from fleetdrill.checks import run_folder
from fleetdrill.checks.result import Outcome, Result
from fleetdrill.reports.clauses import contract_section, unmet_cell, verdict_banner
from fleetdrill.reports.figures import figures_of, show_metric
from fleetdrill.reports.junit import Suite, write_junit
from fleetdrill.reports.over_time import RunRecord, over_time_section
from fleetdrill.reports.page import Cell, HtmlPage, Section, counted, tables, write_page
from fleetdrill.reports.spread import spread_section
from fleetdrill.reports.story import start_of, story_section, worst_device
from fleetdrill.units import show_duration


def write_report(outcome: Outcome, folder: Path) -> None:
    """Write report.html and junit.xml into a folder that holds the rest of the run."""
    run, result = RunRecord(*outcome), outcome.result
    is_outside = "outside" in result.scenario
    sections = [
        contract_section(result.clauses),
        _groups(result),
        _findings(result),
        Section("What this drill rests on", bullets=result.notes),
        Section("Figures", figures=figures_of(asdict(result.metrics))),
        *([] if is_outside else _from_the_store(run, folder)),
        _reproduction(result),
    ]
    kind = "Drill of an outside backend" if is_outside else "Outage drill"
    banner = verdict_banner(result.verdict, result.clauses)
    write_page(HtmlPage(kind, result.name, describe_run(run), [banner], sections), folder)
    groups = [Suite(f"{result.name}.{g.name}", g.verdict, g.clauses) for g in result.groups]
    write_junit([Suite(result.name, result.verdict, result.clauses), *groups], folder)


def _from_the_store(run: RunRecord, folder: Path) -> list[Section]:
    device, why = worst_device(run)
    (truth,) = run_folder.RunFolder(folder).truth(device.device)
    with closing(run_folder.RunFolder(folder).store()) as store:
        history = device_history(store.ledgers(device.device), store.settings)
    story = story_section(run, device, why, truth, history)
    return [over_time_section([run]), spread_section([run]), story]


def describe_run(run: RunRecord) -> str:
    result, outage_s = run.result, run.result.metrics.longest_outage_s
    return " · ".join(
        (
            f"{counted(len(run.details.devices), 'emulated device')}",
            f"longest outage {show_duration(outage_s)}" if outage_s else "no outage",
            f"transport: {result.transport}",
            f"seed {result.seed}",
        )
    )


def _groups(result: Result) -> Section:
    headers = ("Group", "Verdict", "Devices", "Live back", "History whole", "Lost")
    shown = ("live_visible_s", "history_complete_s", "readings_lost")
    rows: list[list[Cell | str]] = [
        [
            Cell(group.name, unmet_cell(group.clauses).notes),
            Cell(verdict=group.verdict),
            f"{group.devices:,}",
            *(show_metric(name, getattr(group.metrics, name)) for name in shown),
        ]
        for group in result.groups
    ]
    return Section("Groups", tables=tables(headers, rows, most_rows=None))


def _findings(result: Result) -> Section:
    rows: list[list[Cell | str]] = [
        [
            finding.device,
            Cell(finding.kind.replace("_", " "), [finding.cause] if finding.cause else []),
            f"{finding.readings:,}",
            f"probe {finding.channel}, {finding.time}",
        ]
        for finding in result.findings
    ]
    intro = "The audit lists the first findings of each kind; the figures below count them all."
    listed = tables(("Device", "Finding", "Readings", "The first of them"), rows)
    return Section("Findings", intro if rows else "", tables=listed)


def _reproduction(result: Result) -> Section:
    virtual = result.transport == "virtual"
    route = f" --broker {result.transport}" if "://" in result.transport else " --virtual" * virtual
    return Section(
        "Reproduce this drill",
        f"Run {result.run_id}, by fleetdrill {result.version} with seed {result.seed}; its clock "
        f"starts at {start_of(result):%Y-%m-%d %H:%M} UTC. Save the settings below as "
        f"{run_folder.SCENARIO}, and bring any trace or plugin file that the run used. "
        + (
            "The same version then gives the same result."
            if virtual
            else "Over a real broker, timings differ a little from run to run."
        ),
        listings=[f"fleetdrill run {run_folder.SCENARIO}{route}", tomli_w.dumps(result.scenario)],
    )
