import math
from typing import Annotated

import typer

from fleetdrill.cli.commands import FleetId, Json
from fleetdrill.cli.table_options import ResultFolder, duration_s, reads_tables
from fleetdrill.errors import BadInput
from fleetdrill.tables.options import TableOptions

app = typer.Typer()


@app.command()
@reads_tables
def records(
    source: Annotated[
        str, typer.Argument(metavar="FILE|RUN_DIR|STORE_URL", help="A FILE of - is standard input.")
    ],
    table: TableOptions,
    low: Annotated[
        float | None, typer.Option(metavar="C", help="Lowest temperature in range [default: 2].")
    ] = None,
    high: Annotated[
        float | None, typer.Option(metavar="C", help="Highest temperature in range [default: 8].")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this group of a run.")
    ] = None,
    gap_after: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="A longer step is a gap; otherwise inferred."),
    ] = None,
    fleet: FleetId = None,
    as_json: Json = False,
    out: ResultFolder = None,
) -> None:
    """The cold-chain record of each series, day by day."""
    from fleetdrill.checks.run_folder import default_folder
    from fleetdrill.cli.file_results import keep_result, print_how_read
    from fleetdrill.cli.print_records import print_records
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.exports.records.record import records_of
    from fleetdrill.exports.records.result import RecordsResult
    from fleetdrill.exports.records.sources import scope_of, series_in
    from fleetdrill.reports.records_report import write_records_report

    if not all(math.isfinite(limit) for limit in (low, high) if limit is not None):
        raise BadInput("--low and --high must be numbers")
    gap_after_s = duration_s("--gap-after", gap_after)
    scope = scope_of(source, group, low, high)
    read, series = series_in(source, table, fleet, scope)
    result = RecordsResult(*scope.celsius, records_of(read, series, gap_after_s), read)
    print_how_read(result.input)
    keep_result(result, out or default_folder("records"), write_records_report)
    (print_json if as_json else print_records)(result)
