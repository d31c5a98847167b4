from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json
from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra

app = typer.Typer()


@app.command()
def build(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="FILE.c...", help="C files, or objects and archives for wasm32."),
    ],
    includes: Annotated[
        list[Path] | None, typer.Option("-I", metavar="DIR", help="Look for headers there too.")
    ] = None,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FILE", help="The module.")] = Path(
        "logger.wasm"
    ),
    as_json: Json = False,
) -> None:
    """Compile your firmware against fleetdrill.h, for a scenario's `binary`."""
    require_extra("firmware", "build")
    import sys

    from fleetdrill.cli.terminal import print_json
    from fleetdrill.firmware_sim.compiled.compiler import compile_firmware
    from fleetdrill.firmware_sim.compiled.sandbox import load_program

    if out.suffix != ".wasm":  # or `-o *.c` would overwrite a source
        raise BadInput(f"-o {out}: the module's name should end in .wasm")
    binary, warnings = compile_firmware(sources, includes or (), defines or ())
    if warnings:
        print(warnings, file=sys.stderr)
    try:
        load_program(binary)
        out.write_bytes(binary)
    except BadInput as error:
        raise BadInput(f"the firmware cannot run on the board: {error}") from None
    except OSError as error:
        raise BadInput(f"cannot write {out}: {error.strerror}") from None
    if as_json:
        print_json({"file": str(out), "bytes": len(binary), "warnings": warnings})
    else:
        print(f"Wrote {out} ({len(binary):,} bytes).")
