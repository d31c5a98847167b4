"""Playing a scenario against the user's backend: the past at a jump, then true speed."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from math import inf
from random import Random

from fleetdrill.broker.transport import BrokerLimit
from fleetdrill.drills.judging.evidence import holds_all_before, received_by, truth_of
from fleetdrill.drills.outside.external_transport import ExternalTransport
from fleetdrill.drills.outside.preparation import OutsideDrill
from fleetdrill.drills.outside.throughput import SendLog
from fleetdrill.drills.outside.translating_modem import OWN_TOPICS, TranslatingModem, Translation
from fleetdrill.drills.recorder.recorder import Recorder
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.designs import Designs
from fleetdrill.drills.world.ending import Condition, drained, has_recovered, has_sent_before
from fleetdrill.drills.world.fleet import halt, start_fleet
from fleetdrill.drills.world.injection import Injector
from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.drills.world.simulation import Ending, FleetWorld, first_leaf, sparingly
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.wire.messages import Tempo

_LOOK_EVERY_S = 0.25
_FIRST_LEAD_S = 0.3
# By then compiled firmware has sent something that the listener must be able to read.
_READABLE_WITHIN_S = 60.0

OnWorld = Callable[[FleetWorld], object]


@dataclass(kw_only=True)
class OutsideWorld(FleetWorld):
    """A fleet whose broker and backend are the user's."""

    drill: OutsideDrill
    translation: Translation
    transport: ExternalTransport
    sends: SendLog
    # Hears what compiled firmware sends, which cannot say so itself.
    listener: Recorder | None
    is_in_the_present: bool = False
    # How long devices wait for a backend or a broker that has stopped answering.
    patience_s: float = inf
    has_given_up: bool = False
    # The most that the drill's clock and the machine's were seen to differ.
    skew_s: float = 0.0

    @property
    def start_s(self) -> float:
        return self.scenario.start.timestamp()


class _Overrun(Exception):
    """Playing the past took longer than the lead that it was given."""


def play(
    drill: OutsideDrill, on_world: OnWorld, patience_s: float | None
) -> tuple[OutsideWorld, Ending]:
    """`on_world` is called once the world is built and before its time starts."""
    asyncio.run(drill.transport().try_logins())
    # Clocks are set at the first boot, so "now" is chosen before the past has been played.
    lead_s = _FIRST_LEAD_S + drill.scenario.device_count * drill.now_s * 1e-7
    while True:
        began_s = time.time()
        start = datetime.fromtimestamp(began_s + lead_s - drill.now_s, UTC)
        try:
            with asyncio.Runner(loop_factory=DrillLoop) as runner:
                return runner.run(_play(drill, start, on_world, patience_s or inf))
        except ExceptionGroup as group:
            if not group.subgroup(_Overrun):
                raise first_leaf(group) from None
        # Nothing has been sent yet, so beginning again does no harm.
        lead_s = 1.5 * (time.time() - began_s)


async def _play(
    drill: OutsideDrill, start: datetime, on_world: OnWorld, patience_s: float
) -> tuple[OutsideWorld, Ending]:
    async with AsyncExitStack() as stack:
        transport = drill.transport()
        stack.push_async_callback(transport.aclose)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        world = _build(drill, start, transport, tasks)
        world.patience_s = patience_s
        stack.callback(halt, world.devices)
        on_world(world)
        await _reach_the_present(world)
        if not world.is_in_the_present:
            raise _Overrun
        ending = await _run_to_the_end(world)
    return world, ending


def _build(
    drill: OutsideDrill, start: datetime, transport: ExternalTransport, tasks: asyncio.TaskGroup
) -> OutsideWorld:
    loop, plan, start_s = asyncio.get_running_loop(), drill.plan, start.timestamp()
    assert isinstance(loop, DrillLoop)
    scenario = drill.scenario.model_copy(update={"start": start})
    payload_format, parts, backend = drill.payload_format, drill.parts, scenario.backend

    def utc_s() -> float:
        return start_s + loop.time()

    listener = None
    if any(group.firmware.binary for group in scenario.all_groups):
        listener = Recorder(scenario, payload_format, drill.plugins, transport, utc_s)
    if isinstance(designs := parts.firmware_of, Designs):
        parts = replace(parts, firmware_of=replace(designs, client_id=payload_format.client_id))
    hardware = scenario
    if payload_format.table.devices or drill.roster.logins:
        # The same ids with the same readings could pass on an earlier run's rows.
        hardware = scenario.model_copy(update={"seed": int(drill.run_id, 16)})
    cloud, observer = (
        Cloud(listener or transport, utc_s, scenario.cloud),
        Observer(loop, scenario.sla),
    )
    devices = start_fleet(hardware, plan, parts, OWN_TOPICS, cloud, Runs(), tasks)
    observer.watch(devices, plan.groups)
    sends, tempo = SendLog(), Tempo(1, backend.tempo, backend.jitter)
    caps_tempo = "tempo" in backend.model_fields_set
    translation = Translation(
        payload_format, tempo, observer.listeners.on_live, utc_s, caps_tempo, sends
    )
    for device, group in zip(devices, plan.groups, strict=True):
        if not group.firmware.binary:
            device.modem = TranslatingModem(device, group, translation, tasks)
    injector = Injector(plan, devices, None, Random(f"{scenario.seed}/flash"))
    injector.on_return = observer.note_return
    if listener:
        listener.listen(observer)
        injector.when_draining = listener.when_draining
    return OutsideWorld(
        scenario=scenario, plan=plan, loop=loop, cloud=cloud, devices=devices, observer=observer,
        injector=injector, drill=drill, translation=translation, transport=transport, sends=sends,
        listener=listener,
    )  # fmt: skip


