"""Small virtual drills, with the world and the store left open to look at."""

from dataclasses import dataclass
from pathlib import Path

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import create_store
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.judging.judge import DrillJudge
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.trials.playing import Trials, worst_wear
from fleetdrill.drills.world.designs import default_firmware
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.signals import load_replays
from fleetdrill.drills.world.simulation import Setup, fleet_settings, simulate


@dataclass
class Drill:
    world: object
    ending: object
    store: object
    trials: list

    def __post_init__(self):
        self.judge()

    def judge(self):
        judge = DrillJudge(self.world, self.ending)
        judge.read_store(self.store)
        self.result, self.details = judge.outcome(self.trials, [], name="test")
        self.metrics = self.result.metrics
        self.clauses = {clause.name: clause for clause in self.result.clauses}
        self.failed = {name for name, clause in self.clauses.items() if clause.verdict == "fail"}
        return self

    def history(self, device="dev-000001"):
        return device_history(self.store.ledgers(device), self.store.settings)

    def gaps(self):
        return [gap for ledger in self.history().ledgers for gap in ledger.gaps]

    def assert_whole(self):
        metrics = self.metrics
        assert self.result.verdict == "pass", [
            c for c in self.result.clauses if c.verdict != "pass"
        ]
        assert (
            metrics.readings_stored + metrics.readings_lost_to_power_cuts == metrics.readings_taken
        )


def fault(kind, at="10m", lasts="1h", **keys):
    return {"kind": kind, "at": at, "lasts": lasts, **keys}


def drill(
    *faults,
    devices=2,
    prepare=None,
    trials=False,
    firmware_of=default_firmware,
    runs=None,
    **tables,
):
    """Whoever listens in gets every live message alone, unless `runs` says otherwise."""
    table = {"faults": list(faults), **tables}
    table["fleet"] = {"devices": devices, **table.get("fleet", {})}
    scenario = Source("test", table).scenario()
    store = create_store(None, "test", fleet_settings(scenario))
    parts = Parts(load_replays(scenario, Path()), firmware_of)

    def get_ready(world):
        if prepare and runs is None:
            world.steadiness.hold()
        if prepare:
            prepare(world)

    setup = Setup(
        parts=parts, prepare=get_ready, makes_runs=runs is not False, has_arrived=has_arrived
    )
    world, ending = simulate(scenario, store, setup)
    played = Trials(scenario, world.plan, parts, worst_wear(world)).play() if trials else []
    return Drill(world, ending, store, played)


class Tap:
    """Another client of the in-memory broker. It hears everything, and can publish."""

    def __init__(self, *sends):
        self.sends = sends
        self.heard = []

    def __call__(self, world):
        self.world = world
        self._task = world.loop.create_task(self._connect())
        for at_s, topic, payload in self.sends:
            world.loop.call_at(at_s, self.publish, topic, payload)

    async def _connect(self):
        self._connection = await self.world.network.transport.connect(
            "tap", self._hear, lambda: None
        )
        await self._connection.subscribe("#")

    def _hear(self, topic, payload):
        self.heard.append((self.world.loop.time(), topic.split("/", 2)[2], payload))

    def publish(self, topic, payload):
        self._connection.publish(f"{self.world.topics.prefix}/{topic}", payload)

    def times_s(self, ending, after_s=0):
        return [at_s for at_s, topic, _ in self.heard if topic.endswith(ending) and at_s >= after_s]

    def payloads(self, ending):
        return [payload for _, topic, payload in self.heard if topic.endswith(ending)]
