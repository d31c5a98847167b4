"""Attempts on demand: from the cache where it has them, and from the workers otherwise."""

from collections.abc import Callable, Iterable
from time import perf_counter, process_time
from typing import NamedTuple

from msgspec.structs import replace

from fleetdrill.drills.scenario.source import Source
from fleetdrill.search.cache import AttemptCache
from fleetdrill.search.job import Job, Method
from fleetdrill.search.parcel import Parcel, PluginFiles
from fleetdrill.search.result import Attempt, Effort, Settings
from fleetdrill.search.workers import Workers

_AS_RUN_DOES = Method()


class Ticket(NamedTuple):
    key: str
    settings: Settings


class Runner:
    """A search that asks for results in an order of its own cannot tell which finished first."""

    def __init__(
        self,
        cache: AttemptCache,
        workers: Workers,
        on_attempt: Callable[[Attempt], object],
        plugins: PluginFiles,
    ) -> None:
        self._cache = cache
        self._workers = workers
        self.plugins = plugins
        self._on_attempt = on_attempt
        # None while it is being computed.
        self._attempts: dict[str, Attempt | None] = {}
        self._began_wall_s, self._began_cpu_s = perf_counter(), process_time()

    def start(self, source: Source, settings: Settings, method: Method = _AS_RUN_DOES) -> Ticket:
        job = Job(Parcel.of(source.with_settings(settings), self.plugins), method)
        if job.key not in self._attempts:
            kept = self._cache.get(job.key)
            self._attempts[job.key] = None if kept is None else replace(kept, reused=True)
            if kept is None:
                self._workers.submit(job)
        return Ticket(job.key, settings)

    def result(self, ticket: Ticket) -> Attempt:
        while (attempt := self._attempts[ticket.key]) is None:
            self._collect()
        attempt = replace(attempt, settings=ticket.settings)
        self._on_attempt(attempt)
        return attempt

    def first_ready(self, tickets: Iterable[Ticket]) -> Ticket:
        waiting = list(tickets)
        while not (ready := [t for t in waiting if self._attempts[t.key] is not None]):
            self._collect()
        return ready[0]

    def _collect(self) -> None:
        job, attempt = self._workers.next_finished()
        self._cache.put(job.key, attempt)
        self._attempts[job.key] = attempt

    def effort(self) -> Effort:
        attempts = [attempt for attempt in self._attempts.values() if attempt is not None]
        computed_s = [attempt.cpu_s for attempt in attempts if not attempt.reused]
        reused_s = [attempt.cpu_s for attempt in attempts if attempt.reused]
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
