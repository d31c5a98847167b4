"""Devices on the true clock, with their flash in files: killing the process is a power cut."""

import asyncio
import fcntl
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from random import Random

from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.credentials import Credentials, read_secret
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError, Callback, Connection, OnMessage, Will
from fleetdrill.drills.scenario.faults import DeviceFault
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.ending import drained
from fleetdrill.drills.world.fleet import Parts, start_fleet
from fleetdrill.drills.world.injection import Injector
from fleetdrill.drills.world.signals import load_replays
from fleetdrill.drills.world.simulation import first_leaf
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.file_flash import FileFlash
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.service.stopping import holds_within, on_stop_signal
from fleetdrill.wire.topics import Topics

_CAUGHT_UP_S = 0.005

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    broker: BrokerAddress
    topics: Topics
    flash_folder: Path
    # `device:password` lines; with None every device logs in as the environment says.
    passwords_file: Path | None = None
    backlog_s: float = 0.0
    lasts_s: float = inf


@dataclass(frozen=True)
class StoppedFleet:
    scenario: Scenario  # with its true start
    plan: Plan
    devices: list[Device]


def run_fleet(source: Source, site: Site, stop: Callable[[], bool] | None = None) -> StoppedFleet:
    """Sample for `lasts_s` or until `stop`, then wait for the last ack or a signal."""
    scenario = source.scenario()
    for number, fault in enumerate(scenario.faults):
        if not isinstance(fault, DeviceFault):
            raise BadInput(f"faults.{number}: a fleet alone cannot inject {fault.kind}")
    if scenario.outside is not None:
        raise BadInput("a scenario with [outside] is a drill: use fleetdrill run")
    with _claimed(site.flash_folder), asyncio.Runner(loop_factory=DrillLoop) as runner:
        if site.backlog_s and any(site.flash_folder.glob("*.flash")):
            raise BadInput(f"--backlog starts in the past, so {site.flash_folder} must be empty")
        try:
            return runner.run(_live(source, scenario, site, stop or (lambda: False)))
        except ExceptionGroup as group:
            raise first_leaf(group) from None


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another fleet is using {folder}; choose one with --flash") from None
        yield


async def _live(
    source: Source, scenario: Scenario, site: Site, stop: Callable[[], bool]
) -> StoppedFleet:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, DrillLoop)
    if any(group.firmware.binary for group in scenario.all_groups):
        raise BadInput("firmware.binary: compiled firmware runs only in a drill")
    signalled, plan = on_stop_signal(), Plan(scenario)
    start_s = time.time() - site.backlog_s
    # From a fixed seed, a new flash would draw an old generation and be taken for a replay.
    scenario = scenario.model_copy(
        update={"seed": secrets.randbits(63), "start": datetime.fromtimestamp(start_s, UTC)}
    )

    def utc_s() -> float:
        return start_s + loop.time()

    paho = PahoTransport(site.broker, _logins(site.passwords_file, plan.ids))
    cloud = Cloud(_ReportingTransport(paho), utc_s, scenario.cloud)
    parts, runs = Parts(load_replays(scenario, source.folder)), Runs()
    async with asyncio.TaskGroup() as tasks:
        devices = start_fleet(scenario, plan, parts, site.topics, cloud, runs, tasks)
        for device, group in zip(devices, plan.groups, strict=True):
            path = site.flash_folder / f"{device.id}.flash"
            device.flash = FileFlash(group.firmware.flash_size, path)
            device.modem.cut()
        Injector(plan, devices, None, Random())
        # The clock jumps through the backlog, and from the present on runs at true speed.
        while (behind_s := time.time() - utc_s()) > _CAUGHT_UP_S:
            await asyncio.sleep(behind_s)
            for device in devices if behind_s > 1 else ():
                device.settled_flash()
        with loop.held():
            # A kill must not lose what real firmware would have written by then.
            runs.when_silent = False
            for device in devices:
                device.catch_up()
                device.modem.restore()
            log.info("running", extra={"devices": len(devices), "broker": str(site.broker)})
            await holds_within(lambda: signalled.is_set() or stop(), site.lasts_s)
            for device in devices:
                device.shut_down()
            are_drained = [drained(device) for device in devices]
            await holds_within(lambda: signalled.is_set() or all(f() for f in are_drained), inf)
            for device in devices:
                device.halt()
            await asyncio.sleep(0)
            await paho.aclose()
    log.info("stopped", extra={"devices_with_a_backlog": sum(not f() for f in are_drained)})
    return StoppedFleet(scenario, plan, devices)


def _logins(path: Path | None, devices: list[str]) -> Callable[[str], Credentials] | None:
    if path is None:
        return None
    lines = read_secret(path, str(path)).splitlines()
    passwords: Mapping[str, str] = dict(line.partition(":")[::2] for line in lines)
    if unlisted := [device for device in devices if not passwords.get(device)]:
        raise BadInput(f"{path} has no line {unlisted[0]}:password")

    def login(client_id: str) -> Credentials:
        device = client_id.rpartition("/")[2]
        return Credentials(device, passwords[device])

    return login


class _ReportingTransport:
    """Firmware redials without a word, and its operator needs to know why."""

    def __init__(self, transport: PahoTransport) -> None:
        self._transport = transport
        self._health = ServerHealth()

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        try:
            connection = await self._transport.connect(client_id, on_message, on_lost, will)
        except BrokerError as error:
            self._health.report("broker", error)
            raise
        self._health.clear("broker")
        return connection
