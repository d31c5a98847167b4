"""Clauses and verdicts in words that a customer can read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.result import Result
from fleetdrill.checks.verdict import Clause, ClauseVerdict, Verdict
from fleetdrill.reports.page import Banner, Cell, Section, tables
from fleetdrill.units import counted, parse_duration, show_duration, show_figure

CLAUSE_HEADERS = ("Clause", "Verdict", "Limit", "Measured")
_OUTCOMES: dict[ClauseVerdict, str] = {
    "fail": "failed",
    "inconclusive": "could not be decided",
    "pass": "passed",
    "not_checked": "not checked",
}


def names_with(verdict: ClauseVerdict, clauses: Sequence[Clause]) -> list[str]:
    return [clause.name for clause in clauses if clause.verdict == verdict]


def tally(clauses: Sequence[Clause]) -> str:
    """Every clause is accounted for, and all but those that passed are named."""
    if len(clauses) > 1 and all(clause.verdict == "pass" for clause in clauses):
        return f"All {len(clauses)} clauses of the contract passed."
    parts = [
        f"{len(names)} {outcome}" + ("" if verdict == "pass" else f" ({', '.join(names)})")
        for verdict, outcome in _OUTCOMES.items()
        if (names := names_with(verdict, clauses))
    ]
    return f"Of {counted(len(clauses), 'clause')}: {'; '.join(parts)}."


def verdict_banner(
    verdict: Verdict, clauses: Sequence[Clause], caveats: Sequence[str] = (), lead: str = ""
) -> Banner:
    caution = " This is not a pass." if verdict == "inconclusive" else ""
    scope = f"Scope: {'; '.join(caveats)}." if caveats else ""
    return Banner(verdict, lead + tally(clauses) + caution, scope)


def clause_cell(name: str, *details: str) -> Cell:
    return Cell(RULES[name].promise, [": ".join(filter(None, (name, *details)))])


def terms_of(name: str, contract: Mapping[str, Any]) -> str:
    """What a clause that is not off demands, as a sentence with this contract's figures."""
    shown = {
        key: show_duration(parse_duration(value)) if isinstance(value, str) else f"{value:,.12g}"
        for key, value in contract.items()
        if value != "off"
    }
    sentence = RULES[name].terms.format_map(shown)
    if RULES[name].unit == "count":
        sentence = re.sub(r"[Aa]t most 0 ", "no ", sentence)
    return sentence[0].upper() + sentence[1:]


def show_limit(clause: Clause) -> str:
    if clause.limit is None:
        return "off"
    limit = show_figure(clause.limit, clause.unit)
    if RULES[clause.name].is_floor:
        return f"≥ {limit}"
    return f"≤ {limit}" if clause.limit else limit


def show_measured(clause: Clause) -> str:
    """With more digits if rounding would make a figure look like its limit."""
    measured = show_figure(clause.measured, clause.unit)
    if clause.measured is None or clause.limit is None or clause.measured == clause.limit:
        return measured
    if measured != show_figure(clause.limit, clause.unit):
        return measured
    return f"{clause.measured:,.12g}{' s' if clause.unit == 'seconds' else '/s'}"


def clause_row(clause: Clause) -> list[Cell | str]:
    name = clause_cell(clause.name, clause.detail)
    return [name, Cell(verdict=clause.verdict), show_limit(clause), show_measured(clause)]


def contract_section(result: Result) -> Section:
    rows = []
    for clause in result.clauses:
        _, *figures = clause_row(clause)
        is_on = clause.limit is not None
        terms = terms_of(clause.name, result.contract) if is_on else RULES[clause.name].promise
        name = Cell(terms, [": ".join(filter(None, (clause.name, clause.detail)))])
        rows.append([name, *figures, clause.tested_by, clause.worst_device or ""])
    headers = (*CLAUSE_HEADERS, "Tested by", "Worst device")
    return Section("The contract", tables=tables(headers, rows))


def describe_clause(clause: Clause) -> str:
    measured = "no figure" if clause.measured is None else f"measured {show_measured(clause)}"
    figures = (
        f"{measured} in the {clause.tested_by}" if clause.tested_by else measured,
        f"limit {show_limit(clause)}",
        clause.worst_device and f"worst on {clause.worst_device}",
    )
    return "; ".join(filter(None, (", ".join(filter(None, figures)), clause.detail)))


def unmet_cell(clauses: Sequence[Clause]) -> Cell:
    """Every clause that a group, a customer or a trial did not pass."""
    lines = [
        f"{clause.name} {_OUTCOMES[clause.verdict]}: {describe_clause(clause)}"
        for clause in clauses
        if clause.verdict in ("fail", "inconclusive")
    ]
    if unchecked := names_with("not_checked", clauses):
        lines.append(f"not checked: {', '.join(unchecked)}")
    return Cell(notes=lines)
