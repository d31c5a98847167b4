from contextlib import closing
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json, Out, Settings
from fleetdrill.cli.commands.search import Plugin, Scheduler, Workers
from fleetdrill.errors import BadInput

app = typer.Typer()


@app.command()
def chaos(
    scenario: Annotated[
        str | None, typer.Argument(help="Keep this scenario's fleet, and draw only the faults.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="FIRST", min=0, max=2**62, help="The first seed.")
    ] = 1,
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=10**7)] = 200,
    replay: Annotated[
        str | None, typer.Option(metavar="SCENARIO", help="Check this scenario instead.")
    ] = None,
    settings: Settings = None,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Check safety and progress under random faults, on random fleets or on yours."""
    from rich.progress import Progress

    from fleetdrill.checks.run_folder import default_folder
    from fleetdrill.cli.terminal import console, print_json
    from fleetdrill.drills.scenario.source import Source, parse_settings
    from fleetdrill.search.chaos import campaign
    from fleetdrill.search.session import Means, open_workers

    if scenario and replay:
        raise BadInput("--replay checks one file as it is; leave out the other scenario")
    if settings and not scenario:
        raise BadInput("--set changes a scenario; name one")
    fleet = (
        Source.find(scenario).with_settings(parse_settings(settings or [])) if scenario else None
    )
    folder, errors = out or default_folder("chaos"), console(stderr=True)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; name a new one with --out")
    if replay:
        found = campaign.replay(replay, plugin or ())
    else:
        with (
            Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress,
            closing(open_workers(Means(workers, scheduler))) as pool,
        ):
            bar, seeds = progress.add_task("chaos", total=runs), range(seed, seed + runs)
            found = campaign.run_campaign(
                seeds, folder, pool, fleet, plugin or (), lambda: progress.advance(bar)
            )
    if as_json:
        print_json(found)
    else:
        for failure in found.failures:
            print(f"Broken: {failure.invariant} ({failure.detail}); see {failure.file}")
        print(f"{found.runs:,} runs, {len(found.failures):,} failures")
    raise typer.Exit(1 if found.failures else 0)
