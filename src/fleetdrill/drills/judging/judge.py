"""Auditing a whole fleet, and giving the verdict."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.backend.store import Store
from fleetdrill.checks.clauses import Figures
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Details, Outcome, TrialResult
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.judging.device_files import clock_time, console_of
from fleetdrill.drills.judging.evidence import received, truth_of
from fleetdrill.drills.judging.meters import read_meters
from fleetdrill.drills.judging.timeline import TimelineBuilder, load_of
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.world.network import Route
from fleetdrill.drills.world.simulation import Ending, FleetWorld, World
from fleetdrill.units import show_duration

OnTruth = Callable[[DeviceTruth], object]


class FleetJudge(Judge):
    """The judge, fed from a world that has been played to its end."""

    def __init__(
        self,
        world: FleetWorld,
        ending: Ending,
        played: str = "drill",
        contract: Contract | None = None,
    ) -> None:
        super().__init__(contract or world.scenario.sla, played)
        self._world, self._ending = world, ending
        self._timeline = TimelineBuilder(world.scenario, ending, world.observer.tempos)
        self.load, self.slip_s = load_of(ending), ending.slip_s

    def add_device(self, index: int, evidence: Evidence, history: DeviceHistory) -> None:
        measured = self.add(evidence)
        read_meters(measured.figures, self._world, self._ending, index, history)
        if console_of(device := self._world.devices[index]):
            measured.figures.crashes = len(device.crashes)
            for crash in device.crashes[:1]:
                measured.figures.first_crash = f"first at {clock_time(crash.at_s)}: {crash}"
        self._timeline.add(measured, len(evidence.series[0].channels))

    @property
    def groups(self) -> Mapping[str, Figures]:
        indices = members(self._world.scenario)
        return {name: self.figures[at.start : at.stop] for name, at in indices.items()}

    def outcome(
        self, trials: Sequence[TrialResult], caveats: Sequence[str], **fields: Any
    ) -> Outcome:
        scenario = self._world.scenario
        groups = self.groups if scenario.groups else {}
        fields |= {"seed": scenario.seed, "scenario": scenario.as_table()}
        result = self.result(groups, trials, caveats, **fields)
        return Outcome(result, Details(self._timeline.build(), self.figures))


class DrillJudge(FleetJudge):
    """Of a world whose receiver is ours, and can be read."""

    def __init__(
        self, world: World, ending: Ending, played: str = "drill", contract: Contract | None = None
    ) -> None:
        super().__init__(world, ending, played, contract)
        self._received = partial(received, world)

    def read_store(self, store: Store, on_truth: OnTruth = lambda _: None) -> None:
        for index in range(len(self._world.devices)):
            truth = truth_of(self._world, index, self._world.cut_off_s)
            evidence, history = self._received(store, index, truth)
            on_truth(truth)
            self.add_device(index, evidence, history)


def _real_capacity(world: World, store: Store, route: Route) -> list[str]:
    servers = world.servers
    real = ["Redis"] * servers.has_queue + ["PostgreSQL"] * (store.db.product == "PostgreSQL")
    if not real:
        return []
    if route.virtual:
        return [f"The data really passed through {' and '.join(real)}, but took none of the time."]
    note = f"The capacity of {' and '.join(real)} was real: that time came on top of the model's."
    if servers.is_store_timed:
        note += f" The longest real commit took {show_duration(servers.longest_commit_s)}."
    return [note]


def notes_on(world: World, store: Store, route: Route) -> list[str]:
    backend, cloud = world.scenario.backend, world.cloud
    notes = [
        f"The links and the backend's capacity ({backend.messages_per_s:,g} messages/s, "
        f"{backend.readings_per_s:,g} readings/s) were modelled.",
        *_real_capacity(world, store, route),
    ]
    if world.receiver:
        notes = ["The links were modelled.", *world.receiver.notes()]
    if not route.virtual and not route.runs_at_true_speed:
        notes.append(
            "The clock jumped, so the broker's own timers and rate limits were not tested."
        )
    counts = {
        "connections were refused by the cloud's limit": cloud.refused_connects,
        "messages were over the cloud's limit": cloud.limited_messages,
        "messages could not be decoded and were set aside": len(store.set_aside()),
    }
    return notes + [f"{count:,} {what}." for what, count in counts.items() if count]
