"""A trial's share of the backend."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from fleetdrill.backend.capacity import Capacity
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.traffic import Traffic


@dataclass
class Share(Capacity):
    """A part of the backend's rate, at the whole backend's grain.

    Merely slower commits would make one block look like a backend that is far behind. So each
    commit is as quick as ever, until the trial has used more than its share by a block a device.
    """

    of_messages: float = 1.0
    of_readings: float = 1.0
    burst_s: float = 0.0
    # Whether the share ever held a commit up.
    was_binding: bool = False
    _paid_until_s: float = 0.0

    @classmethod
    def of(cls, whole: Scenario, part: Scenario) -> "Share":
        backend, own, everyone = whole.backend, _Load.of(part), _Load.of(whole)
        share = cls(backend.messages_per_s, backend.readings_per_s)
        share.of_messages = _share(backend.messages_per_s, own.messages, everyone.messages)
        share.of_readings = _share(backend.readings_per_s, own.readings, everyone.readings)
        if part.device_count < whole.device_count:
            share.burst_s = share._cost_s(part.device_count, _readings_in_a_block_each(part))
        return share

    def _cost_s(self, messages: float, readings: float) -> float:
        return max(
            messages / self.messages_per_s / self.of_messages,
            readings / self.readings_per_s / self.of_readings,
        )

    def room(self, budget_s: float) -> tuple[float, float]:
        messages, readings = super().room(budget_s)
        credit_s = max(0.0, self.burst_s - self._debt_s()) / budget_s
        return messages * self.of_messages * (1 + credit_s), readings * self.of_readings * (
            1 + credit_s
        )

    def _debt_s(self) -> float:
        return max(0.0, self._paid_until_s - asyncio.get_running_loop().time())

    def write_s(self, messages: int, readings: int) -> float:
        cost_s = self._cost_s(messages, readings)
        debt_s = self._debt_s() + cost_s
        self._paid_until_s = asyncio.get_running_loop().time() + debt_s
        self.was_binding |= debt_s > self.burst_s > 0
        return max(min(cost_s, super().write_s(messages, readings)), debt_s - self.burst_s)


def bursts_s(scenario: Scenario) -> tuple[float, float]:
    """How long the backend takes over a live message from every device, and over a block."""
    whole = Capacity(scenario.backend.messages_per_s, scenario.backend.readings_per_s)
    live = sum(group.devices * group.probes for group in scenario.all_groups)
    devices, blocks = scenario.device_count, _readings_in_a_block_each(scenario)
    return whole.write_s(devices, live), whole.write_s(devices, blocks)


def _readings_in_a_block_each(scenario: Scenario) -> int:
    return sum(g.devices * g.probes * Traffic.of(g).samples_per_block for g in scenario.all_groups)


class _Load(NamedTuple):
    """What a fleet makes in a second: live, and for its history."""

    messages: tuple[float, float]
    readings: tuple[float, float]

    @classmethod
    def of(cls, scenario: Scenario) -> "_Load":
        fleet = [(group.devices, Traffic.of(group)) for group in scenario.all_groups]
        return cls(
            (sum(n * t.live_per_s for n, t in fleet), sum(n * t.history_per_s for n, t in fleet)),
            (
                sum(n * t.live_readings_per_s for n, t in fleet),
                sum(n * t.readings_per_s for n, t in fleet),
            ),
        )


def _share(rate: float, own: tuple[float, float], everyone: tuple[float, float]) -> float:
    """Its own live data, and its part of what the whole fleet's live data leaves for history."""
    (live, history), (all_live, all_history) = own, everyone
    if all_live >= rate:
        return live / all_live
    return (live + (rate - all_live) * history / all_history) / rate
