"""Building a scenario's devices."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random

import numpy as np

from fleetdrill.drills.scenario.faults import Excursion
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.world.device import Design, Device
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.cloud import Cloud
from fleetdrill.firmware_sim.fridge import Replay, Spoilage
from fleetdrill.wire.topics import Topics

LONGEST_STAGGER_S = 300.0
HOTTEST_CELSIUS = 300


def load_replays(scenario: Scenario, folder: Path) -> dict[str, Replay]:
    """The trace of each group that has one."""
    return {
        group.name: _load_replay(group, folder / group.trace)
        for group in scenario.all_groups
        if group.trace
    }


def _load_replay(group: Group, path: Path) -> Replay:
    from fleetdrill.tables.trace import read_trace  # slow to import

    trace = read_trace(path)
    if np.abs(trace.values).max() > HOTTEST_CELSIUS:
        raise BadInput(f"{path}: a probe reads no further than ±{HOTTEST_CELSIUS} °C")
    seconds = trace.seconds
    if seconds is None:
        seconds = np.arange(len(trace.values), dtype=np.float64) * group.sample_every
    return Replay(seconds, trace.values, trace.input.how_read())


def stagger_s(group: Group) -> float:
    """How long a group's devices take to switch on."""
    return min(group.sample_every, LONGEST_STAGGER_S)


def start_fleet(
    scenario: Scenario,
    plan: Plan,
    replays: Mapping[str, Replay],
    topics: Topics,
    cloud: Cloud,
    utc_s: Callable[[], float],
    tasks: asyncio.TaskGroup,
) -> list[Device]:
    """Devices switch on one by one over a sampling period, so that they do not sample in step."""
    loop = asyncio.get_running_loop()
    designs = {g.name: Design.of(g, topics, replays.get(g.name)) for g in scenario.all_groups}
    devices = []
    for index, group in enumerate(plan.groups):
        spoilage = [
            Spoilage(hit.start_s, hit.end_s, hit.fault.celsius, hit.fault.probe)
            for hit in plan.hits_on(index)
            if isinstance(hit.fault, Excursion)
        ]
        rng = Random(f"{scenario.seed}/device/{index}")
        device = Device(plan.ids[index], designs[group.name], rng, spoilage, cloud, utc_s, tasks)
        on_at_s = rng.uniform(0, stagger_s(group))
        loop.call_at(plan.late_starts_s.get(index, 0.0) + on_at_s, device.restore_power)
        devices.append(device)
    return devices
