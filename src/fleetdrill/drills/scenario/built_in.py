"""The scenarios that ship with fleetdrill. The first line of each file describes it."""

from importlib import resources


def built_in_texts() -> dict[str, str]:
    files = (resources.files(__package__) / "builtin").iterdir()
    return dict(sorted((f.name.removesuffix(".toml"), f.read_text("utf-8")) for f in files))
