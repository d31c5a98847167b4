"""Writing a report's file without replacing anything."""

from pathlib import Path

from fleetdrill.errors import BadInput


def write_new(path: Path, text: str) -> Path:
    try:
        # A name that came from the file system may hold bytes that are not text.
        with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except FileExistsError:
        raise BadInput(f"{path} already exists; name a new folder with --out") from None
    return path
