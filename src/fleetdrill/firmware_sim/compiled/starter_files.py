"""The files that a user's own firmware starts from."""

from pathlib import Path

from fleetdrill.firmware_sim.compiled.compiler import HEADER


def starter_texts() -> dict[str, str]:
    starter = Path(__file__).with_name("starter")
    paths = HEADER, starter / "logger.c", starter / "scenario.toml"
    return {path.name: path.read_text("utf-8") for path in paths}
