"""Relays alone, for real devices on a bench, and the table of the outages that they played."""

import asyncio
import csv
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TextIO

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.descriptors import raise_descriptor_limit
from fleetdrill.broker.dial import explain
from fleetdrill.drills.gateway.phases import absences_of, phases_of
from fleetdrill.drills.gateway.relay import LinkState, Relay, reach
from fleetdrill.drills.gateway.stages import MAX_COPIES
from fleetdrill.drills.scenario.faults import Blackhole, Outage
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.units import iso_time

_LAST_PORT = 65_535


def relay_bench(
    scenario: Scenario,
    devices: Sequence[str],
    broker: BrokerAddress,
    listen: BrokerAddress,
    table: Path,
    say: Callable[[str], object],
) -> None:
    """Relay until SIGINT or SIGTERM. Each device has a port, from `listen`'s on; 0 is any."""
    for number, fault in enumerate(scenario.faults):
        if not isinstance(fault, Outage | Blackhole):
            raise BadInput(f"faults.{number}: a relay plays outage and blackhole, not {fault.kind}")
        if fault.during:
            raise BadInput(
                f"faults.{number}.during: a relay alone cannot tell when a device drains"
            )
    wanted = scenario.device_count
    if wanted > MAX_COPIES:
        raise BadInput(f"{wanted:,} devices; the limit for a relay is {MAX_COPIES}")
    if devices and not len(set(devices)) == len(devices) == wanted:
        raise BadInput(
            f"the scenario has {wanted} devices, so give --device {wanted} different names"
        )
    if listen.port + wanted - 1 > _LAST_PORT:
        raise BadInput(f"--port {listen.port} leaves no room for {wanted} ports")
    plan = Plan(scenario)
    plan.ids = list(devices) or plan.ids
    raise_descriptor_limit()
    asyncio.run(_Bench(plan, say).run(broker, listen, table))


class _Bench:
    def __init__(self, plan: Plan, say: Callable[[str], object]) -> None:
        self._plan, self._say = plan, say

    async def run(self, broker: BrokerAddress, listen: BrokerAddress, table: Path) -> None:
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        await _try_broker(broker)
        async with AsyncExitStack() as stack:
            relays = [
                await stack.enter_async_context(
                    Relay(broker, group.link, listen.host, listen.port and listen.port + index)
                )
                for index, group in enumerate(self._plan.groups)
            ]
            try:
                file = stack.enter_context(table.open("x", encoding="utf-8", newline=""))
            except OSError as error:
                raise BadInput(
                    f"cannot write {table}: {error.strerror}; name a new file with --outages"
                ) from None
            _write_row(file, "device", "start", "end")
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, stopped.set)
            for device, relay in zip(self._plan.ids, relays, strict=True):
                self._say(f"{device}: listening on {listen.url_host}:{relay.port}")
            async with asyncio.TaskGroup() as tasks:
                playing = tasks.create_task(self._play_all(relays, file))
                await stopped.wait()
                playing.cancel()

    async def _play_all(self, relays: Sequence[Relay], file: TextIO) -> None:
        start_s = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for index, relay in enumerate(relays):
                tasks.create_task(self._play(index, relay, start_s, file))
        self._say("The faults are over. Relaying until stopped, so that the devices can drain.")

    async def _play(self, index: int, relay: Relay, start_s: float, file: TextIO) -> None:
        device = self._plan.ids[index]
        for absence in absences_of(self._plan.hits_on(index)):
            phases = phases_of(absence, None)
            await asyncio.sleep(start_s + phases[0].start_s - time.monotonic())
            self._say(f"{device}: cut off at {(away := iso_time(time.time()))}")
            try:
                for phase in phases:
                    relay.set_state(phase.link)
                    await asyncio.sleep(start_s + phase.end_s - time.monotonic())
            except asyncio.CancelledError:
                # It has no return from which `sla` could count.
                self._say(
                    f"{device}: still cut off, so its outage since {away} is not in the table"
                )
                raise
            relay.set_state(LinkState.UP, phases[-1].ends_in_reset)
            _write_row(file, device, away, back := iso_time(time.time()))
            self._say(f"{device}: back at {back}")


async def _try_broker(broker: BrokerAddress) -> None:
    """A wrong address would otherwise be an outage that is in no table."""
    try:
        (await reach(broker)).close()
    except OSError as error:
        raise CouldNotRun(f"cannot reach {broker}: {explain(error)}") from None


def _write_row(file: TextIO, *cells: str) -> None:
    csv.writer(file).writerow(cells)
    file.flush()
