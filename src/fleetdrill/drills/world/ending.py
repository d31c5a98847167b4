"""When a drill may stop. This takes the devices' word; the judge does not."""

import asyncio
from collections.abc import Callable, Iterable
from math import inf

from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.drills.world.service import Service
from fleetdrill.firmware_sim.hardware.device import Device

# Looking only at whole multiples makes runs over different transports end at the same moment.
LOOK_EVERY_S = 30.0
# While live data flows, a backend that keeps up always has a little in hand.
KEEPING_UP_S = 2.0

Condition = Callable[[], bool | None]


def has_sent_before(device: Device, time_s: float) -> bool | None:
    """Whether it says that it has sent all that it took before then; None if it cannot say."""
    if not (boot := device.running):
        return False
    return boot.firmware.has_sent(
        max(0, boot.sampler.taken_by(time_s - 2e-6)) if time_s > boot.sampler.first_s else 0
    )


def has_recovered(watch: Watch, observer: Observer) -> bool | None:
    """Whether it has been seen since its last return, and has sent all it took before that."""
    if watch.back_s is None:
        return watch.device.running is not None
    has_sent = has_sent_before(watch.device, watch.back_s)
    return has_sent and watch.device.id not in observer.awaited


def drained(device: Device) -> Condition:
    """For a device that has been shut down."""
    return lambda: not (boot := device.running) or bool(boot.firmware.has_sent(boot.sampler.end))


async def wait_until(
    conditions: Iterable[Condition], service: Service, deadline_s: float, lag_allowed_s: float = 0.0
) -> bool:
    """Whether each condition came to hold in time, and the backend stored what it had by then."""
    loop = asyncio.get_running_loop()
    waiting, sent_by_s = list(conditions), inf
    while loop.time() < deadline_s:
        await asyncio.sleep(min(next_look_s(loop.time()), deadline_s + 1e-6) - loop.time())
        while waiting and waiting[-1]():
            waiting.pop()
        if not waiting and service.stored_until_s > -inf:
            sent_by_s = min(sent_by_s, loop.time())
            if service.stored_until_s > sent_by_s - lag_allowed_s:
                return True
    return False


def next_look_s(now_s: float) -> float:
    return ((now_s + 1) // LOOK_EVERY_S + 1) * LOOK_EVERY_S
