"""A trial as a parcel that any machine can compute: no path in it leads back to this one."""

from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from time import thread_time
from typing import Any

import msgspec

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Fleet
from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.search.fingerprint import code_fingerprint
from fleetdrill.search.result import Trial
from fleetdrill.search.stopping import Bounds, CannotWin, EarlyStop


class Job(msgspec.Struct):
    # Equal keys mean equal results.
    key: str
    code: str
    name: str
    table: dict[str, Any]
    # The file name and the contents of each trace, by the setting that names it.
    traces: dict[str, tuple[str, bytes]]
    bounds: Bounds

    @classmethod
    def of(cls, source: Source, bounds: Bounds) -> "Job":
        scenario, code = source.scenario(), code_fingerprint()
        tables: dict[str, Fleet] = {f"groups.{n}": group for n, group in enumerate(scenario.groups)}
        traces = {
            f"{where}.trace": _read_trace(source.folder / table.trace)
            for where, table in (tables or {"fleet": scenario.fleet}).items()
            if table.trace
        }
        digests = [sha256(content).hexdigest() for _, content in traces.values()]
        # With the bounds in the key, a stopped trial can never stand in for a finished one, nor a
        # finished one tell a resumed search more than the first attempt would have learnt.
        identity = msgspec.json.encode([code, scenario.as_table(), digests, bounds])
        return cls(sha256(identity).hexdigest(), code, source.name, source.table, traces, bounds)


def _read_trace(path: Path) -> tuple[str, bytes]:
    try:
        return path.name, path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def compute(job: Job) -> Trial:
    """Runs in a worker."""
    if job.code != code_fingerprint():
        raise CouldNotRun(
            "a worker runs other code than this search; "
            "give it the same fleetdrill, Python and libraries, and restart it"
        )
    started_s = thread_time()
    with TemporaryDirectory(prefix="fleetdrill-") as folder:
        paths = {key: Path(folder, key, name) for key, (name, _) in job.traces.items()}
        for key, path in paths.items():
            path.parent.mkdir()
            path.write_bytes(job.traces[key][1])
        source = Source(job.name, job.table).with_settings({k: str(p) for k, p in paths.items()})
        try:
            trial = _play(source, job.bounds)
        except BadInput as error:
            raise BadInput(str(error).replace(f"{folder}/", "")) from None
    trial.cpu_s = round(thread_time() - started_s, 3)
    return trial


def _play(source: Source, bounds: Bounds) -> Trial:
    try:
        result = run_drill(source, Options(on_world=lambda world: EarlyStop(world, bounds))).result
    except CannotWin as stop:
        return Trial(
            settings={},
            seed=source.scenario().seed,
            verdict="stopped",
            stopped_by=stop.clause,
            stopped_because=str(stop),
        )
    return Trial(
        settings={},
        seed=source.scenario().seed,
        verdict=result.verdict,
        peak_messages_per_s=result.metrics.peak_messages_per_s,
        history_complete_s=result.metrics.history_complete_s,
        clauses=result.clauses,
        metrics=result.metrics,
    )
