"""The user's own logic, from a Python file that the command line names."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from math import isfinite, nan
from numbers import Real
from operator import index
from pathlib import Path
from types import ModuleType
from typing import Any

from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.default.config import Backlog, DrainPolicy

__all__ = ["Backlog", "Message", "Plugins", "Sample", "load_plugins"]

Encoder = Callable[[Message], bytes]
Decoder = Callable[[str, bytes], Sequence[tuple[int | str, float, float]]]
Replier = Callable[[str, bytes], Sequence[tuple[str, bytes]]]
ENCODER, POLICY, DECODER, REPLIER = "encode", "drain_delay_s", "decode", "reply"
_ARGUMENTS = {
    ENCODER: "message",
    POLICY: "backlog",
    DECODER: "topic, payload",
    REPLIER: "topic, payload",
}
# A generator that never ends must not fill the memory.
_MOST_YIELDED = 1_000_000


@dataclass(frozen=True)
class Plugins:
    encoder: Encoder | None = None
    drain_policy: DrainPolicy | None = None
    # For the result: which code the verdict rests on.
    notes: Sequence[str] = ()
    decoder: Decoder | None = None
    replier: Replier | None = None


def load_plugins(paths: Iterable[Path]) -> Plugins:
    hooks: dict[str, _Hook] = {}
    notes = []
    for path in paths:
        module, sha256 = _run_file(path)
        names = [name for name in _ARGUMENTS if hasattr(module, name)]
        if not names:
            known = " nor ".join(f"{name}({arguments})" for name, arguments in _ARGUMENTS.items())
            raise BadInput(f"{path} defines neither {known}")
        for name in names:
            if name in hooks:
                raise BadInput(f"{hooks[name].path} and {path} both define {name}")
            hooks[name] = _Hook(path, name, getattr(module, name))
        notes.append(f"The plugin {path.name} (SHA-256 {sha256}) supplied {' and '.join(names)}.")
    return Plugins(
        hooks[ENCODER].payload if ENCODER in hooks else None,
        hooks[POLICY].delay_s if POLICY in hooks else None,
        notes,
        hooks[DECODER].readings if DECODER in hooks else None,
        hooks[REPLIER].answers if REPLIER in hooks else None,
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
def _blaming(path: Path, about: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    # A plugin's sys.exit(0) would read as a pass.
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise BadInput(
            f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}{about()}"
        ) from None


@dataclass(frozen=True)
class _Hook:
    """A plugin's function, whose every answer is checked."""

    path: Path
    name: str
    function: Callable[..., Any]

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

    def readings(self, topic: str, payload: bytes) -> list[tuple[int | str, float, float]]:
        return self._each(topic, payload, _reading, "(channel, time_ms, value)")

    def answers(self, topic: str, payload: bytes) -> list[tuple[str, bytes]]:
        return self._each(topic, payload, _answer, "(topic, payload)")

    def _each(self, topic: str, payload: bytes, check: Callable[..., Any], shape: str) -> list[Any]:
        with _blaming(self.path, lambda: f", on {topic} {payload[:100]!r}"):
            given = list(islice(self.function(topic, payload) or (), _MOST_YIELDED + 1))
        if len(given) > _MOST_YIELDED:
            raise BadInput(f"{self.path}: {self.name} yields without end")
        checked = []
        try:
            for each in given:
                checked.append(check(*each))
        except (TypeError, ValueError, OverflowError):
            raise BadInput(f"{self.path}: {self.name} gave {each!r:.200}, not {shape}") from None
        return checked


def _reading(channel: Any, time_ms: Any, value: Any) -> tuple[int | str, float, float]:
    if not isfinite(time_ms):
        raise ValueError
    name = channel if isinstance(channel, str) else index(channel)
    return name, float(time_ms), nan if value is None else float(value)


def _answer(topic: Any, payload: Any) -> tuple[str, bytes]:
    if not isinstance(topic, str) or not topic.isprintable() or not topic or {*"+#"} & {*topic}:
        raise ValueError
    return topic, payload.encode() if isinstance(payload, str) else bytes(memoryview(payload))
