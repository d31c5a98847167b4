"""A scenario with all that it needs to run on another machine: no path in it leads back here."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from fleetdrill.drills.plugins import Plugins, load_plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.search.fingerprint import code_fingerprint

# The keys whose values name files.
_FILE_KEYS = ("trace", "binary")


@dataclass(frozen=True)
class PluginFiles:
    """The plugins, and the user's modules that they import, by their paths within a parcel."""

    names: Sequence[str] = ()
    contents: dict[str, bytes] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "PluginFiles":
        names = [f"plugin-{number}/{path.name}" for number, path in enumerate(paths)]
        with _importing_for_now() as own_modules:
            notes = load_plugins(paths).notes
            contents = {name: _read(path) for name, path in zip(names, paths, strict=True)}
            for name, file in own_modules().items():
                place = file.parts[-1 - name.count(".") - (file.stem == "__init__") :]
                contents["/".join(("plugin-0", *place))] = _read(file)
        return cls(names, contents, notes)


@contextmanager
def _importing_for_now() -> Iterator[Callable[[], dict[str, Path]]]:
    """Forgets the user's modules afterwards, so that a worker never keeps an earlier search's."""
    path_before, modules_before = list(sys.path), set(sys.modules)

    def own_modules() -> dict[str, Path]:
        folders = {Path(folder) for folder in sys.path if folder not in path_before}
        files = {
            name: Path(file)
            for name in set(sys.modules) - modules_before
            if (file := getattr(sys.modules[name], "__file__", None))
            and not name.startswith("fleetdrill_plugin_")
        }
        return {
            name: file
            for name, file in sorted(files.items())
            if folders & set(file.parents[name.count(".") + (file.stem == "__init__") :][:1])
        }

    try:
        # What a plugin prints must not mix with the result.
        with redirect_stdout(sys.stderr):
            yield own_modules
    finally:
        for name in own_modules():
            del sys.modules[name]
        sys.path[:] = path_before


@dataclass
class Parcel:
    code: str
    name: str
    table: dict[str, Any]
    files: dict[str, bytes]
    plugins: Sequence[str]
    # Equal digests mean equal drills.
    digest: str

    @classmethod
    def of(cls, source: Source, plugins: PluginFiles) -> "Parcel":
        scenario, code = source.scenario(), code_fingerprint()
        places = {name: f"file-{n}/{Path(name).name}" for n, name in enumerate(scenario.files)}
        files = {place: _read(source.folder / name) for name, place in places.items()}
        files |= plugins.contents
        digests = {place: sha256(content).hexdigest() for place, content in files.items()}
        digest = sha256(msgspec.json.encode([code, scenario.as_table(), digests])).hexdigest()
        return cls(
            code, source.name, with_files_moved(source.table, places), files, plugins.names, digest
        )

    @contextmanager
    def opened(self) -> Iterator[tuple[Source, Plugins]]:
        """Runs in a worker."""
        require_code(self.code)
        with TemporaryDirectory(prefix="fleetdrill-") as name, _importing_for_now():
            folder = Path(name).resolve()
            for place, content in self.files.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                (folder / place).write_bytes(content)
            try:
                plugins = load_plugins(folder / place for place in self.plugins)
                yield Source(self.name, self.table, folder), plugins
            except BadInput as error:
                within = rf"{re.escape(str(folder))}/\w+-\d+/"
                raise BadInput(re.sub(within, "", str(error))) from None


def require_code(code: str) -> None:
    if code != code_fingerprint():
        raise CouldNotRun(
            "a worker runs other code than this search; "
            "give it the same fleetdrill, Python and libraries, and restart it"
        )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def with_files_moved(value: Any, places: dict[str, str], key: str = "") -> Any:
    if isinstance(value, dict) and key not in ("settings", "outside"):
        return {name: with_files_moved(inner, places, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [with_files_moved(inner, places) for inner in value]
    return places.get(value, value) if key in _FILE_KEYS else value
