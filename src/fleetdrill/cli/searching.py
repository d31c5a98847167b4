"""Running a search with its progress shown, and keeping its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fleetdrill.checks import run_folder
from fleetdrill.checks.run_folder import default_folder
from fleetdrill.cli.print_search import describe
from fleetdrill.cli.terminal import console
from fleetdrill.drills.scenario.source import Source
from fleetdrill.reports.search_report import write_search_report
from fleetdrill.search.result import Attempt, SearchResult
from fleetdrill.search.session import Means, Session, open_session

_Result = TypeVar("_Result", bound=SearchResult)


@contextmanager
def _progress() -> Iterator[Callable[[Attempt], None]]:
    """A line for each attempt on standard error, and a spinner if that is a terminal."""
    out = console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.completed:,.0f} drills")
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as progress:
        drills = progress.add_task("", total=None)

        def on_attempt(attempt: Attempt) -> None:
            progress.advance(drills)
            out.print(describe(attempt), soft_wrap=True)

        yield on_attempt


def search_and_save(
    kind: str, source: Source, means: Means, out: Path | None, search: Callable[[Session], _Result]
) -> _Result:
    folder = out or default_folder(f"{source.name}-{kind}")
    with run_folder.claimed(folder) as staging:
        with _progress() as on_attempt, open_session(source, means, on_attempt) as session:
            result = search(session)
        result.folder = str(folder)
        write_search_report(result, staging)
        run_folder.write_json(staging / run_folder.RESULT, result)
    return result
