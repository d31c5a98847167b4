from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.drills.commands import Json
from fleetdrill.drills.exports.command_line import ContractFile, ResultFolder, reads_tables
from fleetdrill.drills.exports.table.options import TableOptions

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
    from fleetdrill.drills.contract import Contract
    from fleetdrill.drills.exports.audit.fleet import NEEDS, audit_export
    from fleetdrill.drills.exports.audit.report import print_audit
    from fleetdrill.drills.exports.readings import read_export
    from fleetdrill.drills.exports.results import keep_result, print_how_read, read_contract
    from fleetdrill.drills.reports.export_reports import write_audit_report
    from fleetdrill.drills.run_folder import RunFolder, default_folder
    from fleetdrill.drills.settings import validated
    from fleetdrill.drills.terminal import print_json
    from fleetdrill.drills.verdict import EXIT_CODES

    run = RunFolder(run_dir)
    own_terms = validated(Contract, run.result().scenario.get("sla", {}), str(run_dir))
    terms = read_contract(contract, own_terms)
    result = audit_export(run, read_export(file, NEEDS, table), terms)
    print_how_read(result.input)
    keep_result(result, out or default_folder("audit"), write_audit_report)
    (print_json if as_json else print_audit)(result)
    raise typer.Exit(EXIT_CODES[result.verdict])
