"""One verdict on the user's backend: its store is exported during the drill, and then audited."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from threading import Event, Thread
from typing import Self, TypeVar

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.result import Outcome, Result
from fleetdrill.checks.run_folder import ALARMS, EXPORT, TRUTH
from fleetdrill.checks.truth import DeviceTruth, read_truth
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.outside.play import OutsideWorld
from fleetdrill.drills.outside.throughput import note_on
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.simulation import FleetWorld
from fleetdrill.end_to_end.merge import merged
from fleetdrill.end_to_end.snapshots import Exports, Snapshot
from fleetdrill.end_to_end.table_command import CommandFailed, TableCommand
from fleetdrill.errors import BadInput
from fleetdrill.exports.audit.alarms import Alarms, read_alarms
from fleetdrill.exports.audit.fleet import Audit, NoRowsOfTheRun, needs_of
from fleetdrill.tables.options import TableOptions
from fleetdrill.units import show_duration

_Table = TypeVar("_Table")

_SHORTEST_GAP_S, _LONGEST_GAP_S = 0.5, 30.0
# How long a store that is whole must stay as it is, since a double comes after its first copy.
_STILL_FOR_S = 2.0
_TRIES = 3


@dataclass(frozen=True)
class StoreAccess:
    """What the command line says of the user's store."""

    export: TableCommand
    alarms: TableCommand | None
    settle_s: float
    table: TableOptions
    tolerance: float | None
    # Its messages may quote the command, so they are for the user alone.
    on_error: Callable[[str], object]


def drill_and_audit(access: StoreAccess, source: Source, options: Options) -> Outcome:
    assert options.folder
    with _StoreWatch(access, options.folder, options.on_progress) as watch:

        def on_fleet(world: FleetWorld) -> None:
            options.on_fleet(world)
            watch.on_world(world)

        drilled = run_drill(source, replace(options, on_fleet=on_fleet, settle_s=access.settle_s))
        return watch.verdict(drilled, read_truth(options.folder / TRUTH, lambda _: {}))


