"""The `fleetdrill` command. Each module of `commands` adds its own subcommands."""

import gc
import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import typer
import typer.core
import typer.main

from fleetdrill.cli import commands
from fleetdrill.errors import CouldNotRun, FleetdrillError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Outage drills for store-and-forward fleets. "
        "Exit codes: 0 pass, 1 a clause failed, 2 bad input, 3 inconclusive or could not run.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def command_named(name: str) -> Any:
    group = typer.main.get_command(build_app())
    assert isinstance(group, typer.core.TyperGroup)
    return group.commands[name]


def main() -> None:
    # NumPy's linear algebra is never used, and its idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        build_app()(prog_name="fleetdrill")
    except (FleetdrillError, OSError) as error:
        print(f"fleetdrill: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", CouldNotRun.exit_code))
    except Exception as error:
        # Python's own exit code, 1, would read as "a clause failed".
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(CouldNotRun.exit_code)
    finally:
        gc.freeze()  # or leaving would spend a while taking a fleet apart
