"""Playing a scenario from the first boot to the last acknowledgement."""

import asyncio
import gc
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from random import Random

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fleetdrill.backend.alarms import AlarmEngine, PageEverything
from fleetdrill.backend.backend import Backend, BackendConfig
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.store import Store
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.designs import limits_of
from fleetdrill.drills.world.ending import (
    KEEPING_UP_S,
    LOOK_EVERY_S,
    Condition,
    drained,
    has_recovered,
    has_sent_before,
    next_look_s,
    wait_until,
)
from fleetdrill.drills.world.fleet import Parts, halt, line_of, start_fleet
from fleetdrill.drills.world.injection import NOTICE_S, Injector
from fleetdrill.drills.world.network import Network, Route, open_network
from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.drills.world.receiver import Receiver
from fleetdrill.drills.world.servers import Servers, open_servers
from fleetdrill.drills.world.service import Service
from fleetdrill.drills.world.steadiness import Steadiness
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.topics import Topics

RUN_TOPIC_ROOT = "fleetdrill-runs"


def new_run_id() -> str:
    """Never seeded, so that no run can pass on the topics or rows of another."""
    return secrets.token_hex(6)


@dataclass(kw_only=True)
class FleetWorld:
    """The devices' side of a drill under way."""

    scenario: Scenario
    plan: Plan
    loop: DrillLoop
    cloud: Cloud
    devices: list[Device]
    observer: Observer
    injector: Injector
    # When the drill stopped owing readings.
    cut_off_s: float | None = None

    def progress(self) -> float:
        """About what share of the devices have recovered."""
        some = self.devices[:: len(self.devices) // 200 + 1]
        watches = [self.observer.watches[device.id] for device in some]
        return sum(bool(has_recovered(watch, self.observer)) for watch in watches) / len(some)


@dataclass(kw_only=True)
class World(FleetWorld):
    """With the broker and the backend that the drill runs itself."""

    topics: Topics
    network: Network
    service: Service
    servers: Servers
    steadiness: Steadiness
    # What stands in for our backend, if anything does.
    receiver: Receiver | None = None


@dataclass(repr=False)  # asyncio spells out its main task's result, which for this is slow
class Ending:
    """The meters when the sensors stopped, before the last open blocks were sealed and sent."""

    at_s: float
    arrivals: tuple[NDArray[np.int64], NDArray[np.int64]]  # each second with any, and how many
    lags_s: list[tuple[float, float]]
    flash_writes: list[int]
    data_bytes: list[int]
    slip_s: float = 0.0

    @classmethod
    def now(cls, world: FleetWorld, lags_s: list[tuple[float, float]]) -> "Ending":
        return cls(
            world.loop.time(),
            world.cloud.arrivals.by_second(),
            lags_s,
            [device.settled_flash().writes for device in world.devices],
            [line_of(device).data_bytes for device in world.devices],
        )


@dataclass(frozen=True)
class Setup:
    route: Route = field(default_factory=Route)
    parts: Parts = field(default_factory=Parts)
    # Called once the world is built and before its time starts.
    prepare: Callable[[World], object] | None = None
    queue_url: str | None = None
    # False makes every run one sample long, which changes nothing but the time taken.
    makes_runs: bool = True
    # In place of the scenario's own.
    plan: Plan | None = None
    capacity: Capacity | None = None
    # Whether all that a device took before a moment has arrived, and if asked a fresh reading after
    # it. It is asked only about firmware that cannot say so itself.
    has_arrived: Callable[[World, int, float, bool], bool] = lambda *_: False


def fleet_settings(scenario: Scenario) -> FleetSettings:
    backend, limit_s = scenario.backend, scenario.sla.time_error
    settings = FleetSettings(backend.timestamps, backend.max_drift_ppm, max_age_s=backend.max_age)
    return settings if limit_s is None else replace(settings, device_error_s=limit_s)


def simulate(scenario: Scenario, store: Store, setup: Setup) -> tuple[World, Ending]:
    with _rare_collections(), asyncio.Runner(loop_factory=DrillLoop) as runner:
        try:
            return runner.run(_play(scenario, store, setup))
        except ExceptionGroup as group:
            raise first_leaf(group) from None


def first_leaf(error: Exception) -> Exception:
    return first_leaf(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A fleet is many long-lived objects, and walking them often finds nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(2_000_000, 5, 5)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


async def _play(scenario: Scenario, store: Store, setup: Setup) -> tuple[World, Ending]:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, DrillLoop)
    plan, topics = setup.plan or Plan(scenario), Topics(f"{RUN_TOPIC_ROOT}/{store.fleet}")
    start_s, now_s = scenario.start.timestamp(), loop.time

    def utc_s() -> float:
        return start_s + now_s()

    async with AsyncExitStack() as stack:
        servers = await stack.enter_async_context(
            open_servers(store, setup.queue_url, setup.route.virtual, loop)
        )
        network = await stack.enter_async_context(open_network(setup.route, plan, topics, loop))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        observer = Observer(loop, scenario.sla)
        config = _backend_config(scenario, plan, topics, setup.capacity)
        new_receiver = setup.parts.new_receiver
        receiver = new_receiver(network.transport, utc_s, config.capacity) if new_receiver else None
        topics = receiver.topics if receiver else topics
        service = Service(
            lambda: (
                receiver
                or Backend(config, network.transport, servers.storage(), utc_s, observer.listeners)
            ),
            store,
            config.capacity,
            network.brokers,
            tasks,
        )
        cloud, runs = (
            Cloud(receiver or network.transport, utc_s, scenario.cloud),
            Runs(setup.makes_runs),
        )
        devices = start_fleet(scenario, plan, setup.parts, topics, cloud, runs, tasks)
        stack.callback(halt, devices)
        observer.watch(devices, plan.groups)
        if receiver:
            receiver.fit(observer, tasks)
        takes_runs = setup.route.virtual and not receiver
        steadiness = Steadiness(scenario, plan, runs, takes_runs, devices, cloud, service, observer)
        injector = Injector(plan, devices, service, Random(f"{scenario.seed}/flash"))
        injector.on_return = lambda hit: steadiness.note_returns(observer.note_return(hit))
        injector.on_waiting = steadiness.hold
        if receiver:
            injector.when_draining = receiver.when_draining
        world = World(
            scenario=scenario, plan=plan, loop=loop, cloud=cloud, devices=devices,
            observer=observer, injector=injector, topics=topics, network=network, service=service,
            servers=servers, steadiness=steadiness, receiver=receiver,
        )  # fmt: skip
        if setup.prepare:
            setup.prepare(world)

        ending = await _run_to_the_end(world, setup)
        ending.slip_s = max(network.slip_s(), servers.longest_commit_s)
        service.stop_backend()
    return world, ending


def _backend_config(
    scenario: Scenario, plan: Plan, topics: Topics, capacity: Capacity | None
) -> BackendConfig:
    table = scenario.backend
    by_group = {group.name: limits_of(group) for group in scenario.all_groups}
    for_strangers = by_group[plan.groups[0].name]
    limits: dict[str, Limits] = defaultdict(lambda: for_strangers)
    limits.update((plan.ids[at], by_group[group.name]) for at, group in enumerate(plan.groups))
    return BackendConfig(
        topics,
        limits.__getitem__,
        tempo_per_s=table.tempo,
        tempo_busy_per_s=table.tempo_busy,
        jitter_s=table.jitter,
        fresh_within_s=scenario.sla.fresh_within,
        alarm_engine=PageEverything if table.stale_alarms == "page" else AlarmEngine,
        capacity=capacity
        or Capacity(table.messages_per_s, table.readings_per_s, Random(f"{scenario.seed}/store")),
    )


def sparingly(
    has_arrived: Callable[[int, float, bool], bool], loop: DrillLoop
) -> Callable[[int, float, bool], bool]:
    """Each asking audits a device, so after a no it waits a fifth of the time waited so far."""
    from_s = not_before_s = loop.time()

    def ask(index: int, before_s: float, and_live: bool) -> bool:
        nonlocal not_before_s
        if loop.time() < not_before_s:
            return False
        if not (answer := has_arrived(index, before_s, and_live)):
            not_before_s = loop.time() + (loop.time() - from_s) / 5
        return answer

    return ask


async def _run_to_the_end(world: World, setup: Setup) -> Ending:
    scenario, loop, service, injector = world.scenario, world.loop, world.service, world.injector
    await asyncio.sleep(max(injector.over_s, scenario.at_least) - loop.time())
    while injector.waiting or loop.time() < injector.over_s:
        await asyncio.sleep(next_look_s(loop.time()) - loop.time())

    has_arrived = sparingly(partial(setup.has_arrived, world), loop)

    def is_back(watch: Watch) -> bool:
        if (by_its_word := has_recovered(watch, world.observer)) is not None:
            return by_its_word
        return has_arrived(watch.index, watch.back_s or 0.0, True)

    deadline_s = max(scenario.at_least + LOOK_EVERY_S, injector.over_s + scenario.longest_wait_s)
    recoveries = [partial(is_back, watch) for watch in world.observer.watches.values()]
    in_time = await wait_until(recoveries, service, deadline_s, KEEPING_UP_S)
    world.steadiness.hold()
    await asyncio.sleep(NOTICE_S)

    lag_s = service.backend.lag_s if service.backend else 0
    ending = Ending.now(world, [*world.observer.lags_s, (loop.time(), lag_s)])
    world.cut_off_s = ending.at_s
    endings: list[Condition] = []
    has_arrived = sparingly(partial(setup.has_arrived, world), loop)
    for index, device in enumerate(world.devices):
        # A firmware that offers no shutdown goes on sampling, and what follows is not judged.
        if has_sent_before(device, 0.0) is None:
            endings.append(partial(has_arrived, index, ending.at_s, False))
        else:
            device.shut_down()
            endings.append(drained(device))
    if in_time or any(device.running and device.running.is_sampling for device in world.devices):
        await wait_until(endings, service, loop.time() + scenario.longest_wait_s)
    return ending
