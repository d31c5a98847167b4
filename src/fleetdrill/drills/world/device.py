"""A device as the world sees it: hardware that outlives each boot of its firmware."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.board import RTC_RESET_MS, Board, Crystal, Rtc, Sampler
from fleetdrill.firmware_sim.cloud import Cloud
from fleetdrill.firmware_sim.config import FirmwareConfig
from fleetdrill.firmware_sim.firmware import Firmware
from fleetdrill.firmware_sim.flash import NorFlash
from fleetdrill.firmware_sim.fridge import Fridge, Replay, Spoilage
from fleetdrill.firmware_sim.link import Link
from fleetdrill.firmware_sim.modem import Modem
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.topics import Topics

Ending = Literal["power_cut", "wipe"]


def limits_of(group: Group) -> Limits:
    return Limits(group.low, group.high, group.alarm_after)


@dataclass(frozen=True)
class Design:
    """What the devices of one group share."""

    group: Group
    config: FirmwareConfig
    link: Link
    replay: Replay | None

    @classmethod
    def of(cls, group: Group, topics: Topics, replay: Replay | None) -> "Design":
        firmware, link = group.firmware, group.link
        config = FirmwareConfig(
            topics,
            limits_of(group),
            queue=firmware.queue,
            encoding=firmware.encoding,
            release_on=firmware.release_on,
            when_full=firmware.when_full,
            jitter_s=firmware.jitter,
            block_every_s=firmware.block_every,
            in_flight=firmware.in_flight,
            reconnect_max_s=firmware.reconnect_max,
            bytes_per_reading=firmware.bytes_per_reading,
            live_every_s=firmware.live_every,
            readings_per_message=firmware.readings_per_message,
            max_age_s=firmware.max_age,
        )
        return cls(group, config, Link(link.round_trip, link.up, link.down, link.attach), replay)


@dataclass(slots=True)
class Boot:
    firmware: Firmware
    sampler: Sampler
    task: asyncio.Task[None]
    ended_by: Ending | None = None


class Device:
    def __init__(
        self,
        device_id: str,
        design: Design,
        rng: Random,
        spoilage: Sequence[Spoilage],
        cloud: Cloud,
        utc_s: Callable[[], float],
        tasks: asyncio.TaskGroup,
    ) -> None:
        group = design.group
        self.id = device_id
        self.design = design
        self.rng = rng
        self.fridge = Fridge(group.probes, design.config.limits, rng, spoilage, design.replay)
        self.flash = NorFlash(group.firmware.flash_size)
        self.modem = Modem(design.link, cloud, rng, utc_s, group.firmware.keepalive)
        self.boots: list[Boot] = []
        self._loop = self.modem.loop
        self._tasks = tasks
        self._drift_ppm = rng.uniform(-group.drift_ppm, group.drift_ppm)
        self._rtc = Rtc(self._loop, self._drift_ppm, round(utc_s() * 1000))
        self._rtc_on_return_ms: int | None = None
        self._power_cuts = 1  # until it is first switched on

    @property
    def running(self) -> Boot | None:
        return None if self._power_cuts else self.boots[-1]

    def restore_power(self) -> None:
        self._power_cuts -= 1
        if self._power_cuts:
            return
        if self._rtc_on_return_ms is not None:
            self._rtc.set(self._rtc_on_return_ms)
            self._rtc_on_return_ms = None
        loop, group = self._loop, self.design.group
        crystal = Crystal(loop, self._drift_ppm, 0 if self.boots else round(group.uptime * 1000))
        sampler = Sampler(loop, self.fridge, crystal, round(group.sample_every * 1000))
        board = Board(self.id, loop, self.rng, self.flash, self._rtc, self.modem, crystal, sampler)
        firmware = Firmware(board, self.design.config)
        self.boots.append(Boot(firmware, sampler, self._tasks.create_task(firmware.run())))

    def cut_power(self, rtc: str = "kept", ending: Ending = "power_cut") -> None:
        if boot := self.running:
            boot.sampler.stop()
            boot.firmware.record()
            boot.ended_by = ending
            boot.task.cancel()
            if self.modem.session:
                self.modem.session.end()
        self._power_cuts += 1
        if rtc == "reset":
            self._rtc_on_return_ms = RTC_RESET_MS
        elif rtc == "stale" and self._rtc_on_return_ms is None:
            self._rtc_on_return_ms = self._rtc.read_ms()

    def wipe(self) -> None:
        self.cut_power(ending="wipe")
        self.flash.wipe()

    def settled_flash(self) -> NorFlash:
        """The flash, with every write that was due by now."""
        if boot := self.running:
            boot.firmware.record()
        return self.flash

    def stop_sampling(self) -> None:
        """End the drill's data: take no more samples, and seal the open block."""
        if boot := self.running:
            boot.sampler.stop()
            boot.firmware.record(seal=True)
