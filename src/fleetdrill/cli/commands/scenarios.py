from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import Json
from fleetdrill.errors import BadInput, CouldNotRun

app = typer.Typer()


@app.command()
def scenarios(as_json: Json = False) -> None:
    """List the built-in scenarios."""
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.drills.scenario.built_in import built_in_texts

    about = {name: text.splitlines()[0].lstrip("# ") for name, text in built_in_texts().items()}
    if as_json:
        print_json({"scenarios": [{"name": n, "description": d} for n, d in about.items()]})
    else:
        print("\n".join(f"{name:18}{description}" for name, description in about.items()))


@app.command()
def init(
    file: Annotated[
        Path | None, typer.Argument(help="The file to write [default: scenario.toml].")
    ] = None,
    like: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="Copy a built-in scenario.")
    ] = None,
    program: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Write a ready gateway program file, NAME.toml, instead."
        ),
    ] = None,
    firmware: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a logger in C, its header and a scenario instead."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a scenario file to edit."""
    from fleetdrill.cli.terminal import print_json

    if firmware:
        if file or like or program:
            raise BadInput("--firmware cannot go with a file's name, --from or --program")
        _write_firmware(firmware, as_json)
        return
    if program is None:
        file, text = file or Path("scenario.toml"), _scenario_text(like)
    elif like is None:
        from fleetdrill.drills.gateway.ready_files import ready_texts

        text = _chosen(program, ready_texts(), "ready program file")
        file = file or Path(f"{program}.toml")
    else:
        raise BadInput("--program cannot go with --from")
    _write_new(file, text)
    if as_json:
        print_json({"file": str(file)})
    else:
        arguments = file if program is None else f"SCENARIO --program {file}"
        print(f"Wrote {file}. Run it with: fleetdrill run {arguments}")


def _write_firmware(folder: Path, as_json: bool) -> None:
    from shlex import quote

    from fleetdrill.cli.terminal import print_json
    from fleetdrill.firmware_sim.compiled.starter_files import starter_texts

    texts = {folder / name: text for name, text in starter_texts().items()}
    if taken := next((file for file in texts if file.exists()), None):
        raise BadInput(f"{taken} is already there; name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make the folder {folder}: {error.strerror}") from None
    for file, text in texts.items():
        _write_new(file, text)
    if as_json:
        print_json({"files": list(map(str, texts))})
        return
    source, module, scenario = (
        quote(str(folder / name)) for name in ("logger.c", "logger.wasm", "scenario.toml")
    )
    print(f"Wrote {', '.join(map(str, texts))}. Build it and drill it with:")
    print(f"  fleetdrill build {source} -o {module}\n  fleetdrill run {scenario}")


def _scenario_text(like: str | None) -> str:
    from fleetdrill.drills.scenario.built_in import built_in_texts

    if like is None:
        return (resources.files("fleetdrill.drills.scenario") / "template.toml").read_text("utf-8")
    return _chosen(like, built_in_texts(), "built-in scenario")


def _chosen(name: str, texts: Mapping[str, str], what: str) -> str:
    if name not in texts:
        raise BadInput(f"there is no {what} {name!r}; choose from {', '.join(texts)}")
    return texts[name]


def _write_new(file: Path, text: str) -> None:
    try:
        file.touch(exist_ok=False)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
    try:
        file.write_text(text, "utf-8")
    except OSError as error:
        file.unlink()
        raise CouldNotRun(f"cannot write {file}: {error.strerror}") from None
