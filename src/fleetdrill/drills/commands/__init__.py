"""Subcommands. Each module has a Typer `app`, and imports its work only when a command runs."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
