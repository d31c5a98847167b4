import gc
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetdrill.cli.commands import Customer, Json, Out, ScenarioName, Settings, Title
from fleetdrill.cli.table_options import duration_s, reads_tables
from fleetdrill.errors import BadInput
from fleetdrill.tables.options import TableOptions

if TYPE_CHECKING:
    from fleetdrill.checks.result import Outcome
    from fleetdrill.drills.drill import Options
    from fleetdrill.drills.scenario.source import Source

app = typer.Typer()


_SETTLE_S = 300.0
# However short --settle is, a command gets this long before it counts as hung.
_LEAST_COMMAND_S = 20.0


@app.command()
@reads_tables
def run(
    scenario: ScenarioName,
    table: TableOptions,
    virtual: Annotated[
        bool, typer.Option("--virtual", help="No broker; fast and repeatable.")
    ] = False,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Your broker [default: the embedded one].")
    ] = None,
    real_time: Annotated[
        bool,
        typer.Option(
            "--real-time",
            help="Jump the clock only while the whole fleet is dark, and with --program never.",
        ),
    ] = False,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Your store [default: in the run's folder].")
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="URL", help="Pass history through this Redis.")
    ] = None,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Run your payload encoder or drain policy."),
    ] = None,
    program: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Drill a real gateway program, a copy for each device."),
    ] = None,
    export_command: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Prints your backend's readings as a table. No shell."),
    ] = None,
    alarms_command: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Prints the alarms that your backend raised."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="How far an exported value may be from the true one."),
    ] = None,
    settle: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How long to wait for more readings [default: 5m; with --program 30s].",
        ),
    ] = None,
    no_trials: Annotated[
        bool,
        typer.Option(
            "--no-trials", help="Play the scenario alone. This does not vouch for the contract."
        ),
    ] = False,
    settings: Settings = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Replace the scenario's seed.")
    ] = None,
    title: Title = "",
    customer: Customer = "",
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a drill and give the contract's verdict."""
    gc.set_threshold(2_000_000)  # nearly all that this process makes lives until it ends
    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.checks.run_folder import default_folder
    from fleetdrill.cli.file_results import hashed, print_tables_read, show_and_exit
    from fleetdrill.cli.progress import DrillProgress
    from fleetdrill.cli.saved_drill import drill_and_save
    from fleetdrill.drills.drill import Options, run_drill
    from fleetdrill.drills.scenario.source import Source, parse_settings
    from fleetdrill.drills.world.network import Route

    for option, given in {
        "--broker": broker,
        "--real-time": real_time,
        "--program": program,
    }.items():
        if virtual and given:
            raise BadInput(f"--virtual cannot go with {option}")
    if settle is not None and not program and export_command is None:
        raise BadInput("--settle needs --export-command or --program")
    settle_s = duration_s("--settle", settle)
    changes = parse_settings(settings or []) | ({} if seed is None else {"seed": seed})
    source = Source.find(scenario).with_settings(changes)
    route = Route(virtual, None if broker is None else BrokerAddress.parse(broker), real_time)
    drill: Callable[[Source, Options], Outcome] = run_drill
    if export_command is not None:
        if program or not broker or "outside" not in source.table:
            raise BadInput(
                "--export-command drills your backend: it needs --broker and a scenario with "
                "[outside], such as --set outside.preset=json, and cannot go with --program"
            )
        drill = _with_exports(
            export_command, alarms_command, settle_s or _SETTLE_S, table, tolerance
        )
    elif alarms_command is not None or tolerance is not None or table != TableOptions():
        raise BadInput(
            "--alarms-command, and the options for reading tables, need --export-command"
        )
    files = [
        *hashed("scenario", Path(scenario)),
        *hashed("plugin", *plugin or ()),
        *hashed("program", program),
    ]
    folder = out or default_folder(source.name)
    progress = DrillProgress(
        takes_real_time=real_time or bool(program) or ("outside" in source.table and not virtual)
    )
    # What a plugin prints must not mix with the result.
    with redirect_stdout(sys.stderr), progress:
        plugins = None
        if plugin:
            from fleetdrill.drills.plugins import load_plugins

            plugins = load_plugins(plugin)
        options = Options(
            route,
            store,
            queue,
            on_fleet=progress.on_world,
            on_audit=progress.on_audit,
            plugins=plugins,
            trials=not no_trials,
            program=program,
            settle_s=settle_s,
            on_progress=progress.on_progress,
        )
        result = drill_and_save(source, options, folder, title, customer, files, drill)
    print_tables_read(result)
    show_and_exit(result, as_json)


def _with_exports(
    export: str, alarms: str | None, settle_s: float, table: TableOptions, tolerance: float | None
) -> "Callable[[Source, Options], Outcome]":
    from fleetdrill.cli.terminal import print_lines
    from fleetdrill.end_to_end.table_command import TableCommand
    from fleetdrill.end_to_end.verdict import StoreAccess, drill_and_audit

    if tolerance is not None and not (isfinite(tolerance) and tolerance >= 0):
        raise BadInput(f"--tolerance must be a number, 0 or more, not {tolerance:g}")
    timeout_s = max(settle_s, _LEAST_COMMAND_S)
    access = StoreAccess(
        TableCommand("--export-command", export, timeout_s),
        None if alarms is None else TableCommand("--alarms-command", alarms, timeout_s),
        settle_s,
        table,
        tolerance,
        partial(print_lines, stderr=True),
    )
    return partial(drill_and_audit, access)
