"""The folder that a run leaves behind."""

import errno
import itertools
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fleetdrill.backend.store import Store
from fleetdrill.backend.urls import open_store
from fleetdrill.checks.old_results import upgraded
from fleetdrill.checks.result import FORMAT, Details, Outcome, Result
from fleetdrill.checks.truth import DeviceTruth, read_truth
from fleetdrill.errors import BadInput, CouldNotRun

RESULT, DETAILS, SCENARIO = "result.json", "details.json", "scenario.toml"
STORE, TRUTH = "store.sqlite", "truth.sqlite"
EXPORT, ALARMS = "export.txt", "alarms.txt"
REPORT, JUNIT, CUSTOMERS = "report.html", "junit.xml", "customers"
_UNFINISHED = ".unfinished"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_Shape = TypeVar("_Shape")


def default_folder(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """A place to write, whose files move into the new or empty `folder` once the work is done."""
    if (folder / RESULT).exists():
        raise BadInput(f"{folder} already holds another run; name a new folder with --out")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; name a new one with --out")
    with staged(folder) as staging:
        yield staging


def free_folder(folder: Path) -> Path:
    """This folder or, if a result would replace something there, a numbered one inside it."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--out {folder} is not a folder")
    names = RESULT, DETAILS, REPORT, JUNIT, CUSTOMERS, _UNFINISHED
    numbered = (folder / str(number) for number in itertools.count(2))
    candidates = itertools.chain([folder], numbered)
    return next(free for free in candidates if not any((free / n).exists() for n in names))


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Either all that is written here ends up in `folder`, or none of it."""
    staging = folder / _UNFINISHED
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    moved: list[Path] = []
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        failure = CouldNotRun if error.errno in _NO_ROOM else BadInput
        raise failure(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield staging
        # The result goes last, because it marks the folder as whole.
        for file in sorted(staging.iterdir(), key=lambda file: file.name == RESULT):
            moved.append(file.rename(folder / file.name))
    except BaseException as error:
        for file in moved:
            file.rename(staging / file.name)
        if reason := _lack_of_room(error):
            raise CouldNotRun(f"cannot write to {folder}: {reason}; nothing was saved") from None
        raise
    finally:
        shutil.rmtree(staging)
        with suppress(OSError):
            for each in made:
                each.rmdir()


def _lack_of_room(error: BaseException) -> str | None:
    if isinstance(error, sqlite3.OperationalError):
        is_of_disk = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        return str(error) if is_of_disk else None
    return error.strerror if isinstance(error, OSError) and error.errno in _NO_ROOM else None


def write_json(path: Path, report: object, readable: bool = True) -> None:
    text = msgspec.json.encode(report)
    path.write_bytes((msgspec.json.format(text) if readable else text) + b"\n")


def write_outcome(outcome: Outcome, folder: Path) -> None:
    write_json(folder / DETAILS, outcome.details, readable=False)
    write_json(folder / RESULT, outcome.result)


class _Stamp(msgspec.Struct):
    kind: str = "run"
    format: int = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path
    # With the login, which a result never keeps.
    store_url: str | None = field(default=None, repr=False)

    def _read(self, name: str, shape: type[_Shape]) -> _Shape:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=shape)
        except OSError:
            raise BadInput(f"{self.path} is not a run's folder: it has no {name}") from None
        except msgspec.DecodeError as error:
            raise BadInput(f"{self.path / name} is not a drill's result: {error}") from None

    def result(self) -> Result:
        """Of a run, an audit or a check of a real fleet."""
        stamp = self._read(RESULT, _Stamp)
        if stamp.kind not in ("run", "audit", "sla"):
            raise BadInput(f"{self.path} is not a run's folder: it was written by `{stamp.kind}`")
        if stamp.format > FORMAT:
            raise BadInput(f"{self.path} was written by a newer fleetdrill")
        if stamp.format == FORMAT:
            return self._read(RESULT, Result)
        try:
            return msgspec.convert(upgraded(self._read(RESULT, dict[str, Any])), Result)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise BadInput(f"{self.path / RESULT} is not a drill's result: {error}") from None

    def drill(self) -> Result:
        result = self.result()
        if result.kind != "run":
            raise BadInput(f"{self.path} is not a run's folder: it was written by `{result.kind}`")
        return result

    def details(self) -> Details:
        return self._read(DETAILS, Details)

    def outcome(self) -> Outcome:
        result = self.result()
        has_details = result.kind == "run" or result.format > 1
        return Outcome(result, self.details() if has_details else Details(None, []))

    def has_store(self, result: Result) -> bool:
        return result.kind == "run" and bool(result.store or (self.path / STORE).exists())

    def store(self) -> Store:
        result = self.drill()
        if "outside" in result.scenario:
            raise BadInput(
                f"{self.path} drilled your own backend, so its readings are in your store; "
                "use `audit`, or `export --truth`"
            )
        if result.program:
            raise BadInput(
                f"{self.path} drilled a gateway program and kept no store; use `export --truth`"
            )
        url = self.store_url or result.store or f"sqlite:///{self.path / STORE}"
        return open_store(url, result.run_id)

    def truth(self, device: str | None = None) -> Iterator[DeviceTruth]:
        scenario = self.drill().scenario
        groups = {group["name"]: group for group in scenario.get("groups", ())}
        return read_truth(
            self.path / TRUTH, lambda name: groups.get(name, scenario["fleet"]), device
        )


def stored_fleet(folder_or_url: str, fleet: str | None = None) -> Store:
    """The store behind a `RUN_DIR|STORE_URL` argument."""
    if "://" in folder_or_url:
        return open_store(folder_or_url, fleet)
    return RunFolder(Path(folder_or_url)).store()
