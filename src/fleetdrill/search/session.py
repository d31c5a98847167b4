"""What every search has around it: a scenario, workers and a cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fleetdrill import __version__
from fleetdrill.checks.verdict import Verdict
from fleetdrill.drills.parts import prepared
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra
from fleetdrill.search.cache import AttemptCache
from fleetdrill.search.local import LocalWorkers
from fleetdrill.search.parcel import Parcel, PluginFiles
from fleetdrill.search.result import Attempt, Settings
from fleetdrill.search.runner import Runner
from fleetdrill.search.workers import Workers


class Means(NamedTuple):
    """Where attempts are computed and kept, and with what. None is the default of each."""

    workers: int | None = None
    scheduler: str | None = None
    cache: Path | None = None
    plugins: Sequence[Path] = ()


@dataclass(frozen=True)
class Session:
    source: Source
    scenario: Scenario
    runner: Runner

    def as_played(self, settings: Settings) -> Scenario:
        """With these settings, and with messages cut as the user's own format needs."""
        source = self.source.with_settings(settings)
        if self.scenario.outside is None:
            return source.scenario()
        with Parcel.of(source, self.runner.plugins).opened() as opened:
            return prepared(*opened)[0]

    def heading(self, verdict: Verdict, notes: list[str]) -> dict[str, Any]:
        """The fields that every search's result has."""
        if self.scenario.outside is not None and self.scenario.backend.kind != "recorder":
            backend = self.scenario.backend
            notes = [
                *notes,
                f"This is a prediction. Your backend was modelled as storing "
                f"{backend.messages_per_s:,g} messages or {backend.readings_per_s:,g} readings "
                "a second; --calibrate takes these from a real drill.",
            ]
        return {
            "verdict": verdict,
            "version": __version__,
            "name": self.source.name,
            "seed": self.scenario.seed,
            "notes": [*notes, *self.runner.plugins.notes],
            "effort": self.runner.effort(),
            "scenario": self.scenario.as_table(),
        }


def open_workers(means: Means) -> Workers:
    if means.scheduler is None:
        return LocalWorkers(means.workers)
    if means.workers is not None:
        raise BadInput("--workers cannot go with --scheduler, which has workers of its own")
    require_extra("cluster", "--scheduler")
    from fleetdrill.search.cluster import ClusterWorkers

    return ClusterWorkers(means.scheduler)


@contextmanager
def open_session(
    source: Source, means: Means, on_attempt: Callable[[Attempt], object] = lambda _: None
) -> Iterator[Session]:
    scenario = source.scenario()
    plugins, cache = PluginFiles.read(means.plugins), AttemptCache(means.cache)
    with closing(open_workers(means)) as workers:
        yield Session(source, scenario, Runner(cache, workers, on_attempt, plugins))
