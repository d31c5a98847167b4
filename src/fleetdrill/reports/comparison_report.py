"""A comparison as a page, with overlaid charts."""

from pathlib import Path

from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import Details, Result
from fleetdrill.checks.verdict import Clause
from fleetdrill.reports.charts import BLUE, ORANGE
from fleetdrill.reports.clauses import (
    clause_cell,
    show_limit,
    show_measured,
    verdict_banner,
)
from fleetdrill.reports.comparison import Comparison, Side, show_setting
from fleetdrill.reports.figures import METRICS, show_metric
from fleetdrill.reports.over_time import RunRecord, over_time_section
from fleetdrill.reports.page import Cell, HtmlPage, Section, tables, write_page
from fleetdrill.reports.run_report import describe_run
from fleetdrill.reports.spread import spread_section

ABSENT = "not in its contract"
SAME = "The two runs have the same settings, seed, version and transport."


def _outcome_cell(clause: Clause | None) -> Cell:
    if clause is None:
        return Cell(ABSENT)
    note = "; ".join(filter(None, (f"limit {show_limit(clause)}", clause.detail)))
    return Cell(show_measured(clause), [note], clause.verdict)


def _metric(name: str, side: Side) -> str:
    return show_metric(name, getattr(side.metrics, name))


def metric_rows(comparison: Comparison) -> list[list[str]]:
    return [
        [label, *(_metric(name, run) for run in comparison.runs)]
        for name, (label, _) in METRICS.items()
        if name in Metrics.__struct_fields__
    ]


def setting_rows(comparison: Comparison) -> list[list[str]]:
    return [[d.key, show_setting(d.a), show_setting(d.b)] for d in comparison.differences]


def _group_rows(comparison: Comparison) -> list[list[Cell]]:
    named = [{g.name: Cell(verdict=g.verdict) for g in run.groups} for run in comparison.runs]
    absent = Cell("no such group")
    return [
        [Cell(name), *(each.get(name, absent) for each in named)] for name in named[0] | named[1]
    ]


def write_comparison_report(
    comparison: Comparison, evidence: list[tuple[Result, Details]], folder: Path
) -> Path:
    sides = comparison.runs
    labels = [side.label for side in sides]
    runs = [
        RunRecord(*each, label, colour)
        for each, label, colour in zip(evidence, labels, (ORANGE, BLUE), strict=True)
    ]
    clauses = [
        [clause_cell(name), *map(_outcome_cell, pair)] for name, pair in comparison.clause_pairs()
    ]
    settings = tables(("Setting", *labels), setting_rows(comparison), most_rows=None)
    origins = [
        f"{run.label} is run {run.result.run_id}, by fleetdrill {run.result.version}: "
        f"{describe_run(run)}. {' '.join(run.result.notes)}"
        for run in runs
    ]
    if all(side.saw_its_store for side in sides):
        charts = [over_time_section(runs), spread_section(runs)]
    else:
        charts = [Section("Over time", "Not drawn: a drill cannot see into an outside backend.")]
    sections = [
        Section("The contract", tables=tables(("Clause", *labels), clauses)),
        Section(
            "Groups", tables=tables(("Group", *labels), _group_rows(comparison), most_rows=None)
        ),
        Section("Settings that differ", "" if settings else SAME, tables=settings),
        Section("Figures", tables=tables(("", *labels), metric_rows(comparison), is_grid=True)),
        *charts,
        Section("The runs", "Each run's own report has all its settings.", bullets=origins),
    ]
    banners = [verdict_banner(side.verdict, side.clauses, f"{side.label}. ") for side in sides]
    title = " against ".join(label.partition(": ")[2] for label in labels)
    return write_page(HtmlPage("Comparison", title, "Two outage drills", banners, sections), folder)
