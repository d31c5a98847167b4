"""Playing a scenario against the user's backend: the past at a jump, then true speed."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from math import inf
from random import Random
from typing import cast

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.drills.outside.external_transport import ExternalTransport
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.roster import Roster
from fleetdrill.drills.outside.translating_modem import OWN_TOPICS, Talk, TranslatingModem
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.ending import Condition, drained, has_recovered
from fleetdrill.drills.world.fleet import Parts, halt, start_fleet
from fleetdrill.drills.world.injection import Injector
from fleetdrill.drills.world.observer import Observer
from fleetdrill.drills.world.simulation import Ending, World
from fleetdrill.firmware_sim.hardware.board import Runs
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.wire.messages import Tempo

_LOOK_EVERY_S = 0.25
_FIRST_LEAD_S = 0.3


@dataclass(frozen=True)
class Script:
    scenario: Scenario
    plan: Plan
    # The moment of the plan at which the drill's clock meets the real one.
    now_s: float
    payload_format: PayloadFormat
    roster: Roster
    broker: BrokerAddress
    parts: Parts
    # Called once the world is built and before its time starts.
    prepare: Callable[[World], object] | None

    def transport(self) -> ExternalTransport:
        keepalive_s = min(group.firmware.keepalive for group in self.scenario.all_groups)
        return ExternalTransport(self.broker, self.payload_format, self.roster, keepalive_s)


@dataclass
class Stage:
    """A world without a backend of ours."""

    scenario: Scenario
    plan: Plan
    loop: DrillLoop
    cloud: Cloud
    devices: list[Device]
    observer: Observer
    modems: list[TranslatingModem]
    talk: Talk
    transport: ExternalTransport
    injector: Injector
    # The most that the drill's clock and the machine's were seen to differ.
    skew_s: float = 0.0

    @property
    def world(self) -> World:
        """For those parts of a drill that never look at its service or its network."""
        return cast(World, self)

    def progress(self) -> float:
        return World.progress(self.world)


class _Overrun(Exception):
    """Playing the past took longer than the lead that it was given."""


def play(script: Script) -> tuple[Stage, Ending]:
    asyncio.run(script.transport().try_logins())
    # Clocks are set at the first boot, so "now" is chosen before the past has been played.
    lead_s = _FIRST_LEAD_S + script.scenario.device_count * script.now_s * 1e-7
    while True:
        began_s = time.time()
        try:
            with asyncio.Runner(loop_factory=DrillLoop) as runner:
                return runner.run(_play(script, began_s + lead_s - script.now_s))
        except ExceptionGroup as group:
            if not group.subgroup(_Overrun):
                raise group.exceptions[0] from None
        # Nothing has been sent yet, so beginning again does no harm.
        lead_s = 1.5 * (time.time() - began_s)


async def _play(script: Script, start_s: float) -> tuple[Stage, Ending]:
    async with AsyncExitStack() as stack:
        transport = script.transport()
        stack.push_async_callback(transport.aclose)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stage = _build(script, datetime.fromtimestamp(start_s, UTC), transport, tasks)
        stack.callback(halt, stage.devices)
        if script.prepare:
            script.prepare(stage.world)
        if not await _reach_the_present(stage, script.now_s):
            raise _Overrun
        ending = await _run_to_the_end(stage)
    return stage, ending


def _build(
    script: Script, start: datetime, transport: ExternalTransport, tasks: asyncio.TaskGroup
) -> Stage:
    loop, plan, start_s = asyncio.get_running_loop(), script.plan, start.timestamp()
    assert isinstance(loop, DrillLoop)
    scenario = script.scenario.model_copy(update={"start": start})
    cloud = Cloud(transport, lambda: start_s + loop.time(), scenario.cloud)
    observer = Observer(loop, scenario.sla)
    built_in_tempo = Tempo(1, scenario.backend.tempo, scenario.backend.jitter)
    talk = Talk(script.payload_format, built_in_tempo, observer.listeners.on_live, cloud.utc_s)
    hardware = scenario
    if script.payload_format.table.devices or script.roster.logins:
        # The same ids with the same readings could pass on an earlier run's rows.
        hardware = scenario.model_copy(update={"seed": int(script.payload_format.run_id, 16)})
    devices = start_fleet(hardware, plan, script.parts, OWN_TOPICS, cloud, Runs(), tasks)
    modems = [
        TranslatingModem(device, group, talk, tasks)
        for device, group in zip(devices, plan.groups, strict=True)
    ]
    for device, modem in zip(devices, modems, strict=True):
        device.modem = modem
    observer.watch(devices, plan.groups)
    injector = Injector(plan, devices, None, Random(f"{scenario.seed}/flash"))
    injector.on_return = observer.note_return
    return Stage(scenario, plan, loop, cloud, devices, observer, modems, talk, transport, injector)


def _reach_the_present(stage: Stage, now_s: float) -> "asyncio.Future[bool]":
    """Whether the drill got there in time. From then on its clock is the real one."""
    in_time: asyncio.Future[bool] = stage.loop.create_future()

    def arrive() -> None:
        # Writes are made in arrears, and those of the past must not slow the reconnects.
        for device in stage.devices:
            device.settled_flash()
        early_s = stage.scenario.start.timestamp() + now_s - time.time()
        # Blocking, so that the drill's clock stands still while the real one catches up.
        time.sleep(max(early_s, 0))
        stage.loop.holds += 1
        in_time.set_result(early_s >= 0)

    stage.loop.call_at(now_s, arrive)
    return in_time


async def _run_to_the_end(stage: Stage) -> Ending:
    scenario, loop, devices = stage.scenario, stage.loop, stage.devices
    injector, observer = stage.injector, stage.observer
    await _wait_until([lambda: not injector.waiting], stage, inf)
    over_s = max(injector.over_s, scenario.at_least)
    await _wait_until([lambda: False], stage, over_s)
    deadline_s = max(over_s, injector.over_s + scenario.longest_wait_s)
    recoveries = [partial(has_recovered, watch, observer) for watch in observer.watches.values()]
    in_time = await _wait_until(recoveries, stage, deadline_s)
    # A device that the outage spared may still be waiting for its turn to switch on.
    await _wait_until([lambda: all(device.boots for device in devices)], stage, inf)
    ending = Ending.now(stage.world, [(loop.time(), 0.0)])
    for device in devices:
        device.shut_down()
    if in_time:
        await _wait_until(map(drained, devices), stage, loop.time() + scenario.longest_wait_s)
    # Their backend really got the last blocks too, so those count as load.
    ending.arrivals = stage.cloud.arrivals.by_second()
    ending.slip_s = max(loop.slip_s, stage.skew_s)
    return ending


async def _wait_until(conditions: Iterable[Condition], stage: Stage, deadline_s: float) -> bool:
    loop, waiting = stage.loop, list(conditions)
    while (waiting := [holds for holds in waiting if not holds()]) and loop.time() < deadline_s:
        await asyncio.sleep(_LOOK_EVERY_S)
        skew_s = time.time() - stage.scenario.start.timestamp() - loop.time()
        stage.skew_s = max(stage.skew_s, abs(skew_s))
    return not waiting
