"""Clauses and verdicts in words that a customer can read."""

from collections.abc import Sequence

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.verdict import Clause, ClauseVerdict, Verdict
from fleetdrill.reports.page import Banner, Cell, Section, counted, tables
from fleetdrill.units import show_figure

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


def verdict_banner(verdict: Verdict, clauses: Sequence[Clause], lead: str = "") -> Banner:
    caution = " This is not a pass." if verdict == "inconclusive" else ""
    return Banner(verdict, lead + tally(clauses) + caution)


def clause_cell(name: str, *details: str) -> Cell:
    return Cell(
        RULES[name].promise if name in RULES else name, [": ".join(filter(None, (name, *details)))]
    )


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


def contract_section(clauses: Sequence[Clause], intro: str = "") -> Section:
    rows = [[*clause_row(clause), clause.worst_device or ""] for clause in clauses]
    return Section("The contract", intro, tables=tables((*CLAUSE_HEADERS, "Worst device"), rows))


def describe_clause(clause: Clause) -> str:
    worst = f", worst on {clause.worst_device}" if clause.worst_device else ""
    measured = "no figure" if clause.measured is None else f"measured {show_measured(clause)}"
    return "; ".join(
        filter(None, (f"{measured}, limit {show_limit(clause)}{worst}", clause.detail))
    )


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
