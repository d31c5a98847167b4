import codecs
import io
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetdrill.cli.commands import FleetId
from fleetdrill.errors import BadInput

app = typer.Typer()


class _Screen(io.BytesIO):
    """Shows bytes through standard output's text stream, which escapes control characters."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def write(self, data: Any) -> int:
        print(self._decoder.decode(data), end="")
        return len(data)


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
        store = stored_fleet(source, fleet)
        truths = () if "://" in source else RunFolder(Path(source)).truth()
        series, columns = export.stored_series(store, truths), export.STORE_COLUMNS
    elif "://" in source:
        raise BadInput("--truth needs a run's folder; a store does not know the truth")
    else:
        series, columns = export.true_series(RunFolder(Path(source)).truth()), export.TRUTH_COLUMNS
    # Not `sys.stdout.buffer`, which would take all the rest after its reader had gone.
    with (
        suppress(BrokenPipeError),
        _Screen() if sys.stdout.isatty() else open(sys.stdout.fileno(), "wb", closefd=False) as out,
    ):
        export.write_csv(series, columns, out)
