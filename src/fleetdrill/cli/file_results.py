"""Showing how a user's file was read, and keeping the result that it gave."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from fleetdrill.checks.run_folder import RESULT, free_folder, staged, write_json
from fleetdrill.cli.terminal import print_lines
from fleetdrill.inputs import Input

_Result = TypeVar("_Result", bound=Struct)


def print_how_read(source: Input) -> None:
    """On standard error, so that it is seen beside --json too."""
    for line in source.how_read():
        print_lines(line, stderr=True)


def keep_result(
    result: _Result, folder: Path, write_report: Callable[[_Result, Path], None]
) -> None:
    """Write the result and its report, into a numbered folder inside `folder` if that has any."""
    folder = free_folder(folder)
    with staged(folder) as staging:
        write_report(result, staging)
        write_json(staging / RESULT, result)
    print_lines(f"Saved in {folder}; open report.html", stderr=True)
