"""Building C for tests, and drilling it. Each module is built once for a session."""

import hashlib
import tempfile
import tomllib
from functools import cache
from pathlib import Path

import pytest

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.firmware_sim.compiled.compiler import compile_firmware
from fleetdrill.firmware_sim.compiled.starter_files import starter_texts

pytest.importorskip("wasmtime")
pytest.importorskip("ziglang")

EXAMPLE = Path(__file__).parents[2] / "examples" / "firmware"
INCLUDES = "".join(
    f"#include <{name}.h>\n"
    for name in ("assert", "math", "stdio", "stdlib", "string", "fleetdrill")
)
_FOLDER = tempfile.TemporaryDirectory()


@cache
def _built(*files):
    folder = Path(_FOLDER.name, hashlib.sha256(repr(files).encode()).hexdigest()[:16])
    folder.mkdir()
    sources = []
    for name, text in files:
        if text is not None:
            (folder / name).write_text(text)
        sources.append(EXAMPLE / name if text is None else folder / name)
    (folder / "logger.wasm").write_bytes(compile_firmware(sources, [EXAMPLE])[0])
    return str(folder / "logger.wasm")


def _changed(text, changes):
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def built(code):
    """The path of a module, from C that need not include anything."""
    return _built(("test.c", INCLUDES + code))


def starter(*changes):
    """The logger that `init --firmware` writes, with each (old, new) text replaced."""
    return _built(("logger.c", _changed(starter_texts()["logger.c"], changes)))


def reference(file=None, *changes):
    """The reference firmware, with each (old, new) text replaced in one of its files."""
    return _built(
        *(
            (path.name, _changed(path.read_text(), changes) if path.name == file else None)
            for path in sorted(EXAMPLE.glob("*.c"))
        )
    )


def source_of(binary, *faults, **settings):
    """Two devices. A setting's dots are written as two underscores."""
    table = {"fleet": {"devices": 2}, "firmware": {"binary": binary}, "faults": list(faults)}
    return Source("test", table).with_settings(dotted(settings))


def starter_source(binary, **settings):
    table = tomllib.loads(starter_texts()["scenario.toml"])
    small = {"firmware.binary": binary, "fleet.devices": 3, "faults.0.lasts": "3h"}
    return Source("test", table).with_settings(small | dotted(settings))


def dotted(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


class Played:
    def __init__(self, source, trials=False, **options):
        outcome = run_drill(source, Options(trials=trials, on_world=self._keep, **options))
        self.result, self.figures = outcome.result, outcome.details.devices
        self.clauses = {clause.name: clause for clause in self.result.clauses}
        self.failed = {name for name, clause in self.clauses.items() if clause.verdict == "fail"}
        self.notes = "\n".join(self.result.notes)

    def _keep(self, world):
        self.world = world

    def console(self, device=0):
        """Each line with its time."""
        lines = self.world.devices[device].boots[-1].firmware.console.lines
        return [(at_s, line.decode()) for at_s, line in lines]

    def printed(self, device=0):
        return [line for _, line in self.console(device) if not line.startswith("[board]")]
