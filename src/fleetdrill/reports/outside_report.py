"""The report of a run against an outside backend. It shows nothing of a store."""

from pathlib import Path

import tomli_w
from msgspec.structs import asdict

from fleetdrill.cli.print_run import describe
from fleetdrill.drills.judging.judge import Outcome
from fleetdrill.reports.clauses import contract_section, verdict_banner
from fleetdrill.reports.figures import figures_of
from fleetdrill.reports.junit import Suite, write_junit
from fleetdrill.reports.over_time import RunRecord
from fleetdrill.reports.page import HtmlPage, Section, write_page
from fleetdrill.reports.run_report import describe_run


def write_report(outcome: Outcome, folder: Path) -> None:
    result = outcome.result
    sections = [
        contract_section(result.clauses),
        Section("What this drill rests on", bullets=result.notes),
        Section("Readings that were never sent", bullets=list(map(describe, result.findings))),
        Section("Figures", figures=figures_of(asdict(result.metrics))),
        Section("Settings", listings=[tomli_w.dumps(result.scenario)]),
    ]
    banner, about = (
        verdict_banner(result.verdict, result.clauses),
        describe_run(RunRecord(*outcome)),
    )
    write_page(
        HtmlPage("Drill of an outside backend", result.name, about, [banner], sections), folder
    )
    groups = [Suite(f"{result.name}.{g.name}", g.verdict, g.clauses) for g in result.groups]
    write_junit([Suite(result.name, result.verdict, result.clauses), *groups], folder)
