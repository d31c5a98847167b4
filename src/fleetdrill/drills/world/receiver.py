"""What a world asks of a receiver that stands in for our backend."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.broker.transport import Transport
from fleetdrill.checks.evidence import Evidence
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.world.observer import Observer
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.wire.topics import Topics


class Receiver(Transport, Protocol):
    """Devices connect through it, so that it knows who sent each message."""

    topics: Topics

    @property
    def oldest_arrival_s(self) -> float:
        """When the oldest message that it has yet to store arrived; infinite if there is none."""

    def fit(self, observer: Observer, tasks: asyncio.TaskGroup) -> None:
        """Meet the devices that the observer watches, before their time starts."""

    async def run(self) -> None:
        """Take messages until cancelled."""

    def when_draining(self, device: Device, action: Callable[[], object]) -> None:
        """Act when old readings next come from that device."""

    def evidence(self, truth: DeviceTruth) -> tuple[Evidence, DeviceHistory]: ...

    def notes(self) -> Sequence[str]: ...


# From the way to the broker, the drill's UTC, and the capacity of the scenario's backend.
NewReceiver = Callable[[Transport, Callable[[], float], Capacity], Receiver]
