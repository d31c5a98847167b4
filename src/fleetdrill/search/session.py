"""What every search has around it: a scenario, workers, a cache, and a folder for its result."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fleetdrill import __version__
from fleetdrill.checks import run_folder
from fleetdrill.checks.run_folder import default_folder
from fleetdrill.checks.verdict import Verdict
from fleetdrill.cli.print_search import describe
from fleetdrill.cli.terminal import console
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra
from fleetdrill.reports.search_report import write_search_report
from fleetdrill.search.cache import TrialCache
from fleetdrill.search.local import LocalWorkers
from fleetdrill.search.result import SearchResult, Trial
from fleetdrill.search.runner import Runner, Workers

_Result = TypeVar("_Result", bound=SearchResult)


class Means(NamedTuple):
    """Where trials are computed and kept. None is the default of each."""

    workers: int | None = None
    scheduler: str | None = None
    cache: Path | None = None


@dataclass(frozen=True)
class Session:
    source: Source
    scenario: Scenario
    runner: Runner

    def heading(self, verdict: Verdict, notes: list[str]) -> dict[str, Any]:
        """The fields that every search's result has."""
        return {
            "verdict": verdict,
            "version": __version__,
            "name": self.source.name,
            "seed": self.scenario.seed,
            "notes": notes,
            "effort": self.runner.effort(),
            "scenario": self.scenario.as_table(),
        }


def _workers(means: Means) -> Workers:
    if means.scheduler is None:
        return LocalWorkers(means.workers)
    if means.workers is not None:
        raise BadInput("--workers cannot go with --scheduler, which has workers of its own")
    require_extra("cluster", "--scheduler")
    from fleetdrill.search.cluster import ClusterWorkers

    return ClusterWorkers(means.scheduler)


@contextmanager
def open_session(
    source: Source, means: Means, on_trial: Callable[[Trial], object] = lambda _: None
) -> Iterator[Session]:
    scenario = source.scenario()
    if scenario.outside is not None:
        raise BadInput("a search runs virtual drills of our backend; leave out [outside]")
    cache = TrialCache(means.cache)
    with closing(_workers(means)) as workers:
        yield Session(source, scenario, Runner(cache, workers, on_trial))


@contextmanager
def _progress() -> Iterator[Callable[[Trial], None]]:
    """A line for each trial on standard error, and a spinner if that is a terminal."""
    out = console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.completed:,.0f} drills")
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as progress:
        drills = progress.add_task("", total=None)

        def on_trial(trial: Trial) -> None:
            progress.advance(drills)
            out.print(describe(trial), soft_wrap=True)

        yield on_trial


def search_and_save(
    kind: str, source: Source, means: Means, out: Path | None, search: Callable[[Session], _Result]
) -> _Result:
    folder = out or default_folder(f"{source.name}-{kind}")
    with run_folder.claimed(folder) as staging:
        with _progress() as on_trial, open_session(source, means, on_trial) as session:
            result = search(session)
        result.folder = str(folder)
        write_search_report(result, staging)
        run_folder.write_json(staging / run_folder.RESULT, result)
    return result
