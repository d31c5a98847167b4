"""Carrying out faults. They act on link, power, flash and servers, never on firmware or backend."""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from fleetdrill.backend.capacity import Slowdown
from fleetdrill.drills.scenario import faults
from fleetdrill.drills.scenario.plan import Hit
from fleetdrill.drills.world.device import Device
from fleetdrill.drills.world.service import Service

Step = tuple[float, Callable[[], object]]


def schedule(
    hits: Sequence[Hit],
    devices: Sequence[Device],
    service: Service | None,
    rng: Random,
    loop: AbstractEventLoop,
) -> None:
    for hit in hits:
        if hit.device is None:
            assert service, "a fault on a service that the drill does not run"
            steps = _on_service(hit, service, devices)
        else:
            steps = _on_device(hit, devices[hit.device], rng)
        for at_s, step in steps:
            loop.call_at(at_s, step)


def _on_device(hit: Hit, device: Device, rng: Random) -> list[Step]:
    _, _, start_s, end_s = hit
    modem = device.modem
    match hit.fault:
        case faults.Outage():
            return [(start_s, modem.cut), (end_s, modem.restore)]
        case faults.Blackhole():
            return [(start_s, modem.start_swallowing), (end_s, modem.stop_swallowing)]
        case faults.MessageLoss(rate=rate):
            start, stop = partial(modem.start_losing, rate), partial(modem.stop_losing, rate)
            return [(start_s, start), (end_s, stop)]
        case faults.PowerCut(rtc=rtc):
            return [(start_s, partial(device.cut_power, rtc)), (end_s, device.restore_power)]
        case faults.FlashWipe():
            return [(start_s, device.wipe), (end_s, device.restore_power)]
        case faults.BitRot(bits=bits):
            moments_s = [rng.uniform(start_s, end_s) for _ in range(bits)]
            return [(at_s, lambda: device.settled_flash().rot(rng)) for at_s in moments_s]
        case faults.FlashWear(share=share):
            sectors = device.flash.sectors
            worn = rng.sample(range(sectors), round(share * sectors))
            return [(start_s, lambda: device.settled_flash().worn.update(worn))]
        case faults.Excursion():
            return []  # the fridge was built knowing it
    raise AssertionError(f"no way to inject {hit.fault.kind}")


def _on_service(hit: Hit, service: Service, devices: Sequence[Device]) -> list[Step]:
    _, _, start_s, end_s = hit

    def stop_broker() -> None:
        service.stop_broker()
        for device in devices:  # sleeping through it stands for the dials that would be refused
            device.modem.cut()

    def start_broker() -> None:
        service.start_broker()
        for device in devices:
            device.modem.restore()

    match hit.fault:
        case faults.BrokerRestart():
            return [(start_s, stop_broker), (end_s, start_broker)]
        case faults.BackendCrash():
            return [(start_s, service.stop_backend), (end_s, service.start_backend)]
        case faults.BackendRestore(backup_age=age_s):
            label = object()
            return [
                (max(0.0, start_s - age_s), partial(service.take_backup, label)),
                (start_s, service.stop_backend),
                (end_s, partial(service.restore_backup, label)),
                (end_s, service.start_backend),
            ]
        case faults.BackendSlow(factor=factor, delay=delay_s, fail_rate=fail_rate):
            slowdown, slowdowns = Slowdown(factor, delay_s, fail_rate), service.capacity.slowdowns
            return [
                (start_s, partial(slowdowns.append, slowdown)),
                (end_s, partial(slowdowns.remove, slowdown)),
            ]
    raise AssertionError(f"no way to inject {hit.fault.kind}")
