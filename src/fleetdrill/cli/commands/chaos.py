import os
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json, Out
from fleetdrill.errors import BadInput

app = typer.Typer()


@app.command()
def chaos(
    seed: Annotated[
        int, typer.Option(metavar="FIRST", min=0, max=2**62, help="The first seed.")
    ] = 1,
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=10**7)] = 200,
    replay: Annotated[
        str | None, typer.Option(metavar="SCENARIO", help="Check this scenario instead.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1024, help="[default: one a core]")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Check safety and progress on random fleets and faults."""
    from rich.progress import Progress

    from fleetdrill.checks.run_folder import default_folder
    from fleetdrill.cli.terminal import console, print_json
    from fleetdrill.search.chaos import campaign

    folder, errors = out or default_folder("chaos"), console(stderr=True)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; name a new one with --out")
    if replay:
        found = campaign.replay(replay)
    else:
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            bar = progress.add_task("chaos", total=runs)
            workers = min(runs, workers or os.cpu_count() or 1)
            seeds = range(seed, seed + runs)
            found = campaign.run_campaign(seeds, folder, workers, lambda: progress.advance(bar))
    if as_json:
        print_json(found)
    else:
        for failure in found.failures:
            print(f"Broken: {failure.invariant} ({failure.detail}); see {failure.file}")
        print(f"{found.runs:,} runs, {len(found.failures):,} failures")
    raise typer.Exit(1 if found.failures else 0)
