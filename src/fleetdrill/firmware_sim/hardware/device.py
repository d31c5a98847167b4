"""A device as the world sees it: hardware that outlives each boot of its firmware."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.clocks import Counter, Rtc
from fleetdrill.firmware_sim.hardware.firmware import Crashed, Firmware
from fleetdrill.firmware_sim.hardware.flash import NorFlash, PowerLost
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.firmware_sim.hardware.sampler import NEVER, Sampler
from fleetdrill.firmware_sim.hardware.signals import Signals

NewFirmware = Callable[[Board], Firmware]


@dataclass(slots=True)
class Boot:
    board: Board
    sampler: Sampler
    ends_in_power_cut: bool = False
    ends_in_write: bool = False

    @property
    def is_sampling(self) -> bool:
        return self.sampler.end == NEVER

    @property
    def firmware(self) -> Firmware:
        return self.board.firmware


class Device:
    def __init__(
        self,
        device_id: str,
        new_firmware: NewFirmware,
        parts: tuple[Signals, NorFlash, Modem],
        rng: Random,
        runs: Runs,
        *,
        period_ms: int,
        drift_ppm: float,
        utc_ms: int,
        uptime_ms: int = 0,
    ) -> None:
        self.id = device_id
        self.new_firmware = new_firmware
        self.signals, self.flash, self.modem = parts
        self.boots: list[Boot] = []
        self.crashes: list[Crashed] = []
        # Called when power has failed inside a write.
        self.on_torn_write: Callable[[], object] | None = None
        self._rng = rng
        self._runs = runs
        self._loop = self.modem.loop
        self._period_ms = period_ms
        self._drift_ppm = drift_ppm
        self._uptime_ms = uptime_ms
        self._rtc = Rtc(self._loop.time, drift_ppm, utc_ms)
        self._rtc_on_return_ms: int | None = None
        self._watchers = 0
        self._power_cuts = 1  # until it is first switched on

    @property
    def running(self) -> Boot | None:
        return None if self._power_cuts else self.boots[-1]

    @property
    def rtc_ms(self) -> int:
        """What it reads, or while power is off will read at the return."""
        return self._rtc_on_return_ms or self._rtc.read_ms()

    def restore_power(self) -> None:
        self._power_cuts -= 1
        if self._power_cuts:
            return
        if self._rtc_on_return_ms is not None:
            self._rtc.set(self._rtc_on_return_ms)
            self._rtc_on_return_ms = None
        self._boot(self._loop.time())

    def _boot(self, at_s: float) -> None:
        loop = self._loop
        counter = Counter(loop.time, self._drift_ppm, 0 if self.boots else self._uptime_ms)
        counter.started_s = at_s
        sampler = Sampler(self.signals, counter, self._period_ms)
        parts = sampler, counter, self._rtc, self.flash, self.modem
        board = Board(
            self.id, self.signals.channels, parts, self._rng, loop, self._runs, self._on_stop
        )
        self.boots.append(Boot(board, sampler))
        self.modem.listener = board
        board.start(self.new_firmware(board), self._watchers)

    def _on_stop(self, cause: PowerLost | Crashed) -> None:
        if isinstance(cause, Crashed):
            self._reboot_after(cause)
            return
        self.boots[-1].ends_in_write = True
        if self.on_torn_write:
            self.on_torn_write()

    def _reboot_after(self, crash: Crashed) -> None:
        """Each reboot takes twice as long as the last, or a crash at boot would never end."""
        back_s = crash.at_s + 2.0 ** len(self.crashes)
        self.crashes.append(crash.with_traceback(None))
        self.boots[-1].ends_in_power_cut = True
        self.modem.disconnect()
        if back_s < self._loop.time():
            self._boot(back_s)
            self.catch_up()
        else:
            self._power_cuts += 1
            self._loop.call_at(back_s, self.restore_power)

    def cut_power(self, rtc_on_return_ms: int | None = None) -> None:
        self.catch_up()
        if boot := self.running:
            boot.ends_in_power_cut = True
        self._switch_off()
        if rtc_on_return_ms is not None:
            self._rtc_on_return_ms = rtc_on_return_ms

    def wipe(self) -> None:
        """Switch it off and blank its flash, as when a board is replaced."""
        self.catch_up()
        self._switch_off()
        self.flash.wipe()

    def _switch_off(self) -> None:
        if boot := self.running:
            boot.board.stop()
            self.modem.disconnect()
        self._power_cuts += 1

    def catch_up(self) -> None:
        """Hand over the samples that have been kept back, before anything looks at the device."""
        if boot := self.running:
            boot.board.replan()

    def watch(self, more_watchers: int = 1) -> Callable[[], object]:
        """Hand over every sample as it is taken, until the function returned is called."""
        self._watchers += more_watchers
        if boot := self.running:
            boot.board.replan(more_watchers)
        return partial(self.watch, -more_watchers)

    def hurry(self, more_waiting: int) -> None:
        """While anyone waits for its live messages, each goes alone."""
        self.modem.waiting += more_waiting
        if (boot := self.running) and self.modem.session:
            boot.board.replan()

    def settled_flash(self) -> NorFlash:
        """The flash, with every write that was due by now."""
        self.catch_up()
        return self.flash

    def shut_down(self) -> None:
        """Stop the sensors, and let the firmware send what is left."""
        if boot := self.running:
            boot.board.stop_sampling()
            boot.board.handle(boot.firmware.on_shutdown)

    def halt(self) -> None:
        """The drill is over, and the firmware is not told."""
        self.catch_up()
        if boot := self.running:
            boot.board.stop()
            self.modem.disconnect()
