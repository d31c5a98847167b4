"""The `fleetdrill` command. Each module of `commands` adds its own subcommands."""

import errno
import gc
import importlib
import os
import pkgutil
import signal
import sys
from types import FrameType
from typing import Annotated, Any

import typer
import typer.core
import typer.main

from fleetdrill import __version__
from fleetdrill.cli import commands
from fleetdrill.cli.streams import escaped, guard_streams
from fleetdrill.errors import CouldNotRun, FleetdrillError

JOBS = {
    "Drill a fleet": ("run", "scenarios", "init", "compare"),
    "Put your own firmware or gateway under test": ("build", "relay"),
    "Check exported readings": ("audit", "sla", "records", "export"),
    "Find settings and limits": ("tune", "limits", "sweep", "chaos"),
    "Run a live service": ("broker", "backend", "fleet", "schedule", "watch"),
    "Look after a live service": ("status", "tempo", "reconcile", "repair", "prune"),
}
_INTERRUPTED = 128 + signal.SIGINT


class _GroupedByJob(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = dict(self.commands)
        width = max(map(len, left))
        for job, names in {**JOBS, "Other": tuple(left)}.items():
            rows = [
                (name.ljust(width), left.pop(name).get_short_help_str(limit=200))
                for name in names
                if name in left
            ]
            if rows:
                with formatter.section(job):
                    formatter.write_dl(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fleetdrill {__version__}")
        raise typer.Exit


def _own_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Outage drills for store-and-forward fleets. To try one: fleetdrill run quarterly"""


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedByJob,
        callback=_own_options,
        epilog="Exit codes: 0 pass, 1 a clause failed, 2 bad input, "
        "3 inconclusive or could not run.",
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


class _Termination:
    """Makes SIGTERM do what Ctrl-C would. A service replaces it with a handler of its own."""

    def __init__(self) -> None:
        self.has_come = False
        signal.signal(signal.SIGTERM, self._interrupt)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        # `timeout` sends two, and the second must not cut the cleaning up short.
        if self.has_come:
            return
        self.has_come = True
        # asyncio has a handler that cancels its tasks; a background job has none.
        on_ctrl_c = signal.getsignal(signal.SIGINT)
        (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)


def _is_interruption(error: BaseException | None) -> bool:
    """DuckDB, for one, answers Ctrl-C with an error of its own."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _message(error: BaseException) -> str | None:
    """None for an error that is our own fault."""
    if isinstance(error, FleetdrillError):
        return str(error)
    # Of a scratch file, DuckDB's perhaps. A result's folder is named where it is written.
    if (no_room := os.strerror(errno.ENOSPC)) in str(error):
        return f"{no_room}; free some, or set TMPDIR to a folder that has room"
    return str(error) if isinstance(error, OSError) else None


def _run_command() -> int | str | None:
    """The exit code."""
    try:
        build_app()(prog_name="fleetdrill")
    except SystemExit as ending:
        return ending.code
    except BaseException as error:
        if _is_interruption(error):
            return _INTERRUPTED
        if message := _message(error):
            print(escaped(f"fleetdrill: {message}"), file=sys.stderr)
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        # Python's own exit code, 1, would read as "a clause failed".
        return error.exit_code if isinstance(error, FleetdrillError) else CouldNotRun.exit_code
    return 0


def main() -> None:
    # NumPy's linear algebra is never used, and its idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # What the imports make lives until the end, so collecting that often finds nothing.
    gc.set_threshold(100_000)
    guard_streams()
    termination = _Termination()
    code = _run_command()
    gc.freeze()  # or leaving would spend a while taking a fleet apart
    sys.exit(128 + signal.SIGTERM if termination.has_come and code == _INTERRUPTED else code)
