from math import isfinite
from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Customer, Json, Title
from fleetdrill.cli.table_options import ContractFile, ResultFolder, reads_tables
from fleetdrill.errors import BadInput
from fleetdrill.tables.options import TableOptions

app = typer.Typer()


@app.command()
@reads_tables
def audit(
    run_dir: Annotated[Path, typer.Argument(help="The folder of the drill.")],
    file: Annotated[Path, typer.Argument(help="Your backend's export: device, time, value.")],
    table: TableOptions,
    alarms: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The alarms that your backend raised: device, raised_at."
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="How far a stored value may be from the true one."),
    ] = None,
    exported_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When the export was made, if rows may still come."),
    ] = None,
    contract: ContractFile = None,
    title: Title = "",
    customer: Customer = "",
    as_json: Json = False,
    out: ResultFolder = None,
) -> None:
    """Compare a backend's export with what the sensors gave."""
    from fleetdrill.checks.run_folder import RunFolder
    from fleetdrill.cli.file_results import conclude
    from fleetdrill.exports.audit.alarms import read_alarms
    from fleetdrill.exports.audit.fleet import Audit
    from fleetdrill.exports.contract import read_contract
    from fleetdrill.tables.readings import read_export
    from fleetdrill.tables.times import typed_time

    if tolerance is not None and not (isfinite(tolerance) and tolerance >= 0):
        raise BadInput(f"--tolerance must be a number, 0 or more, not {tolerance:g}")
    exported_s = typed_time(exported_at, table)[0] if exported_at else None
    run, terms = RunFolder(run_dir), read_contract(contract) if contract else None
    against = Audit(run.drill(), run.truth(), terms, tolerance)
    raised = read_alarms(alarms, table) if alarms else None
    outcome = against.judge(read_export(file, against.needs, table), raised, exported_s)
    conclude(outcome, out, title, customer, as_json, contract)
