"""Showing how a user's file was read, and keeping the result that it gave."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from fleetdrill.checks.run_folder import JUNIT, REPORT, RESULT, write_json
from fleetdrill.cli.terminal import console
from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input

_Result = TypeVar("_Result", bound=Struct)
_WRITTEN = RESULT, REPORT, JUNIT


def print_how_read(source: Input) -> None:
    """On standard error, so that it is seen beside --json too."""
    for line in source.how_read():
        console(stderr=True).print(line, soft_wrap=True)


def keep_result(
    result: _Result, folder: Path, write_report: Callable[[_Result, Path], None]
) -> None:
    """Write the result and its report, into a numbered folder inside `folder` if that has any."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--out {folder} is not a folder")
    numbered = (folder / str(number) for number in itertools.count(2))
    for free in itertools.chain([folder], numbered):
        if not any((free / name).exists() for name in _WRITTEN):
            break
    free.mkdir(parents=True, exist_ok=True)
    write_report(result, free)
    write_json(free / RESULT, result)
    console(stderr=True).print(f"Saved in {free}; open report.html", soft_wrap=True)
