"""The version of the code, as far as it can change a drill's result."""

import sys
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import fleetdrill

_LIBRARIES = ("numpy", "msgspec", "pydantic", "duckdb")
# These only show results. Everything else counts, so a new module is never overlooked.
_PRESENTATION = (Path("cli"), Path("reports"))


@cache
def code_fingerprint() -> str:
    """Worked out once, because a process goes on running the code that it first loaded."""
    digest = sha256(repr((sys.version_info[:2], [version(name) for name in _LIBRARIES])).encode())
    package = Path(fleetdrill.__file__).parent
    for path in sorted(package.rglob("*")):
        name = path.relative_to(package)
        if path.suffix in (".py", ".sql") and not any(map(name.is_relative_to, _PRESENTATION)):
            digest.update(name.as_posix().encode() + sha256(path.read_bytes()).digest())
    return digest.hexdigest()
