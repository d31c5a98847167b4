"""What commands print: one JSON object, or a verdict table for people."""

import sys
from collections.abc import Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleetdrill.checks.verdict import Clause, ClauseVerdict, overall
from fleetdrill.units import show_figure

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "not_checked": "dim"}


def console(stderr: bool = False) -> Console:
    """A console that never reads users' text as markup, nor wraps a table sent to a file."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def print_json(report: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(report)).decode())


def verdict_text(verdict: ClauseVerdict) -> Text:
    return Text(verdict.replace("_", " ").upper(), style=f"bold {_STYLES[verdict]}")


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def print_verdict(title: str, clauses: Sequence[Clause]) -> None:
    table = plain_table("Clause", "Verdict", "Limit", "Measured", "Worst device")
    for clause in clauses:
        table.add_row(
            clause.name,
            verdict_text(clause.verdict),
            show_figure(clause.limit, clause.unit),
            show_figure(clause.measured, clause.unit),
            clause.worst_device or "",
        )
    out = console()
    out.print(Text.assemble(verdict_text(overall(clauses)), "  ", title), "", table, "", sep="\n")
    for clause in clauses:
        if clause.detail:
            out.print(f"{clause.name}: {clause.detail}", soft_wrap=True)
