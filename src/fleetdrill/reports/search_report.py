"""The reports of `tune`, `limits` and `sweep`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from math import floor
from pathlib import Path

import tomli_w

from fleetdrill.checks.contract import Contract
from fleetdrill.reports.attempts import (
    ATTEMPT_HEADERS,
    assignments,
    attempt_cells,
    attempt_tables,
    charts_by_setting,
    trade_off_chart,
)
from fleetdrill.reports.clauses import CLAUSE_HEADERS, clause_row, describe_clause
from fleetdrill.reports.comparison import show_setting
from fleetdrill.reports.page import Banner, Cell, Figure, HtmlPage, Section, tables, write_page
from fleetdrill.search.result import (
    Limit,
    LimitsResult,
    Margin,
    Search,
    SearchResult,
    SweepResult,
    TuneResult,
)
from fleetdrill.units import Unit, counted, show_duration, show_figure

_GOALS = {"fastest": "the fastest drain", "gentlest": "the lowest peak"}
_LIMITS: dict[str, tuple[str, str, Unit]] = {
    "outage": ("The longest outage", "the outage's length", "seconds"),
    "devices": ("The largest fleet", "the number of devices", "count"),
    "capacity": ("The least backend capacity", "the backend's capacity", "per_second"),
}
_USUAL_LIMITS = [key for key, limit in Contract() if limit is not None]
_Body = tuple[str, str, list[Section]]  # the kind of search, its answer, and the evidence


def write_search_report(result: SearchResult, folder: Path) -> None:
    """Write report.html."""
    if isinstance(result, TuneResult):
        kind, answer, sections = _tune(result)
    elif isinstance(result, LimitsResult):
        kind, answer, sections = _limits(result)
    else:
        kind, answer, sections = _sweep(result)
    if off := [key for key in _USUAL_LIMITS if result.scenario["sla"][key] == "off"]:
        answer += f" Off in this contract, and so not checked: {', '.join(off)}."
    sections += [
        Section("What this search rests on", bullets=result.notes),
        _effort(result),
        Section(
            "The scenario",
            "As it was given, before any attempt changed it.",
            listings=[tomli_w.dumps(result.scenario)],
        ),
    ]
    subtitle = f"Searched by fleetdrill {result.version} · seed {result.seed}"
    write_page(
        HtmlPage(kind, result.name, subtitle, [Banner(result.verdict, answer)], sections), folder
    )


def _peak_limit(result: Search) -> float | None:
    limit = result.scenario["sla"]["peak_messages_per_s"]
    return None if limit == "off" else float(limit)


def _margin_rows(margins: Sequence[Margin]) -> list[list[Cell | str]]:
    return [
        [
            *clause_row(each.clause),
            "–" if each.spare is None else f"{floor(each.spare * 1000) / 10:g}%",
        ]
        for each in margins
    ]


def _tune(result: TuneResult) -> _Body:
    headers = (*CLAUSE_HEADERS, "To spare")
    answer, sections = "No settings were found that keep the contract.", []
    if result.best is not None:
        answer = f"Of the settings that kept the contract, these gave {_GOALS[result.goal]}."
        options = (shlex.join(("--set", each)) for each in assignments(result.best))
        sections = [
            Section("The settings", listings=[" ".join(options) or "The scenario's own."]),
            Section(
                "Margins",
                "Each clause at its worst, over the seeds and the long outage.",
                tables=tables(headers, _margin_rows(result.margins)),
            ),
        ]
    elif miss := result.nearest_miss:
        clause = miss.binding.clause
        answer += f" The clause that binds is {clause.name}: {describe_clause(clause)}."
        shown = [*attempt_tables([miss.trial]), *tables(headers, _margin_rows([miss.binding]))]
        sections = [Section("The nearest miss", tables=shown)]
    marks = _peak_limit(result), result.trade_off, result.winner, result.physical_limit_s
    charts = [trade_off_chart("Every attempt", result.trials, *marks)]
    if len(result.trade_off) > 1:
        charts.append(trade_off_chart("The best trade-offs", result.trade_off, *marks))
    intro = "The best trade-offs keep every clause but the peak's own, and none beats another."
    if result.physical_limit_s:
        intro += (
            f" The physical limit, about {show_duration(result.physical_limit_s)}, is the backlog "
            "divided by the rate that live messages leave free."
        )
    trade_off = attempt_tables(result.trade_off)
    sections += [
        Section("Peak against drain time", intro, charts=charts, tables=trade_off),
        _confirmations(result),
        Section("All attempts", tables=attempt_tables(result.trials)),
    ]
    return "Tuning", answer, sections


def _confirmations(result: TuneResult) -> Section:
    shown = []
    for each in result.confirmations:
        checks = [(f"Fresh seed {attempt.seed}", attempt) for attempt in each.fresh_seeds]
        if each.whole_fleet:
            checks.insert(0, ("The whole fleet, on its own seed", each.whole_fleet))
        if each.long_outage:
            checks.append(("The whole fleet in a long outage", each.long_outage))
        outcome = f"Rejected: {each.rejected_because}" if each.rejected_because else "Accepted"
        rows = [[name, *attempt_cells(attempt)] for name, attempt in checks]
        rows.insert(0, [Cell(outcome, assignments(each.settings)), *[""] * len(ATTEMPT_HEADERS)])
        shown += tables(("Candidate and its checks", *ATTEMPT_HEADERS), rows)
    return Section("Confirmation", tables=shown)


def _limits(result: LimitsResult) -> _Body:
    rows = [_limit_row(limit) for limit in result.limits]
    headers = ("Limit", "Holds at", "Does not hold at", "What gives way", "Searched")
    sections = [Section("Limits", tables=tables(headers, rows)), *map(_probes, result.limits)]
    answer = "This is the verdict on the scenario as it stands. Each limit changes one setting."
    return "Limits of a design", answer, sections


def _limit_row(limit: Limit) -> list[str]:
    title, _, unit = _LIMITS[limit.name]
    return [
        title,
        "no value tried" if limit.holds_at is None else show_figure(limit.holds_at, unit),
        "no value tried" if limit.fails_at is None else show_figure(limit.fails_at, unit),
        ", ".join(limit.binding),
        " to ".join(show_figure(value, unit) for value in limit.searched),
    ]


def _probes(limit: Limit) -> Section:
    title, setting, unit = _LIMITS[limit.name]
    probes = sorted(limit.probes, key=lambda probe: probe.value)
    labels = [show_figure(probe.value, unit) for probe in probes]
    placed = list(enumerate(probe.trial for probe in probes))
    rows = [[labels[place], *attempt_cells(attempt)] for place, attempt in placed]
    charts = charts_by_setting(f"{setting}, in order of size", labels, placed) if probes else []
    return Section(title, charts=charts, tables=tables(("Tried", *ATTEMPT_HEADERS), rows))


def _sweep(result: SweepResult) -> _Body:
    verdicts = Counter(attempt.verdict for attempt in result.trials)
    answer = (
        f"{counted(len(result.trials), 'drill')} on {counted(len(result.seeds), 'seed')}: "
        f"{', '.join(f'{count:,} {verdict}' for verdict, count in sorted(verdicts.items()))}."
    )
    charts = []
    for key, values in result.varied.items():
        placed = [(values.index(attempt.settings[key]), attempt) for attempt in result.trials]
        charts += charts_by_setting(key, [show_setting(value) for value in values], placed)
    charts.append(trade_off_chart("Peak against drain time", result.trials, _peak_limit(result)))
    # If the list is cut short, it is passes that are left out.
    attempts = sorted(result.trials, key=lambda attempt: attempt.verdict == "pass")
    sections = [
        Section("What each setting does", charts=charts),
        Section(
            "All attempts", "Those that did not pass come first.", tables=attempt_tables(attempts)
        ),
    ]
    return "Sweep", answer, sections


def _effort(result: Search) -> Section:
    effort = result.effort
    figures = {
        "Wall time": show_duration(effort.wall_s),
        "CPU time, all processes": show_duration(effort.cpu_s),
        "Workers": f"{effort.workers:,}",
        "Drills computed": f"{effort.computed:,}",
        "Drills reused": f"{effort.reused:,}",
        "CPU time that reuse saved": show_duration(effort.reused_cpu_s),
        "Redone: damaged in the cache": f"{effort.damaged_in_cache:,}",
        "Redone: lost with a worker": f"{effort.lost_with_a_worker:,}",
    }
    return Section("Effort", figures=[Figure(*entry) for entry in figures.items()])
