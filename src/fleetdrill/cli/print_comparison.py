"""Two results side by side, at a terminal."""

from itertools import zip_longest

from rich.text import Text

from fleetdrill.checks.verdict import Clause
from fleetdrill.cli.streams import escaped
from fleetdrill.cli.terminal import console, plain_table, print_lines, verdict_text
from fleetdrill.reports.clauses import (
    show_limit,
    show_measured,
)
from fleetdrill.reports.comparison import Comparison
from fleetdrill.reports.comparison_report import ABSENT, metric_rows, sameness, setting_rows


def _measure(clause: Clause) -> str:
    about = ", ".join(filter(None, (f"limit {show_limit(clause)}", clause.tested_by)))
    return escaped(f"{show_measured(clause)} ({about})")


def print_comparison(comparison: Comparison) -> None:
    labels = [side.label for side in comparison.runs]
    table = plain_table("", *labels)
    table.add_row("Verdict", *(verdict_text(side.verdict) for side in comparison.runs))
    for caveats in zip_longest(*(side.caveats for side in comparison.runs), fillvalue=""):
        table.add_row("Scope", *caveats)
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
    console().print(table)
    if not comparison.differences:
        print_lines("", sameness(comparison))
    print_lines("", f"Report: {comparison.report}")
