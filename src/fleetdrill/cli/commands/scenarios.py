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
    as_json: Json = False,
) -> None:
    """Write a scenario file to edit."""
    from fleetdrill.cli.terminal import print_json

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
