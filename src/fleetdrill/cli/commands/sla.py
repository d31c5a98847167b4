from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Customer, Json, Title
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
    title: Title = "",
    customer: Customer = "",
    as_json: Json = False,
    out: ResultFolder = None,
) -> None:
    """Check the contract on a real fleet's export."""
    from fleetdrill.checks.contract import Contract
    from fleetdrill.cli.file_results import conclude
    from fleetdrill.exports.contract import read_contract
    from fleetdrill.exports.sla.fleet import NEEDS, judge_fleet
    from fleetdrill.exports.sla.outages import read_outages, typed_outage
    from fleetdrill.tables.readings import read_export
    from fleetdrill.tables.times import typed_time

    if outage and not outages:
        cut_off = typed_outage(*outage, table)
    elif outages and not outage:
        cut_off = read_outages(outages, table)
    else:
        raise BadInput("give either --outage START END or --outages FILE")
    terms = read_contract(contract) if contract else Contract()
    period_s = duration_s("--period", period)
    exported_s = None
    if exported_at:
        exported_s, has_zone = typed_time(exported_at, table)
        if has_zone != cut_off.has_zone:
            raise BadInput("give --exported-at and the outage's times a zone, or neither")
    outcome = judge_fleet(read_export(file, NEEDS, table), cut_off, terms, period_s, exported_s)
    conclude(outcome, out, title, customer, as_json, contract)
