"""Two runs side by side, at a terminal."""

from rich.text import Text

from fleetdrill.checks.verdict import Clause
from fleetdrill.cli.terminal import console, plain_table, verdict_text
from fleetdrill.reports.clauses import (
    show_limit,
    show_measured,
)
from fleetdrill.reports.comparison import Comparison
from fleetdrill.reports.comparison_report import ABSENT, SAME, metric_rows, setting_rows


def _measure(clause: Clause) -> str:
    return f"{show_measured(clause)} (limit {show_limit(clause)})"


def print_comparison(comparison: Comparison) -> None:
    labels = [side.label for side in comparison.runs]
    table = plain_table("", *labels)
    table.add_row("Verdict", *(verdict_text(side.verdict) for side in comparison.runs))
    table.add_section()
    for name, pair in comparison.clause_pairs():
        cells = (
            Text.assemble(verdict_text(clause.verdict), " ", _measure(clause)) if clause else ABSENT
            for clause in pair
        )
        table.add_row(name, *cells)
    for rows in (metric_rows(comparison), setting_rows(comparison)):
        table.add_section()
        for row in rows:
            table.add_row(*row)
    out = console()
    out.print(table)
    if not comparison.differences:
        out.print(f"\n{SAME}")
    out.print(f"\nReport: {comparison.report}", soft_wrap=True)
