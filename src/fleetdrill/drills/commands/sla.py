from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.drills.commands import Json
from fleetdrill.drills.exports.command_line import (
    ContractFile,
    ResultFolder,
    duration_s,
    reads_tables,
)
from fleetdrill.drills.exports.table.options import TableOptions
from fleetdrill.errors import BadInput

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
    from fleetdrill.drills.contract import Contract
    from fleetdrill.drills.exports.readings import read_export
    from fleetdrill.drills.exports.results import keep_result, print_how_read, read_contract
    from fleetdrill.drills.exports.sla.fleet import NEEDS, judge_fleet
    from fleetdrill.drills.exports.sla.outages import read_outages, typed_outage
    from fleetdrill.drills.exports.sla.report import print_sla
    from fleetdrill.drills.exports.table.times import typed_time
    from fleetdrill.drills.reports.export_reports import write_sla_report
    from fleetdrill.drills.run_folder import default_folder
    from fleetdrill.drills.terminal import print_json
    from fleetdrill.drills.verdict import EXIT_CODES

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
