"""The report of a drill, an audit or a check of a real fleet, as a document for a customer."""

import shlex
from datetime import datetime
from pathlib import Path

import tomli_w

from fleetdrill.checks.result import Outcome, Result
from fleetdrill.checks.run_folder import CUSTOMERS, SCENARIO, RunFolder
from fleetdrill.reports import fleet, scope
from fleetdrill.reports.clauses import contract_section, verdict_banner
from fleetdrill.reports.customers import customer_outcomes, document_names
from fleetdrill.reports.figures import figures_of, shown_metrics
from fleetdrill.reports.findings import findings_section
from fleetdrill.reports.junit import Suite, write_junit
from fleetdrill.reports.over_time import RunRecord, over_time_section
from fleetdrill.reports.page import MOST_ROWS, HtmlPage, Section, write_page
from fleetdrill.reports.provenance import inputs_section
from fleetdrill.reports.spread import spread_section
from fleetdrill.reports.story import start_of, story_section

_OF_THE_DRILL = (
    "These figures, and all that follows, are of the drill itself and not of its trials."
)


def write_report(outcome: Outcome, folder: Path, store_url: str | None = None) -> None:
    """Write report.html, junit.xml and each customer's page. A run's evidence is in the folder."""
    result = outcome.result
    documents = document_names(result)
    write_page(_page(outcome, RunFolder(folder, store_url), MOST_ROWS), folder)
    for own in customer_outcomes(outcome):
        (folder / CUSTOMERS).mkdir(exist_ok=True)
        # A customer gets no JSON file to find the rest in.
        page = _page(own, RunFolder(folder), most_rows=None)
        write_page(page, folder, documents[own.result.customer])
    name = result.name
    suites = [Suite(name, result.verdict, result.clauses, result.caveats)]
    suites += [Suite(f"{name}.{g.name}", g.verdict, g.clauses) for g in result.groups]
    suites += [
        Suite(f"{name}.{c.customer}", c.verdict, c.clauses, c.caveats) for c in result.customers
    ]
    write_junit(suites, folder)


def _page(outcome: Outcome, folder: RunFolder, most_rows: int | None) -> HtmlPage:
    run, result = RunRecord(*outcome), outcome.result
    sections = [
        contract_section(result),
        fleet.customers_section(result, document_names(result)),
        fleet.groups_section(result),
        scope.tested_section(outcome),
        scope.trials_section(result),
        scope.untested_section(result),
        fleet.problems_section(result, most_rows),
        findings_section(result),
        Section(
            "Figures",
            _OF_THE_DRILL if result.trials else "",
            figures_of(shown_metrics(result.metrics)),
        ),
        spread_section([run]),
        over_time_section([run]),
        fleet.devices_section(outcome, most_rows),
        *([story_section(run, folder)] if folder.has_store(result) else []),
        Section("Notes", bullets=result.notes),
        inputs_section(result),
        *([_reproduction(result)] if result.kind == "run" else []),
    ]
    banner = verdict_banner(result.verdict, result.clauses, result.caveats)
    title = result.title or result.name
    subtitle = scope.describe_fleet(result)
    return HtmlPage(scope.kind_of(result), title, subtitle, [banner], sections, _byline(result))


def _byline(result: Result) -> str:
    parts = [f"Prepared for {result.customer}"] if result.customer else []
    if result.made_at:
        day = datetime.fromisoformat(result.made_at)
        parts.append(f"{day.day} {day:%B %Y}")
    return " · ".join(parts)


def _reproduction(result: Result) -> Section:
    virtual = result.transport == "virtual"
    command = ["fleetdrill", "run", SCENARIO]
    command += ["--broker", result.transport] if "://" in result.transport else []
    command += ["--virtual"] * virtual + ["--no-trials"] * (not result.trials)
    command += ["--program", "program.toml"] * bool(result.program)
    command += ["--export-command", "CMD"] * bool(result.input)
    command += ["--alarms-command", "CMD"] * bool(result.alarms_input)
    for file in result.files:
        command += ["--plugin", file.name] * (file.role == "plugin")
    return Section(
        "Reproduce this drill",
        f"This is run {result.run_id}, by fleetdrill {result.version} with seed {result.seed}. Its "
        f"clock starts at {start_of(result):%Y-%m-%d %H:%M} UTC. Save the settings below as "
        f"{SCENARIO}, and bring the other files listed above. "
        + (
            "The same version then gives the same result."
            if virtual
            else "Over a real broker, timings differ a little from run to run."
        ),
        listings=[shlex.join(command), tomli_w.dumps(result.scenario)],
    )
