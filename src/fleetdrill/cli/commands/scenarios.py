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
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.toml"),
    like: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="Copy a built-in scenario.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a scenario file to edit."""
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.drills.scenario.built_in import built_in_texts

    texts = built_in_texts()
    if like is not None and like not in texts:
        raise BadInput(f"there is no built-in scenario {like!r}; choose from {', '.join(texts)}")
    template = resources.files("fleetdrill.drills.scenario") / "template.toml"
    _write_new(file, texts[like] if like else template.read_text("utf-8"))
    if as_json:
        print_json({"file": str(file)})
    else:
        print(f"Wrote {file}. Run it with: fleetdrill run {file}")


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
