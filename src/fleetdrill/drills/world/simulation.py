"""Playing a scenario from the first boot to the last acknowledgement."""

import asyncio
import gc
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from random import Random

from fleetdrill.backend.alarms import AlarmEngine, PageEverything
from fleetdrill.backend.backend import Backend, BackendConfig
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.store import Store
from fleetdrill.drills.scenario.plan import Plan, device_id
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world import injection
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.device import Device, limits_of
from fleetdrill.drills.world.ending import (
    KEEPING_UP_S,
    LOOK_EVERY_S,
    drained,
    recovered,
    wait_until,
)
from fleetdrill.drills.world.fleet import start_fleet
from fleetdrill.drills.world.network import Network, Route, open_network
from fleetdrill.drills.world.observer import Observer
from fleetdrill.drills.world.servers import Servers, open_servers
from fleetdrill.drills.world.service import Service
from fleetdrill.firmware_sim.cloud import Cloud
from fleetdrill.firmware_sim.fridge import Replay
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.topics import Topics

RUN_TOPIC_ROOT = "fleetdrill-runs"


def new_run_id() -> str:
    """Never seeded, so that no run can pass on the topics or rows of another."""
    return secrets.token_hex(6)


@dataclass
class World:
    """Everything in a drill under way."""

    scenario: Scenario
    plan: Plan
    loop: DrillLoop
    topics: Topics
    network: Network
    cloud: Cloud
    service: Service
    devices: list[Device]
    observer: Observer
    servers: Servers


@dataclass
class Ending:
    """The meters when the sensors stopped, before the last open blocks were sealed and sent."""

    at_s: float
    arrivals_by_second: dict[int, int]
    lags_s: list[tuple[float, float]]
    flash_writes: list[int]
    data_bytes: list[int]
    slip_s: float = 0.0


@dataclass(frozen=True)
class Setup:
    route: Route = field(default_factory=Route)
    replays: Mapping[str, Replay] = field(default_factory=dict)
    # Called once the world is built and before its time starts.
    prepare: Callable[[World], object] | None = None
    queue_url: str | None = None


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
    plan, topics = Plan(scenario), Topics(f"{RUN_TOPIC_ROOT}/{store.fleet}")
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
        config = _backend_config(scenario, plan, topics)
        service = Service(
            lambda: Backend(
                config, network.transport, servers.storage(), utc_s, observer.listeners
            ),
            store,
            config.capacity,
            network.brokers,
            tasks,
        )
        cloud = Cloud(network.transport, **vars(scenario.cloud))
        devices = start_fleet(scenario, plan, setup.replays, topics, cloud, utc_s, tasks)
        observer.watch(devices, plan)
        injection.schedule(plan.hits, devices, service, Random(f"{scenario.seed}/flash"), loop)
        world = World(
            scenario, plan, loop, topics, network, cloud, service, devices, observer, servers
        )
        if setup.prepare:
            setup.prepare(world)

        ending = await _run_to_the_end(world)
        ending.slip_s = max(network.slip_s(), servers.longest_commit_s)
        service.stop_backend()
        for device in devices:
            if device.running:
                device.running.task.cancel()
    return world, ending


def _backend_config(scenario: Scenario, plan: Plan, topics: Topics) -> BackendConfig:
    table = scenario.backend
    by_group = {group.name: limits_of(group) for group in scenario.all_groups}
    for_strangers = by_group[plan.groups[0].name]
    limits: dict[str, Limits] = defaultdict(lambda: for_strangers)
    limits.update((device_id(at), by_group[group.name]) for at, group in enumerate(plan.groups))
    return BackendConfig(
        topics,
        limits.__getitem__,
        tempo_per_s=table.tempo,
        tempo_busy_per_s=table.tempo_busy,
        jitter_s=table.jitter,
        fresh_within_s=scenario.sla.fresh_within,
        alarm_engine=PageEverything if table.stale_alarms == "page" else AlarmEngine,
        capacity=Capacity(
            table.messages_per_s, table.readings_per_s, Random(f"{scenario.seed}/store")
        ),
    )


async def _run_to_the_end(world: World) -> Ending:
    scenario, loop, service = world.scenario, world.loop, world.service
    await asyncio.sleep(max(scenario.faults_over_s, scenario.at_least) - loop.time())
    deadline_s = max(
        scenario.at_least + LOOK_EVERY_S, scenario.faults_over_s + scenario.longest_wait_s
    )
    recoveries = map(recovered, world.observer.watches.values())
    in_time = await wait_until(recoveries, service, deadline_s, KEEPING_UP_S)

    lags_s = [
        *world.observer.lags_s,
        (loop.time(), service.backend.lag_s if service.backend else 0),
    ]
    ending = Ending(
        loop.time(),
        world.cloud.arrivals_by_second(),
        lags_s,
        [device.settled_flash().writes for device in world.devices],
        [device.modem.data_bytes for device in world.devices],
    )
    for device in world.devices:
        device.stop_sampling()
    if in_time:
        await wait_until(
            map(drained, world.devices), service, loop.time() + scenario.longest_wait_s
        )
    return ending