def _reach_the_present(world: OutsideWorld) -> "asyncio.Future[None]":
    """From then on the drill's clock is the real one, if it got there in time."""
    reached: asyncio.Future[None] = world.loop.create_future()

    def arrive() -> None:
        # Writes are made in arrears, and those of the past must not slow the reconnects.
        for device in world.devices:
            device.settled_flash()
        early_s = world.start_s + world.drill.now_s - time.time()
        # Blocking, so that the drill's clock stands still while the real one catches up.
        time.sleep(max(early_s, 0))
        world.loop.holds += 1
        world.is_in_the_present = early_s >= 0
        reached.set_result(None)

    world.loop.call_at(world.drill.now_s, arrive)
    return reached


async def _run_to_the_end(world: OutsideWorld) -> Ending:
    scenario, loop, devices, injector = world.scenario, world.loop, world.devices, world.injector
    await _wait_until([lambda: not injector.waiting], world, inf)
    over_s = max(injector.over_s, scenario.at_least)
    await _wait_until([lambda: False], world, over_s)
    has_sent = sparingly(partial(_has_sent, world), loop)

    def is_back(watch: Watch) -> bool:
        if (by_its_word := has_recovered(watch, world.observer)) is not None:
            return by_its_word
        return has_sent(watch.index, watch.back_s or 0.0, True)

    deadline_s = max(over_s, injector.over_s + scenario.longest_wait_s)
    recoveries = [partial(is_back, watch) for watch in world.observer.watches.values()]
    in_time = await _wait_until(recoveries, world, deadline_s, may_give_up=True)
    # A device that the outage spared may still be waiting for its turn to switch on.
    await _wait_until([lambda: all(device.boots for device in devices)], world, inf)
    ending = Ending.now(world, [(loop.time(), 0.0)])
    world.cut_off_s, has_sent = ending.at_s, sparingly(partial(_has_sent, world), loop)
    endings: list[Condition] = []
    for index, device in enumerate(devices):
        if has_sent_before(device, 0.0) is None:
            endings.append(partial(has_sent, index, ending.at_s, False))
        else:
            device.shut_down()
            endings.append(drained(device))
    if in_time:
        await _wait_until(endings, world, loop.time() + scenario.longest_wait_s, may_give_up=True)
    if world.listener:
        world.sends.last_progress_s = world.start_s + loop.time()
    # Their backend really got the last blocks too, so those count as load.
    ending.arrivals = world.cloud.arrivals.by_second()
    ending.slip_s = max(loop.slip_s, world.skew_s)
    return ending


def _has_sent(world: OutsideWorld, index: int, before_s: float, and_live: bool) -> bool:
    assert world.listener
    if not world.devices[index].boots:
        return False
    if world.loop.time() > world.drill.now_s + _READABLE_WITHIN_S:
        world.listener.refuse_if_unreadable()
    truth = truth_of(world, index, world.loop.time())
    evidence, _ = received_by(world.listener, world.devices[index], truth)
    return holds_all_before(world, evidence, before_s, and_live)


def _is_unanswered(world: OutsideWorld) -> bool:
    """Whether devices have been waiting in vain, for an ack or for the broker, for too long."""
    quiet_since_s = max(world.sends.last_progress_s - world.start_s, world.injector.over_s)
    long_ago_s = world.loop.time() - world.patience_s
    if quiet_since_s > long_ago_s:
        return False
    modems = (device.modem for device in world.devices)
    return (world.transport.refusing_since_s or inf) < long_ago_s or any(
        isinstance(modem, TranslatingModem) and modem.awaits_an_answer for modem in modems
    )


async def _wait_until(
    conditions: Iterable[Condition],
    world: OutsideWorld,
    deadline_s: float,
    may_give_up: bool = False,
) -> bool:
    loop, waiting = world.loop, list(conditions)
    while (waiting := [holds for holds in waiting if not holds()]) and loop.time() < deadline_s:
        await asyncio.sleep(_LOOK_EVERY_S)
        world.skew_s = max(world.skew_s, abs(time.time() - world.start_s - loop.time()))
        if diagnosis := world.transport.hang_ups.diagnosis:
            raise BrokerLimit(diagnosis)
        if may_give_up and _is_unanswered(world):
            world.has_given_up = True
            return False
    return not waiting
