"""What each device's sensors give: its group's channels, their traces, and the faults on them."""

from collections.abc import Mapping
from pathlib import Path
from random import Random

import numpy as np

from fleetdrill.drills.scenario.channels import count_of
from fleetdrill.drills.scenario.faults import Excursion, ProbeFailure
from fleetdrill.drills.scenario.plan import Plan, overridden
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.hardware.signals import Override, Replay, Signals
from fleetdrill.wire.channels import Channel

# By group, and then by channel.
Replays = Mapping[str, Mapping[int, Replay]]


def load_replays(scenario: Scenario, folder: Path) -> Replays:
    return {
        group.name: {
            at: _load_replay(folder / trace, group.all_channels[at], group.sample_every)
            for at, trace in group.traces.items()
        }
        for group in scenario.all_groups
    }


def _load_replay(path: Path, channel: Channel, period_s: float) -> Replay:
    from fleetdrill.tables.trace import read_trace  # slow to import

    trace = read_trace(path, unit=channel.unit)
    try:
        count_of(channel, float(trace.values[np.abs(trace.values).argmax()]))
    except ValueError as error:
        raise BadInput(f"{path}: the channel {channel.name!r} {error}") from None
    seconds = trace.seconds
    if seconds is None:
        seconds = np.arange(len(trace.values), dtype=np.float64) * period_s
    return Replay(seconds, trace.values, trace.input.how_read())


def notes_on_replays(replays: Replays) -> list[str]:
    every = (replay for of_group in replays.values() for replay in of_group.values())
    return list(dict.fromkeys(note for replay in every for note in replay.notes))


def signals_of(
    plan: Plan, index: int, channels: tuple[Channel, ...], replays: Replays, rng: Random
) -> Signals:
    group: Group = plan.groups[index]
    counts: dict[int, dict[int, int]] = {}
    overrides = []
    for hit in plan.hits_on(index):
        if isinstance(hit.fault, Excursion | ProbeFailure):
            if id(hit.fault) not in counts:
                counts[id(hit.fault)] = overridden(hit.fault, group)
            overrides += [
                Override(hit.start_s, hit.end_s, *c) for c in counts[id(hit.fault)].items()
            ]
    return Signals(channels, rng, overrides, replays.get(group.name, {}))
