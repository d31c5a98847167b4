"""What commands print: one JSON object, or a verdict table for people."""

import sys
from collections.abc import Iterable
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from fleetdrill.checks.verdict import ClauseVerdict
from fleetdrill.cli.streams import escaped

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "not_checked": "dim"}


class _EscapingConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Before a table measures its cells."""
        return super().render_str(escaped(text, but="\n\t"), **options)

    def render(self, *arguments: Any, **options: Any) -> Iterable[Segment]:
        for part in super().render(*arguments, **options):
            yield part if part.control else Segment(escaped(part.text, but="\n\t"), part.style)


class _OneLineCells(Table):
    def add_row(self, *cells: Any, **options: Any) -> None:
        """A name with a line break in it must not pass for another row."""
        super().add_row(*(escaped(c) if isinstance(c, str) else c for c in cells), **options)


def console(stderr: bool = False) -> Console:
    """A console that never reads users' text as markup, nor wraps a table sent to a file."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
    file = getattr(stream, "unescaped", stream)
    return _EscapingConsole(file=file, width=width, markup=False, emoji=False, highlight=False)


def print_lines(*lines: str, stderr: bool = False) -> None:
    """Each stays one line, whatever the names in it hold."""
    console(stderr).print("\n".join(map(escaped, lines)), soft_wrap=True)


def print_json(report: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(report)).decode())


def verdict_text(verdict: ClauseVerdict) -> Text:
    return Text(verdict.replace("_", " ").upper(), style=f"bold {_STYLES[verdict]}")


def plain_table(*headers: str) -> Table:
    """On a narrow terminal a long name is folded, since cut short it could be another's."""
    columns = (Column(escaped(header), overflow="fold") for header in headers)
    return _OneLineCells(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
