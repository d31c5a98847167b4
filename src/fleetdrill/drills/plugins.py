"""The user's own logic, from a Python file that the command line names."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.default.config import Backlog, DrainPolicy

__all__ = ["Backlog", "Message", "Plugins", "Sample", "load_plugins"]

Encoder = Callable[[Message], bytes]
ENCODER, POLICY = "encode", "drain_delay_s"


@dataclass(frozen=True)
class Plugins:
    encoder: Encoder | None = None
    drain_policy: DrainPolicy | None = None
    # For the result: which code the verdict rests on.
    notes: Sequence[str] = ()


def load_plugins(paths: Iterable[Path]) -> Plugins:
    hooks: dict[str, _Hook] = {}
    notes = []
    for path in paths:
        module, sha256 = _run_file(path)
        names = [name for name in (ENCODER, POLICY) if hasattr(module, name)]
        if not names:
            raise BadInput(f"{path} defines neither {ENCODER}(message) nor {POLICY}(backlog)")
        for name in names:
            if name in hooks:
                raise BadInput(f"{hooks[name].path} and {path} both define {name}")
            hooks[name] = _Hook(path, name, getattr(module, name))
        notes.append(f"The plugin {path.name} (SHA-256 {sha256}) supplied {' and '.join(names)}.")
    return Plugins(
        hooks[ENCODER].payload if ENCODER in hooks else None,
        hooks[POLICY].delay_s if POLICY in hooks else None,
        notes,
    )


def _run_file(path: Path) -> tuple[ModuleType, str]:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read the plugin {path}: {error.strerror}") from None
    # Last, so that none of the user's files can stand in for a library that we import later.
    for folder in map(str, (path.resolve().parent, Path.cwd())):
        if folder not in sys.path:
            sys.path.append(folder)
    sha256 = hashlib.sha256(source).hexdigest()
    module = ModuleType(f"fleetdrill_plugin_{sha256[:12]}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    with _blaming(path):
        exec(compile(source, str(path), "exec"), vars(module))
    return module, sha256


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    # A plugin's sys.exit(0) would read as a pass.
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise BadInput(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None


@dataclass(frozen=True)
class _Hook:
    """A plugin's function, whose every answer is checked."""

    path: Path
    name: str
    function: Callable[[Any], object]

    def payload(self, message: Message) -> bytes:
        with _blaming(self.path):
            payload = self.function(message)
        if not isinstance(payload, bytes | bytearray):
            raise BadInput(f"{self.path}: {self.name} returned {type(payload).__name__}, not bytes")
        return bytes(payload)

    def delay_s(self, backlog: Backlog) -> float:
        with _blaming(self.path):
            delay_s = self.function(backlog)
        if not isinstance(delay_s, Real) or not float(delay_s) >= 0:
            raise BadInput(f"{self.path}: {self.name} returned {delay_s!r}, not 0 or more seconds")
        return float(delay_s)
