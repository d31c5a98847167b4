"""Carrying out faults. They act on link, power, flash and servers, never on firmware or backend."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from random import Random

from fleetdrill.backend.capacity import Slowdown
from fleetdrill.drills.scenario import faults
from fleetdrill.drills.scenario.plan import Hit, Plan
from fleetdrill.drills.world.fleet import line_of
from fleetdrill.drills.world.service import Service
from fleetdrill.firmware_sim.hardware.clocks import RTC_RESET_MS
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.wire.topics import HISTORY

Action = Callable[[], object]
Step = tuple[float, Action]

# So long before a fault, samples go one at a time: by then every run has arrived and is stored.
NOTICE_S = 5.0
# No chain of flash operations takes longer.
_LONGEST_WRITE_S = 1.0
# A fault that waits for a write or a drain strikes anyway after this long.
_LONGEST_WAIT_S = 4 * 3600.0


def _nothing(*_: object) -> None:
    pass


class Injector:
    def __init__(
        self, plan: Plan, devices: Sequence[Device], service: Service | None, rng: Random
    ) -> None:
        self._plan = plan
        self._devices = devices
        self._service = service
        self._rng = rng
        self._loop = asyncio.get_running_loop()
        # Called when a device is back, or the service.
        self.on_return: Callable[[Hit], object] = _nothing
        # Called when a fault begins to wait for its moment. What it returns is called at the end.
        self.on_waiting: Callable[[], Action] = lambda: _nothing
        # For a receiver that knows a drain by other means than our topics.
        self.when_draining: Callable[[Device, Action], object] = _nothing
        self.waiting = 0
        self.over_s = 0.0
        for hit in plan.hits:
            self._schedule(hit)

    def _schedule(self, hit: Hit) -> None:
        fault, call_at = hit.fault, self._loop.call_at
        if isinstance(fault, faults.Absence) and fault.during:
            self.waiting += 1
            call_at(max(0.0, hit.start_s - NOTICE_S), self._wait_for_the_moment, hit)
            return
        if hit.device is None:
            assert self._service, "a fault on a service that the drill does not run"
            steps = _on_service(hit, self._service, self._devices)
        else:
            device = self._devices[hit.device]
            steps = self._on_device(hit, device)
            if isinstance(fault, faults.Absence | faults.MessageLoss):
                # A write can only be torn if it is made on time, in the dark too.
                notice = device.watch if isinstance(fault, faults.PowerCut) else device.hurry
                steps.insert(0, (max(0.0, hit.start_s - NOTICE_S), partial(notice, 1)))
                steps.insert(2, (hit.start_s, partial(notice, -1)))
            if isinstance(fault, faults.PowerCut):
                fail = partial(self._fail_power_at, device, hit.start_s)
                steps.insert(1, (max(0.0, hit.start_s - _LONGEST_WRITE_S), fail))
        self._play(hit, steps)

    def _play(self, hit: Hit, steps: Sequence[Step]) -> None:
        self.over_s = max(self.over_s, hit.end_s)
        for at_s, step in steps:
            self._loop.call_at(at_s, step)
        if isinstance(hit.fault, faults.Absence | faults.Interruption):
            self._loop.call_at(hit.end_s, self._note_return, hit)

    def _note_return(self, hit: Hit) -> None:
        self.on_return(hit)

    def _fail_power_at(self, device: Device, at_s: float) -> None:
        device.flash.fail_power_at(at_s, self._loop.time, self._rng)

    def _wait_for_the_moment(self, hit: Hit) -> None:
        assert isinstance(hit.fault, faults.Absence)
        assert hit.device is not None
        device, loop, lasts_s = self._devices[hit.device], self._loop, hit.end_s - hit.start_s
        during, has_struck, sent = hit.fault.during, False, 0
        done = self.on_waiting()
        # In the dark, a write is only seen when it happens if samples come one at a time.
        stop_watching = device.watch() if during == "write" else _nothing

        def strike() -> None:
            nonlocal has_struck
            if has_struck:
                return
            has_struck = True
            if during == "write":
                device.flash.keep_power()
                device.on_torn_write = None
            else:
                device.modem.on_publish = None
            hit.start_s, hit.end_s = loop.time(), loop.time() + lasts_s
            steps = self._on_device(hit, device)
            self._play(hit, [*steps, (hit.start_s, stop_watching), (hit.end_s, done)])
            self.waiting -= 1

        def count_history(topic: str, _: bytes) -> None:
            nonlocal sent
            sent += topic.endswith(HISTORY)
            if sent == 2:
                strike()

        def arm() -> None:
            if during == "write":
                is_unlucky = hit.device in self._plan.unlucky
                device.flash.fail_power_in_a_write(
                    0.5 if is_unlucky else self._rng.random(), self._rng
                )
                device.on_torn_write = strike
            else:
                device.modem.on_publish = count_history
                self.when_draining(device, strike)

        loop.call_at(hit.start_s, arm)
        others = (h for h in self._plan.hits_on(hit.device) if isinstance(h.fault, faults.Outage))
        dark_until_s = max(
            (h.end_s for h in others if h.start_s <= hit.start_s and h is not hit), default=0.0
        )
        group = self._plan.groups[hit.device]
        if during == "write":
            block_s = group.firmware.block_every + group.sample_every
            loop.call_at(max(hit.start_s + block_s, dark_until_s - lasts_s), strike)
        else:
            loop.call_at(
                max(hit.start_s, dark_until_s) + group.firmware.jitter + _LONGEST_WAIT_S, strike
            )

    def _on_device(self, hit: Hit, device: Device) -> list[Step]:
        start_s, end_s, rng = hit.start_s, hit.end_s, self._rng
        match hit.fault:
            case faults.Outage():
                return [(start_s, device.modem.cut), (end_s, device.modem.restore)]
            case faults.Blackhole(ending=ending):
                reset = [(end_s, device.modem.lose_session)] * (ending == "reset")
                return [
                    (start_s, device.modem.start_swallowing),
                    *reset,
                    (end_s, device.modem.stop_swallowing),
                ]
            case faults.MessageLoss(rate=rate):
                return [
                    (start_s, partial(device.modem.start_losing, rate)),
                    (end_s, partial(device.modem.stop_losing, rate)),
                ]
            case faults.PowerCut(rtc=rtc):
                return [(start_s, partial(_cut_power, device, rtc)), (end_s, device.restore_power)]
            case faults.FlashWipe():
                return [(start_s, device.wipe), (end_s, device.restore_power)]
            case faults.BadTimeSync(offset=offset_s):
                return [
                    (start_s, partial(_mislead, device, offset_s, True)),
                    (end_s, partial(_mislead, device, offset_s, False)),
                ]
            case faults.BitRot(bits=bits):
                moments_s = [rng.uniform(start_s, end_s) for _ in range(bits)]
                rot = partial(_rot, device, rng)
                return [(at_s, rot) for at_s in moments_s]
            case faults.FlashWear(share=share):
                sectors = device.flash.sectors
                worn = rng.sample(range(sectors), round(share * sectors))
                return [(start_s, lambda: device.settled_flash().worn.update(worn))]
            case faults.Excursion() | faults.ProbeFailure():
                return []  # the signals were built knowing it
        raise AssertionError(f"no way to inject {hit.fault.kind}")


def _rot(device: Device, rng: Random) -> None:
    device.settled_flash().rot(rng)


def _cut_power(device: Device, rtc: str | datetime) -> None:
    if isinstance(rtc, datetime):
        device.cut_power(round(rtc.timestamp() * 1000))
    else:
        device.cut_power({"kept": None, "reset": RTC_RESET_MS, "stale": device.rtc_ms}[rtc])
    device.flash.keep_power()


def _mislead(device: Device, offset_s: float, begins: bool) -> None:
    line = line_of(device)
    offsets_s = list(line.time_offsets_s)
    (offsets_s.append if begins else offsets_s.remove)(offset_s)
    line.time_offsets_s = tuple(offsets_s)
    device.modem.announce_time()


def _on_service(hit: Hit, service: Service, devices: Sequence[Device]) -> list[Step]:
    start_s, end_s = hit.start_s, hit.end_s

    def stop_broker() -> None:
        for device in devices:  # sleeping through it stands for the dials that would be refused
            device.modem.cut()
        service.stop_broker()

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
