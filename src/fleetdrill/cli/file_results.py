"""Showing how a user's file was read, and keeping the result that it gave."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn, TypeVar

import typer
from msgspec import Struct

from fleetdrill.checks.result import HashedFile, Outcome, Result
from fleetdrill.checks.run_folder import (
    CUSTOMERS,
    RESULT,
    default_folder,
    free_folder,
    staged,
    write_json,
    write_outcome,
)
from fleetdrill.checks.verdict import EXIT_CODES
from fleetdrill.cli.print_result import print_result
from fleetdrill.cli.terminal import print_json, print_lines
from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input
from fleetdrill.reports.provenance import tables_read
from fleetdrill.reports.result_report import write_report

_Result = TypeVar("_Result", bound=Struct)


def print_how_read(source: Input) -> None:
    """On standard error, so that it is seen beside --json too."""
    for line in source.how_read():
        print_lines(line, stderr=True)


def print_tables_read(result: Result) -> None:
    for source in tables_read(result).values():
        print_how_read(source)


def keep_result(
    result: _Result, folder: Path, write_report: Callable[[_Result, Path], None]
) -> None:
    """Write the result and its report, into a numbered folder inside `folder` if that has any."""
    folder = free_folder(folder)
    with staged(folder) as staging:
        write_report(result, staging)
        write_json(staging / RESULT, result)
    print_lines(f"Saved in {folder}; open report.html", stderr=True)


def hashed(role: str, *paths: Path | None) -> list[HashedFile]:
    """A pipe cannot be read twice, and a file that is missing is for its reader to report."""
    files = []
    for path in paths:
        if path and path.is_file():
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            files.append(HashedFile(role, path.name, sha256))
    return files


def address(result: Result, folder: Path, title: str, customer: str) -> None:
    """Say where the result is kept, when it was made, and for whom."""
    if customer and any(each.customer != customer for each in result.customers):
        raise BadInput(
            "the list of outages names the customers, and each gets a report of its own; "
            "leave out --customer"
        )
    result.title, result.customer, result.folder = title, customer, str(folder)
    result.made_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def show_and_exit(result: Result, as_json: bool) -> NoReturn:
    (print_json if as_json else print_result)(result)
    theirs = f", or a customer's own in {CUSTOMERS}/" if result.customers else ""
    # Of a drill, this line is part of the printed result.
    is_aside = result.kind != "run"
    if is_aside or not as_json:
        print_lines(f"Saved in {result.folder}; open report.html{theirs}", stderr=is_aside)
    raise typer.Exit(EXIT_CODES[result.verdict])


def conclude(
    outcome: Outcome,
    out: Path | None,
    title: str,
    customer: str,
    as_json: bool,
    contract_file: Path | None = None,
) -> NoReturn:
    """Keep and show the result of judging an export, and exit with its verdict's code."""
    result = outcome.result
    print_tables_read(result)
    folder = free_folder(out or default_folder(result.kind))
    result.files = [*result.files, *hashed("contract", contract_file)]
    address(result, folder, title, customer)
    with staged(folder) as staging:
        write_outcome(outcome, staging)
        write_report(outcome, staging)
    show_and_exit(result, as_json)
