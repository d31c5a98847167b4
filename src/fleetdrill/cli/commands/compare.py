from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json, Out

app = typer.Typer()


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="DIR", help="Of a run, an audit or an sla.")],
    second: Annotated[Path, typer.Argument(metavar="OTHER_DIR")],
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show two results side by side, with the settings that differ."""
    from fleetdrill.checks import run_folder
    from fleetdrill.checks.run_folder import REPORT, default_folder
    from fleetdrill.cli.print_comparison import print_comparison
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.reports.comparison import compare_runs
    from fleetdrill.reports.comparison_report import (
        write_comparison_report,
    )

    outcomes = [run_folder.RunFolder(each).outcome() for each in (first, second)]
    comparison = compare_runs((first, outcomes[0].result), (second, outcomes[1].result))
    folder = out or default_folder("compare")
    comparison.report = str(folder / REPORT)
    with run_folder.claimed(folder) as staging:
        write_comparison_report(comparison, outcomes, staging)
        run_folder.write_json(staging / run_folder.RESULT, comparison)
    (print_json if as_json else print_comparison)(comparison)
