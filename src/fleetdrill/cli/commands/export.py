import sys
from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import FleetId
from fleetdrill.errors import BadInput

app = typer.Typer()


@app.command()
def export(
    source: Annotated[str, typer.Argument(metavar="RUN_DIR|STORE_URL")],
    truth: Annotated[bool, typer.Option("--truth", help="What the sensors really gave.")] = False,
    fleet: FleetId = None,
) -> None:
    """Print every reading as CSV."""
    from fleetdrill.checks.run_folder import RunFolder, stored_fleet
    from fleetdrill.service import export

    if not truth:
        series, columns = export.stored_series(stored_fleet(source, fleet)), export.STORE_COLUMNS
    elif "://" in source:
        raise BadInput("--truth needs a run's folder; a store does not know the truth")
    else:
        series, columns = export.true_series(RunFolder(Path(source)).truth()), export.TRUTH_COLUMNS
    export.write_csv(series, columns, sys.stdout.buffer)
