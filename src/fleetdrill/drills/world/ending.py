"""When a drill may stop. This takes the devices' word; the audit that follows does not."""

import asyncio
from collections.abc import Callable, Iterable
from math import inf

from fleetdrill.drills.world.device import Device
from fleetdrill.drills.world.observer import Watch
from fleetdrill.drills.world.service import Service

# Looking only at whole multiples makes runs over different transports end at the same moment.
LOOK_EVERY_S = 30.0
# While live data flows, a backend that keeps up always has a little in hand.
KEEPING_UP_S = 2.0

Condition = Callable[[], bool]


def recovered(watch: Watch) -> Condition:
    """The device has been seen since its last return, and has sent all it took before that."""
    goal: int | None = None

    def holds() -> bool:
        nonlocal goal
        boot = watch.device.running
        if not watch.returns or not boot:
            return boot is not None
        firmware = boot.firmware
        if (
            goal is None
            and boot.sampler.time_of(firmware.recorder.sealed) >= watch.returns[-1].at_s
        ):
            goal = firmware.log.sendable_end
        return goal is not None and firmware.log.released >= goal and watch.awaited_s == inf

    return holds


def drained(device: Device) -> Condition:
    def holds() -> bool:
        boot = device.running
        return boot is None or boot.firmware.log.released >= boot.firmware.log.sendable_end

    return holds


async def wait_until(
    conditions: Iterable[Condition], service: Service, deadline_s: float, lag_allowed_s: float = 0.0
) -> bool:
    """Whether each condition came to hold in time, and the backend stored what it had by then."""
    loop = asyncio.get_running_loop()
    waiting, sent_by_s = list(conditions), inf
    while loop.time() < deadline_s:
        await asyncio.sleep(min(_next_look_s(loop.time()), deadline_s + 1e-6) - loop.time())
        waiting = [holds for holds in waiting if not holds()]
        if not waiting and service.backend:
            sent_by_s = min(sent_by_s, loop.time())
            if service.backend.oldest_arrival_s > sent_by_s - lag_allowed_s:
                return True
    return False


def _next_look_s(now_s: float) -> float:
    return ((now_s + 1) // LOOK_EVERY_S + 1) * LOOK_EVERY_S
