"""Trials on demand: from the cache where it has them, and from the workers otherwise."""

from collections.abc import Callable, Iterable
from time import perf_counter, process_time
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from fleetdrill.drills.scenario.source import Source
from fleetdrill.search.cache import TrialCache
from fleetdrill.search.job import Job
from fleetdrill.search.result import Effort, Settings, Trial
from fleetdrill.search.stopping import UNBOUNDED, Bounds


class Workers(Protocol):
    count: int

    @property
    def lost(self) -> int:
        """Jobs that were under way on a worker when it died."""

    def submit(self, job: Job) -> None: ...

    def next_finished(self) -> tuple[Job, Trial]: ...

    def close(self) -> None: ...


class Ticket(NamedTuple):
    key: str
    settings: Settings


class Runner:
    """A search that asks for results in an order of its own cannot tell which finished first."""

    def __init__(
        self, cache: TrialCache, workers: Workers, on_trial: Callable[[Trial], object]
    ) -> None:
        self._cache = cache
        self._workers = workers
        self._on_trial = on_trial
        # None while it is being computed.
        self._trials: dict[str, Trial | None] = {}
        self._began_wall_s, self._began_cpu_s = perf_counter(), process_time()

    def start(self, source: Source, settings: Settings, bounds: Bounds = UNBOUNDED) -> Ticket:
        job = Job.of(source.with_settings(settings), bounds)
        if job.key not in self._trials:
            kept = self._cache.get(job.key)
            self._trials[job.key] = None if kept is None else replace(kept, reused=True)
            if kept is None:
                self._workers.submit(job)
        return Ticket(job.key, settings)

    def result(self, ticket: Ticket) -> Trial:
        while (trial := self._trials[ticket.key]) is None:
            self._collect()
        trial = replace(trial, settings=ticket.settings)
        self._on_trial(trial)
        return trial

    def first_ready(self, tickets: Iterable[Ticket]) -> Ticket:
        waiting = list(tickets)
        while not (ready := [t for t in waiting if self._trials[t.key] is not None]):
            self._collect()
        return ready[0]

    def _collect(self) -> None:
        job, trial = self._workers.next_finished()
        self._cache.put(job.key, trial)
        self._trials[job.key] = trial

    def effort(self) -> Effort:
        trials = [trial for trial in self._trials.values() if trial is not None]
        computed_s = [trial.cpu_s for trial in trials if not trial.reused]
        reused_s = [trial.cpu_s for trial in trials if trial.reused]
        return Effort(
            wall_s=round(perf_counter() - self._began_wall_s, 3),
            cpu_s=round(process_time() - self._began_cpu_s + sum(computed_s), 3),
            workers=self._workers.count,
            computed=len(computed_s),
            reused=len(reused_s),
            reused_cpu_s=round(sum(reused_s), 3),
            damaged_in_cache=self._cache.damaged,
            lost_with_a_worker=self._workers.lost,
        )
