from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json, Out

app = typer.Typer()


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="RUN_DIR")],
    second: Annotated[Path, typer.Argument(metavar="RUN_DIR")],
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show two runs side by side, with the settings that differ."""
    from fleetdrill.checks import run_folder
    from fleetdrill.checks.run_folder import REPORT, default_folder
    from fleetdrill.cli.print_comparison import print_comparison
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.reports.comparison import compare_runs
    from fleetdrill.reports.comparison_report import (
        write_comparison_report,
    )

    runs = map(run_folder.RunFolder, (first, second))
    evidence = [(run.result(), run.details()) for run in runs]
    comparison = compare_runs((first, evidence[0][0]), (second, evidence[1][0]))
    folder = out or default_folder("compare")
    comparison.report = str(folder / REPORT)
    with run_folder.claimed(folder) as staging:
        write_comparison_report(comparison, evidence, staging)
        run_folder.write_json(staging / run_folder.RESULT, comparison)
    (print_json if as_json else print_comparison)(comparison)
