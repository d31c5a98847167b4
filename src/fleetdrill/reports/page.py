"""What a report is made of, and the one template that turns it into HTML."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from fleetdrill import __version__
from fleetdrill.checks.run_folder import REPORT
from fleetdrill.checks.verdict import ClauseVerdict
from fleetdrill.reports.charts import Chart
from fleetdrill.reports.new_file import write_new

MOST_ROWS = 200


class Cell(NamedTuple):
    text: str = ""
    notes: Sequence[str] = ()
    verdict: ClauseVerdict | None = None


class HtmlTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # On a phone a row of words becomes a card, while a grid of figures scrolls sideways.
    is_grid: bool
    left_out: int


class Figure(NamedTuple):
    label: str
    value: str


class Section(NamedTuple):
    """Its parts are shown in this order. A section with nothing but a title is left out."""

    title: str
    intro: str = ""
    figures: Sequence[Figure] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[HtmlTable] = ()
    bullets: Sequence[str] = ()
    listings: Sequence[str] = ()


class Banner(NamedTuple):
    verdict: ClauseVerdict | None
    text: str
    scope: str = ""


class HtmlPage(NamedTuple):
    kind: str
    title: str
    subtitle: str
    banners: Sequence[Banner]
    sections: Sequence[Section]
    byline: str = ""


def tables(
    headers: Sequence[str],
    rows: Sequence[Sequence[Cell | str]],
    is_grid: bool = False,
    most_rows: int | None = MOST_ROWS,
) -> list[HtmlTable]:
    """One table, or none if there are no rows."""
    shown = [[Cell(c) if isinstance(c, str) else c for c in row] for row in rows[:most_rows]]
    return [HtmlTable(headers, shown, is_grid, len(rows) - len(shown))] if rows else []


@cache
def _template() -> Template:
    here = Path(__file__).parent
    templates = Environment(
        loader=FileSystemLoader(here),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    css = Markup((here / "page.css").read_text("utf-8"))
    return templates.get_template("page.html", globals={"css": css, "version": __version__})


def write_page(page: HtmlPage, folder: Path, name: str = REPORT) -> Path:
    sections = [section for section in page.sections if any(section[1:])]
    return write_new(folder / name, _template().render(page._asdict(), sections=sections))
