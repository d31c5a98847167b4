"""A comparison as a page, with overlaid charts."""

from collections.abc import Sequence
from pathlib import Path

from fleetdrill.checks.result import Outcome
from fleetdrill.checks.verdict import Clause
from fleetdrill.reports.clauses import (
    clause_cell,
    show_limit,
    show_measured,
    verdict_banner,
)
from fleetdrill.reports.comparison import Comparison, Side, show_setting
from fleetdrill.reports.figures import METRICS, show_metric, shown_metrics
from fleetdrill.reports.over_time import RunRecord, over_time_section
from fleetdrill.reports.page import Cell, HtmlPage, Section, tables, write_page
from fleetdrill.reports.scope import describe_fleet, kind_of
from fleetdrill.reports.spread import spread_section

ABSENT = "not in its contract"


def sameness(comparison: Comparison) -> str:
    """What to say when no setting differs."""
    if all(side.transport for side in comparison.runs):
        return "The two have the same settings, seed, version and transport."
    return "No setting that both results record is different."


def _outcome_cell(clause: Clause | None) -> Cell:
    if clause is None:
        return Cell(ABSENT)
    note = "; ".join(filter(None, (f"limit {show_limit(clause)}", clause.tested_by, clause.detail)))
    return Cell(show_measured(clause), [note], clause.verdict)


def _metric(name: str, side: Side) -> str:
    return show_metric(name, shown_metrics(side.metrics)[name])


def metric_rows(comparison: Comparison) -> list[list[str]]:
    return [
        [label, *(_metric(name, run) for run in comparison.runs)]
        for name, (label, _) in METRICS.items()
        if any(getattr(run.metrics, name) is not None for run in comparison.runs)
    ]


def setting_rows(comparison: Comparison) -> list[list[str]]:
    return [[d.key, show_setting(d.a), show_setting(d.b)] for d in comparison.differences]


def _group_rows(comparison: Comparison) -> list[list[Cell]]:
    named = [{g.name: Cell(verdict=g.verdict) for g in run.groups} for run in comparison.runs]
    absent = Cell("no such group")
    return [
        [Cell(name), *(each.get(name, absent) for each in named)] for name in named[0] | named[1]
    ]


def _origin(run: RunRecord) -> str:
    result = run.result
    facts = (
        kind_of(result),
        describe_fleet(result),
        result.run_id and f"run {result.run_id}",
        result.made_at and f"made {result.made_at[:10]}",
        result.version and f"fleetdrill {result.version}",
    )
    return f"{run.label}. {' · '.join(filter(None, facts))}. {' '.join(result.notes)}"


def write_comparison_report(
    comparison: Comparison, outcomes: Sequence[Outcome], folder: Path
) -> Path:
    sides = comparison.runs
    labels = [side.label for side in sides]
    first, second = (RunRecord(*each, label) for each, label in zip(outcomes, labels, strict=True))
    runs = [first.as_the_first_of_two(), second]
    clauses = [
        [clause_cell(name), *map(_outcome_cell, pair)] for name, pair in comparison.clause_pairs()
    ]
    settings = tables(("Setting", *labels), setting_rows(comparison), most_rows=None)
    sections = [
        Section("The contract", tables=tables(("Clause", *labels), clauses)),
        Section(
            "Groups", tables=tables(("Group", *labels), _group_rows(comparison), most_rows=None)
        ),
        Section("Settings that differ", "" if settings else sameness(comparison), tables=settings),
        Section("Figures", tables=tables(("", *labels), metric_rows(comparison), is_grid=True)),
        spread_section(runs),
        over_time_section(runs),
        Section(
            "The two results", "Each has more in its own report.", bullets=[*map(_origin, runs)]
        ),
    ]
    banners = [verdict_banner(s.verdict, s.clauses, s.caveats, f"{s.label}. ") for s in sides]
    title = " against ".join(label.partition(": ")[2] for label in labels)
    subtitle = " · ".join(f"{run.label[:2]} {kind_of(run.result)}" for run in runs)
    return write_page(HtmlPage("Comparison", title, subtitle, banners, sections), folder)
