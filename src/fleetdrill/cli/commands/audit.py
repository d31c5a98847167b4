from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json
from fleetdrill.cli.table_options import ContractFile, ResultFolder, reads_tables
from fleetdrill.tables.options import TableOptions

app = typer.Typer()


@app.command()
@reads_tables
def audit(
    run_dir: Annotated[Path, typer.Argument(help="The folder of the drill.")],
    file: Annotated[Path, typer.Argument(help="Your backend's export: device, time, value.")],
    table: TableOptions,
    contract: ContractFile = None,
    as_json: Json = False,
    out: ResultFolder = None,
) -> None:
    """Compare a backend's export with what the sensors gave."""
    from fleetdrill.checks.contract import Contract
    from fleetdrill.checks.run_folder import RunFolder, default_folder
    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.file_results import keep_result, print_how_read
    from fleetdrill.cli.print_audit import print_audit
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.exports.audit.fleet import NEEDS, audit_export
    from fleetdrill.exports.results import read_contract
    from fleetdrill.reports.export_reports import write_audit_report
    from fleetdrill.settings import validated
    from fleetdrill.tables.readings import read_export

    run = RunFolder(run_dir)
    own_terms = validated(Contract, run.result().scenario.get("sla", {}), str(run_dir))
    terms = read_contract(contract, own_terms)
    result = audit_export(run, read_export(file, NEEDS, table), terms)
    print_how_read(result.input)
    keep_result(result, out or default_folder("audit"), write_audit_report)
    (print_json if as_json else print_audit)(result)
    raise typer.Exit(EXIT_CODES[result.verdict])
