"""Running many seeds, and keeping each failure as a scenario file."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import tomli_w
from msgspec import Struct

from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput
from fleetdrill.search.chaos.invariants import Violation, violations
from fleetdrill.search.chaos.scenarios import Table, random_scenario
from fleetdrill.search.chaos.shrinking import shrink

# One bug usually breaks many seeds, and shrinking them all would say nothing new.
MOST_SHRUNK = 5


class Failure(Struct):
    seed: int | None
    invariant: str
    detail: str
    file: str | None = None


class Campaign(Struct):
    runs: int
    failures: list[Failure]


def _try_seed(seed: int) -> list[Violation]:
    return violations(Source("chaos", random_scenario(seed)))


def _outcomes(seeds: range, workers: int) -> Iterator[list[Violation]]:
    if workers == 1:
        yield from map(_try_seed, seeds)
        return
    # Ctrl-C is for this process, which then ends the others.
    ignore_interrupt = signal.SIGINT, signal.SIG_IGN
    with multiprocessing.get_context("spawn").Pool(
        workers, signal.signal, ignore_interrupt
    ) as pool:
        yield from pool.imap(_try_seed, seeds, chunksize=4)


def run_campaign(
    seeds: range, folder: Path, workers: int, on_run: Callable[[], object] = lambda: None
) -> Campaign:
    failures: list[Failure] = []
    for seed, found in zip(seeds, _outcomes(seeds, workers), strict=True):
        on_run()
        if found:
            failures.append(_kept(seed, found[0], folder, len(failures) < MOST_SHRUNK))
    return Campaign(len(seeds), failures)


def _kept(seed: int, violation: Violation, folder: Path, shrunk: bool) -> Failure:
    def still_fails(table: Table) -> bool:
        try:
            found = violations(Source("chaos", table))
        except BadInput:
            return False
        return any(other.invariant == violation.invariant for other in found)

    table = shrink(random_scenario(seed), still_fails) if shrunk else random_scenario(seed)
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"seed-{seed}.toml"
    heading = (
        f"# Breaks: {violation.invariant}. Replay with: fleetdrill chaos --replay {file.name}\n"
    )
    with file.open("x", encoding="utf-8") as new:
        new.write(heading + tomli_w.dumps(table))
    return Failure(seed, *violation, str(file))


def replay(file_or_name: str) -> Campaign:
    found = violations(Source.find(file_or_name))
    return Campaign(1, [Failure(None, *violation, file_or_name) for violation in found])