class _StoreWatch:
    """Give it the drill's world when that is built, and the drill's outcome when it is over."""

    def __init__(
        self, access: StoreAccess, folder: Path, on_progress: Callable[[str], object]
    ) -> None:
        self._access, self._folder, self._on_progress = access, folder, on_progress
        self._world: OutsideWorld | None = None
        self._drill_ended, self._cancelled = Event(), Event()
        self._thread = Thread(target=self._export_during_the_drill)
        self._failures: list[CommandFailed] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._drill_ended.set()
        self._thread.join()

    def on_world(self, world: FleetWorld) -> None:
        """A drill that could not play its past in time builds another."""
        assert isinstance(world, OutsideWorld)
        access, plan = self._access, world.plan
        needs = needs_of([c for group in world.scenario.all_groups for c in group.all_channels])
        self._exports = Exports(
            access.export, self._folder / EXPORT, needs, access.table, world.drill.run_id,
            set(plan.ids), world.start_s + world.drill.now_s,
        )  # fmt: skip
        self._returns_s = [
            world.start_s + back_s
            for index in range(len(plan.ids))
            for _, back_s in plan.absences(index)
        ]
        self._world = world

    def _export_during_the_drill(self) -> None:
        while not (self._world and self._world.is_in_the_present):
            if self._drill_ended.wait(0.05):
                return
        gap_s = _SHORTEST_GAP_S
        while not self._drill_ended.wait(gap_s):
            began_s = time.time()
            try:
                snapshot = self._exports.take(self._cancelled)
                self._failures.clear()
            except CommandFailed as failure:
                snapshot = None
                if not self._failures and not self._cancelled.is_set():
                    self._access.on_error(f"{failure}. It will be tried again.")
                self._failures.append(failure)
            has_times = bool(snapshot and snapshot.export and not snapshot.arrived_between_s)
            # Their store rests for as long as the export took.
            ended_s = snapshot.ended_s if snapshot else time.time()
            rest_s = max(ended_s - began_s, self._gap_s(inf if has_times else None))
            gap_s = max(0.0, ended_s + rest_s - time.time())

    def _gap_s(self, waited_s: float | None = None) -> float:
        """A tenth of the time since the last return, so no bound is much wider than that."""
        assert self._world
        now_s = time.time()
        if waited_s is None:
            returns_s = (back_s for back_s in self._returns_s if back_s <= now_s)
            waited_s = now_s - max(returns_s, default=self._exports.from_s)
        fresh_s = self._world.scenario.sla.fresh_within
        gap_s = min(waited_s / 10, _LONGEST_GAP_S, fresh_s / 4, self._access.settle_s / 2)
        return max(_SHORTEST_GAP_S, gap_s)

    def verdict(self, drilled: Outcome, truths: Iterable[DeviceTruth]) -> Outcome:
        """A command that fails leaves the drill's own result, which passes nothing of the store."""
        self._drill_ended.set()
        self._thread.join()
        audit = Audit(drilled.result, truths, tolerance=self._access.tolerance)
        try:
            snapshot, until_s, notes = self._settled(audit, drilled.result)
            if not self._exports.has_printed:
                raise CommandFailed(f"{self._access.export.name} never printed anything")
            alarms, failure = self._alarms()
            audited = self._audited(audit, snapshot, until_s, alarms)
        except CommandFailed as error:
            self._name_the_failure(drilled.result, error, "the store")
            return drilled
        outcome = merged(drilled, audited)
        result = outcome.result
        result.notes[:0] = notes
        if failure:
            self._name_the_failure(result, failure, "the alarms")
            _leave_undecided(result, failure)
        self._measure_throughput(result, drilled.result)
        return outcome

    def _name_the_failure(self, result: Result, failure: CommandFailed, unseen: str) -> None:
        self._access.on_error(f"error: {failure}")
        result.caveats.append(f"{unseen} could not be seen: {failure.summary}")
        if result.verdict == "pass":
            result.verdict = "inconclusive"

    def _settled(self, audit: Audit, run: Result) -> tuple[Snapshot, float, list[str]]:
        """The last export, until when it has seen the store, and why it was the last."""
        assert self._world
        exports, settle_s, world = self._exports, self._access.settle_s, self._world
        limit_s = (
            inf if world.scenario.sla.history_within is None else world.scenario.sla.history_within
        )
        limit_s += run.slip_s
        last_send_s = max(world.sends.last_progress_s, exports.from_s)
        # Alarm rules may run well behind the store.
        still_for_s = world.scenario.sla.fresh_within if self._access.alarms else _STILL_FOR_S
        while True:
            snapshot = self._with_retries(lambda: exports.take(self._cancelled))
            result = self._audited(audit, snapshot, snapshot.began_s).result
            still_s = snapshot.began_s - max(exports.grew_at_s, last_send_s)
            is_whole = _absent(result) <= _absent(run)
            if is_whole and still_s >= min(still_for_s, settle_s):
                return snapshot, inf, []
            if still_s >= settle_s:
                note = f"The store had not grown for {show_duration(settle_s)}, so it was judged."
                return snapshot, inf, [note]
            is_late = any(
                c.name == "history_within" and c.verdict == "fail" for c in result.clauses
            )
            due_s = (max(self._returns_s, default=inf) if is_late else last_send_s) + limit_s
            if not is_whole and snapshot.began_s >= due_s:
                return snapshot, snapshot.began_s, ["History was overdue, so the store was judged."]
            self._on_progress(
                f"the store holds {snapshot.readings:,} of {run.metrics.readings_taken:,} "
                f"readings, and has not grown for {show_duration(round(max(0, still_s)))}"
            )
            left_s = (min(still_for_s, settle_s) if is_whole else settle_s) - still_s
            spent_s = time.time() - snapshot.began_s
            time.sleep(max(0.0, min(max(self._gap_s(), spent_s), left_s - spent_s)))

    def _with_retries(self, take: Callable[[], _Table]) -> _Table:
        """A command that has worked gets the time to settle, since its store may be restarting."""
        patience_s = self._access.settle_s if self._exports.has_printed else 0.0
        deadline_s, failures = time.monotonic() + patience_s, self._failures
        while True:
            is_spent = len(failures) >= _TRIES or any(each.has_hung for each in failures)
            if is_spent and time.monotonic() >= deadline_s and failures[-1].has_hung:
                raise failures[-1]
            try:
                table = take()
            except CommandFailed as failure:
                failures.append(failure)
                if len(failures) >= _TRIES and time.monotonic() >= deadline_s:
                    raise
                self._on_progress(f"trying again: {failure}")
                time.sleep(self._gap_s())
            else:
                failures.clear()
                return table

    def _alarms(self) -> tuple[Alarms | None, CommandFailed | None]:
        if not (command := self._access.alarms):
            return None, None

        def take() -> Alarms:
            command.print_to(self._folder / ALARMS, self._exports.run_id, self._cancelled)
            try:
                return read_alarms(self._folder / ALARMS, self._access.table)
            except BadInput as error:
                summary = f"what {command.name} printed cannot be read"
                raise CommandFailed(summary, str(error)) from None

        for _ in range(_TRIES):
            try:
                return take(), None
            except CommandFailed as error:
                failure = error
            if failure.has_hung:
                break
            time.sleep(_SHORTEST_GAP_S)
        return None, failure

    def _audited(
        self, audit: Audit, snapshot: Snapshot, until_s: float, alarms: Alarms | None = None
    ) -> Outcome:
        try:
            return audit.judge(snapshot.export, alarms, until_s, snapshot.arrived_between_s)
        except NoRowsOfTheRun:
            outcome = audit.judge(None, alarms, until_s)
            outcome.result.notes.append("The export holds rows, but none of this run's devices.")
            return outcome
        except BadInput as error:
            summary = f"what {self._access.export.name} printed cannot be audited"
            raise CommandFailed(summary, str(error)) from None

    def _measure_throughput(self, result: Result, run: Result) -> None:
        """The store's own word comes before that of its acks."""
        assert self._world
        if _absent(result) <= _absent(run) and not result.metrics.readings_duplicated:
            found = self._world.sends.throughput_by_rows(*self._exports.growth())
            if found and (found.saturated_s or not run.throughput):
                earlier = run.throughput and note_on(run.throughput)
                result.throughput = found
                result.notes = [*(note for note in result.notes if note != earlier), note_on(found)]


def _absent(result: Result) -> int:
    metrics = result.metrics
    return (metrics.readings_missing or 0) + (metrics.readings_lost_to_power_cuts or 0)


def _leave_undecided(result: Result, failure: CommandFailed) -> None:
    for clause in result.clauses:
        if RULES[clause.name].needs == Fact.PAGES and clause.limit is not None:
            clause.verdict, clause.detail = "inconclusive", failure.summary
