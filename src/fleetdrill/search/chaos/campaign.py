"""Running many seeds, and keeping each failure as a scenario file."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import tomli_w
from msgspec import Struct

from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput
from fleetdrill.search.chaos.invariants import Violation, violations
from fleetdrill.search.chaos.scenarios import Table, random_scenario, with_random_faults
from fleetdrill.search.chaos.shrinking import shrink
from fleetdrill.search.parcel import Parcel, PluginFiles, with_files_moved
from fleetdrill.search.workers import Workers

# One bug usually breaks many seeds, and shrinking them all would say nothing new.
MOST_SHRUNK = 5
_SEEDS_A_JOB = 4
_JOBS_A_WORKER = 4


class Failure(Struct):
    seed: int | None
    invariant: str
    detail: str
    file: str | None = None


class Campaign(Struct):
    runs: int
    failures: list[Failure]


def _scenario(seed: int, fleet: Source | None) -> Source:
    if fleet is None:
        return Source("chaos", random_scenario(seed))
    return replace(fleet, table=with_random_faults(fleet, seed))


def _try_seed(
    seed: int, fleet: Source | None = None, plugins: Plugins | None = None
) -> list[Violation]:
    return violations(_scenario(seed, fleet), plugins)


@dataclass
class _Seeds:
    """A job for a worker."""

    seeds: range
    parcel: Parcel
    keeps_fleet: bool

    @property
    def key(self) -> str:
        return str(self.seeds.start)

    def compute(self) -> list[list[Violation]]:
        with self.parcel.opened() as (source, plugins):
            fleet = source if self.keeps_fleet else None
            return [_try_seed(seed, fleet, plugins)[:1] for seed in self.seeds]


def _outcomes(
    seeds: range, parcel: Parcel, keeps_fleet: bool, workers: Workers
) -> Iterator[list[Violation]]:
    """In the order of the seeds, whichever finishes first."""
    firsts = range(0, len(seeds), _SEEDS_A_JOB)
    jobs = (_Seeds(seeds[at : at + _SEEDS_A_JOB], parcel, keeps_fleet) for at in firsts)
    finished: dict[str, list[list[Violation]]] = {}
    under_way = 0
    for at in firsts:
        while (key := str(seeds[at])) not in finished:
            for job in islice(jobs, max(0, _JOBS_A_WORKER * max(1, workers.count) - under_way)):
                workers.submit(job)
                under_way += 1
            done, found = workers.next_finished()
            finished[done.key] = found
            under_way -= 1
        yield from finished.pop(key)


def run_campaign(
    seeds: range,
    folder: Path,
    workers: Workers,
    fleet: Source | None = None,
    plugins: Sequence[Path] = (),
    on_run: Callable[[], object] = lambda: None,
) -> Campaign:
    """With no `fleet`, each seed draws one."""
    if (
        fleet
        and fleet.scenario().outside is not None
        and fleet.scenario().backend.kind != "recorder"
    ):
        raise BadInput(
            f"{fleet.name}: chaos cannot break your backend; "
            'set backend.kind = "recorder" to test the devices, or leave out [outside]'
        )
    parcel = Parcel.of(fleet or Source("chaos", {}), PluginFiles.read(plugins))
    failures: list[Failure] = []
    for seed, found in zip(seeds, _outcomes(seeds, parcel, bool(fleet), workers), strict=True):
        on_run()
        if found:
            source = _scenario(seed, fleet)
            if len(failures) < MOST_SHRUNK:
                source = _shrunk(source, found[0], parcel, keeps_fleet=bool(fleet))
            file = _keep(source, found[0], folder / f"seed-{seed}.toml", plugins)
            failures.append(Failure(seed, *found[0], str(file)))
    return Campaign(len(seeds), failures)


def _shrunk(source: Source, violation: Violation, parcel: Parcel, keeps_fleet: bool) -> Source:
    with parcel.opened() as (_, plugins):

        def still_fails(table: Table) -> bool:
            try:
                found = violations(replace(source, table=table), plugins)
            except BadInput:
                return False
            return any(other.invariant == violation.invariant for other in found)

        return replace(source, table=shrink(source.table, still_fails, keeps_fleet))


def _keep(source: Source, violation: Violation, file: Path, plugins: Sequence[Path]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)

    def from_there(path: Path) -> str:
        return os.path.relpath(path.resolve(), file.parent.resolve())

    places = {name: from_there(source.folder / name) for name in source.scenario().files}
    options = [word for path in plugins for word in ("--plugin", from_there(path))]
    command = shlex.join(["fleetdrill", "chaos", "--replay", file.name, *options])
    with file.open("x", encoding="utf-8") as new:
        new.write(f"# Breaks: {violation.invariant}. Replay with: {command}\n")
        new.write(tomli_w.dumps(with_files_moved(source.table, places)))
    return file


def replay(file_or_name: str, plugins: Sequence[Path] = ()) -> Campaign:
    with Parcel.of(Source.find(file_or_name), PluginFiles.read(plugins)).opened() as parts:
        found = violations(*parts)
    return Campaign(1, [Failure(None, *violation, file_or_name) for violation in found])
