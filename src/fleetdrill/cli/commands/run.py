import gc
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Customer, Json, Out, ScenarioName, Settings, Title
from fleetdrill.cli.table_options import duration_s
from fleetdrill.errors import BadInput

app = typer.Typer()


@app.command()
def run(
    scenario: ScenarioName,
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
    settle: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="With --program: how long to wait for more old readings [default: 30s].",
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
    from fleetdrill.cli.file_results import hashed, show_and_exit
    from fleetdrill.cli.progress import DrillProgress
    from fleetdrill.cli.saved_drill import drill_and_save
    from fleetdrill.drills.drill import Options
    from fleetdrill.drills.scenario.source import Source, parse_settings
    from fleetdrill.drills.world.network import Route

    for option, given in {
        "--broker": broker,
        "--real-time": real_time,
        "--program": program,
    }.items():
        if virtual and given:
            raise BadInput(f"--virtual cannot go with {option}")
    if settle is not None and not program:
        raise BadInput("--settle needs --program")
    settle_s = duration_s("--settle", settle)
    changes = parse_settings(settings or []) | ({} if seed is None else {"seed": seed})
    source = Source.find(scenario).with_settings(changes)
    route = Route(virtual, None if broker is None else BrokerAddress.parse(broker), real_time)
    files = [
        *hashed("scenario", Path(scenario)),
        *hashed("plugin", *plugin or ()),
        *hashed("program", program),
    ]
    folder = out or default_folder(source.name)
    progress = DrillProgress(
        takes_real_time=real_time or bool(program) or "outside" in source.table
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
            on_world=progress.on_world,
            on_audit=progress.on_audit,
            plugins=plugins,
            trials=not no_trials,
            program=program,
            settle_s=settle_s,
            on_progress=progress.on_progress,
        )
        result = drill_and_save(source, options, folder, title, customer, files)
    show_and_exit(result, as_json)
