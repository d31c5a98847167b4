from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json
from fleetdrill.cli.table_options import (
    ContractFile,
    ResultFolder,
    duration_s,
    reads_tables,
)
from fleetdrill.errors import BadInput
from fleetdrill.tables.options import TableOptions

app = typer.Typer()


@app.command()
@reads_tables
def sla(
    file: Annotated[Path, typer.Argument(help="Readings: device, measured_at, received_at.")],
    table: TableOptions,
    outage: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="START END", help="When the fleet had no network."),
    ] = None,
    outages: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A table of device, start, end and, if wanted, customer."
        ),
    ] = None,
    contract: ContractFile = None,
    period: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How often probes sample; otherwise inferred."),
    ] = None,
    exported_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When the export was made; otherwise its last arrival."),
    ] = None,
    as_json: Json = False,
    out: ResultFolder = None,
) -> None:
    """Check the contract on a real fleet's export."""
    from fleetdrill.checks.contract import Contract
    from fleetdrill.checks.run_folder import default_folder
    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.file_results import keep_result, print_how_read
    from fleetdrill.cli.print_sla import print_sla
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.exports.results import read_contract
    from fleetdrill.exports.sla.fleet import NEEDS, judge_fleet
    from fleetdrill.exports.sla.outages import read_outages, typed_outage
    from fleetdrill.reports.export_reports import write_sla_report
    from fleetdrill.tables.readings import read_export
    from fleetdrill.tables.times import typed_time

    if outage and not outages:
        cut_off = typed_outage(*outage, table)
    elif outages and not outage:
        cut_off = read_outages(outages, table)
    else:
        raise BadInput("give either --outage START END or --outages FILE")
    terms, period_s = read_contract(contract, Contract()), duration_s("--period", period)
    exported_s = None
    if exported_at:
        exported_s, has_zone = typed_time(exported_at, table)
        if has_zone != cut_off.has_zone:
            raise BadInput("give --exported-at and the outage's times a zone, or neither")
    result = judge_fleet(read_export(file, NEEDS, table), cut_off, terms, period_s, exported_s)
    for source in filter(None, (result.input, result.outages_input)):
        print_how_read(source)
    keep_result(result, out or default_folder("sla"), write_sla_report)
    (print_json if as_json else print_sla)(result)
    raise typer.Exit(EXIT_CODES[result.verdict])
