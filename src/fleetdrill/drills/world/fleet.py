"""Building a scenario's devices."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.world.cloud import Cloud, Line
from fleetdrill.drills.world.designs import FirmwareOf, default_firmware
from fleetdrill.drills.world.receiver import NewReceiver
from fleetdrill.drills.world.signals import Replays, signals_of
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.flash import NorFlash
from fleetdrill.firmware_sim.hardware.link import Link
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.wire.topics import Topics

LONGEST_STAGGER_S = 300.0


@dataclass(frozen=True)
class Parts:
    """What a fleet is built from, besides its scenario."""

    replays: Replays = field(default_factory=dict)
    firmware_of: FirmwareOf = default_firmware
    # In place of our backend.
    new_receiver: NewReceiver | None = None
    # Called with each trial's result and its devices.
    on_trial: Callable[[TrialResult, Sequence[Device]], object] = lambda *_: None


class _WorstLuck(Random):
    """The fastest crystal, the fridge whose readings pack worst, and the longest wait to dial."""

    def uniform(self, a: float, b: float) -> float:
        return b


def stagger_s(group: Group) -> float:
    """How long a group's devices take to switch on."""
    return min(group.sample_every, LONGEST_STAGGER_S)


def line_of(device: Device) -> Line:
    assert isinstance(device.modem.network, Line)
    return device.modem.network


def start_fleet(
    scenario: Scenario,
    plan: Plan,
    parts: Parts,
    topics: Topics,
    cloud: Cloud,
    runs: Runs,
    tasks: asyncio.TaskGroup,
) -> list[Device]:
    """Devices switch on one by one over a sampling period, so that they do not sample in step."""
    loop, utc_ms = asyncio.get_running_loop(), round(cloud.utc_s() * 1000)
    shared = {
        group.name: (
            parts.firmware_of(group, topics),
            group.all_channels,
            Link(group.link.round_trip, group.link.up, group.link.down, group.link.attach),
        )
        for group in scenario.all_groups
    }
    devices = []
    for index, group in enumerate(plan.groups):
        new_firmware, channels, link = shared[group.name]
        rng = (_WorstLuck if index in plan.unlucky else Random)(f"{scenario.seed}/device/{index}")
        signals = signals_of(plan, index, channels, parts.replays, rng)
        modem = Modem(link, Line(cloud, link.round_trip_s), rng, group.firmware.keepalive, tasks)
        device = Device(
            plan.ids[index],
            new_firmware,
            (signals, NorFlash(group.firmware.flash_size), modem),
            rng,
            runs,
            period_ms=round(group.sample_every * 1000),
            drift_ppm=rng.uniform(-group.drift_ppm, group.drift_ppm),
            utc_ms=utc_ms,
            uptime_ms=round(group.uptime * 1000),
        )
        on_at_s = rng.uniform(0, stagger_s(group))
        loop.call_at(plan.late_starts_s.get(index, 0.0) + on_at_s, device.restore_power)
        devices.append(device)
    return devices


def halt(devices: list[Device]) -> None:
    for device in devices:
        device.halt()
