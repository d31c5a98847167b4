"""Subcommands. Each module has a Typer `app`, and imports its work only when a command runs."""

from pathlib import Path
from typing import Annotated

import typer


def _as_text(given: str) -> str:
    """A terminal in another encoding hands over bytes that no report can hold."""
    try:
        given.encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not UTF-8 text") from None
    return given


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a built-in scenario's name.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in faults.0.lasts=9h."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new folder for the results [default: in runs/]."),
]
FleetId = Annotated[
    str | None, typer.Option(metavar="ID", help="Which fleet or run, if the store holds several.")
]
Title = Annotated[
    str,
    typer.Option(metavar="TEXT", callback=_as_text, help="The report's title.", show_default=False),
]
Customer = Annotated[
    str,
    typer.Option(
        metavar="TEXT", callback=_as_text, help="Whom the report is for.", show_default=False
    ),
]
