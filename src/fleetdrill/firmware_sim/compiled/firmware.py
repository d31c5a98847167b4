"""One boot of a compiled firmware: the board's events, handed to an instance of its module.

With coverage, each event is a call at its own moment. Without it nothing can leave the device, so
it sleeps, and the module plays the samples, timers and failed dials of that time in one go.
"""

from asyncio import TimerHandle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from wasmtime import InstancePre

from fleetdrill.firmware_sim.compiled import interface
from fleetdrill.firmware_sim.compiled.console import Console
from fleetdrill.firmware_sim.compiled.host import Host
from fleetdrill.firmware_sim.compiled.interface import ANSWER, ANSWER_AT, CALL, NEVER_MS, Event
from fleetdrill.firmware_sim.compiled.sandbox import WATCHDOG, Halted, Instance
from fleetdrill.firmware_sim.hardware.board import Board
from fleetdrill.firmware_sim.hardware.clocks import COUNTER_WRAPS_AT_MS
from fleetdrill.firmware_sim.hardware.firmware import Crashed, Firmware
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES
from fleetdrill.firmware_sim.hardware.sampler import NEVER
from fleetdrill.wire.channels import FAILED_COUNT, step_of
from fleetdrill.wire.packing import Counts

# What the watchdog allows: instructions, and calls to the board besides two for each sector.
WATCHDOG_FUEL, WATCHDOG_CALLS = 500_000_000, 20_000
# Once it has fired this often the drill has failed, and each further hang is cut this much shorter.
_PATIENT_FIRINGS, _IMPATIENCE = 3, 25
# A fleet's consoles keep about this many lines between them.
_CONSOLE_LINES, _FEWEST_CONSOLE_LINES = 1_000_000, 100


@dataclass
class Build:
    """A module and its settings, as the devices of one group run them."""

    program: InstancePre
    settings: Mapping[str, str]
    client_id: Callable[[str], str]
    devices: int = 1
    consoles: dict[str, Console] = field(default_factory=dict)
    watchdog_firings: int = 0

    def __call__(self, board: Board) -> "CompiledFirmware":
        if board.device_id not in self.consoles:
            lines = max(_FEWEST_CONSOLE_LINES, _CONSOLE_LINES // self.devices)
            self.consoles[board.device_id] = Console(lines)
        return CompiledFirmware(self, board)


class CompiledFirmware(Firmware):
    __slots__ = (
        "_board", "_build", "_flash_rewrites", "_host", "_instance", "_is_asleep",
        "_steps", "_timer", "_timer_ms", "console", "rtc_settings",
    )  # fmt: skip

    def __init__(self, build: Build, board: Board) -> None:
        self._build, self._board = build, board
        self.console = build.consoles[board.device_id]
        self._instance = Instance(build.program)
        client_id = build.client_id(board.device_id)
        self._host = Host(board, self._instance, self.console, client_id, self._on_puback)
        self._steps = np.array([step_of(channel.step) for channel in board.channels], float).T
        self._flash_rewrites = -1
        # From a time since the boot on, what the RTC read less that time. Both are in ms.
        self.rtc_settings: list[tuple[int, int]] = []
        self._timer: TimerHandle | None = None
        self._timer_ms = NEVER_MS
        # A reboot after a crash in its sleep is in the past too.
        self._is_asleep = board.counter.started_s < board.now_s()

    def close(self) -> None:
        self._wake_at(NEVER_MS)
        self._instance.close()

    # The board's events.

    def on_boot(self) -> None:
        board, shared, counter = self._board, self._instance.shared, self._board.counter
        ran_ms = round((board.now_s() - counter.started_s) * counter.ms_per_s)
        self.rtc_settings.append((0, board.rtc.read_ms() - ran_ms))
        ANSWER.pack_into(shared, ANSWER_AT, 0, NEVER_MS, self.rtc_settings[0][1], 0, 0)
        interface.HARDWARE.pack_into(
            shared,
            interface.HARDWARE_AT,
            board.rng.getrandbits(64),
            (counter.read_ms() - ran_ms) % COUNTER_WRAPS_AT_MS,
            board.period_ms,
            len(board.channels),
            round(board.modem.dial_s * 1000),
            board.flash.sectors * SECTOR_BYTES,
        )
        settings = {"device_id": board.device_id, **self._build.settings}
        self._put(interface.SETTINGS_AT, interface.packed_settings(settings))
        self.console.remark(counter.started_s, "boot")
        self._run("_initialize")
        self._play(0, Event.BOOT)

    def on_samples(self, first: int, counts: Counts, has_alert: bool) -> None:
        values = (counts * self._steps[0] / self._steps[1]).astype("<f4")
        values[counts == FAILED_COUNT] = np.nan
        at_once = interface.MOST_VALUES // values.shape[1]
        for at in range(0, len(values), at_once):
            part = values[at : at + at_once]
            self._put(interface.VALUES_AT, part.tobytes())
            self._play((first + at + len(part) - 1) * self._board.period_ms, samples=len(part))

    def on_look(self) -> None:
        if self._is_asleep:
            self._play(self._now_ms(), wakes=True)

    on_coverage = on_look

    def on_connected(self) -> None:
        self._play(self._now_ms(), Event.CONNECTED)

    def on_disconnected(self) -> None:
        self._play(self._now_ms(), Event.DISCONNECTED)

    def on_message(self, topic: str, payload: bytes) -> None:
        message = b"%b\0%b\0" % (topic.encode(), payload)
        if len(message) > interface.MESSAGE_BYTES:
            self.console.remark(self._board.now_s(), f"dropped a message of {len(payload):,} bytes")
        elif self._board.is_on:
            self._put(interface.MESSAGE_AT, message)
            self._play(self._now_ms(), Event.MESSAGE, len(payload))

    def _on_puback(self, packet_id: int) -> None:
        self._play(self._now_ms(), Event.PUBACK, packet_id)

    def on_time(self, utc_ms: int, error_ms: int) -> None:
        self._play(self._now_ms(), Event.TIME, error_ms, utc_ms)

    def _on_timer(self) -> None:
        due_ms, self._timer, self._timer_ms = self._timer_ms, None, NEVER_MS
        self._play(min(due_ms, self._now_ms() + 1))

    # Calling the module.

    def _now_ms(self) -> int:
        counter = self._board.counter
        # The small term absorbs rounding at the very moment of a sample or a timer.
        return int((self._board.now_s() - counter.started_s) * counter.ms_per_s + 0.002)

    def _put(self, at: int, data: bytes) -> None:
        self._instance.shared[at : at + len(data)] = data

    def _play(
        self,
        until_ms: int,
        event: Event = Event.NOTHING,
        number: int = 0,
        utc_ms: int = 0,
        samples: int = 0,
        wakes: bool = False,
    ) -> None:
        board, shared = self._board, self._instance.shared
        modem = board.modem
        has_coverage = modem.has_coverage and not self._is_asleep
        CALL.pack_into(shared, 0, until_ms, utc_ms, event, number, samples, has_coverage)
        has_more = True
        while has_more:
            wake_ms, has_more = self._run()
        if wakes or not self._is_asleep:
            self._is_asleep = not (modem.has_coverage or modem.session or board.is_watched)
            board.sleep_until(NEVER if self._is_asleep else 0)
            self._wake_at(NEVER_MS if self._is_asleep else wake_ms)

    def _run(self, name: str | None = None) -> tuple[int, bool]:
        """One call. It gives the next moment of a timer or a dial, and whether more is due now."""
        build, flash, host = self._build, self._board.flash, self._host
        if flash.rewrites != self._flash_rewrites:
            self._map_flash()
        impatience = 1 if build.watchdog_firings < _PATIENT_FIRINGS else _IMPATIENCE
        host.calls_left = host.most_calls = WATCHDOG_CALLS // impatience + 2 * flash.sectors
        try:
            self._instance.run(host, WATCHDOG_FUEL // impatience, name)
        except Halted as halted:
            build.watchdog_firings += str(halted).startswith(WATCHDOG)
            self.console.remark(host.now_s, f"crash: {halted}")
            raise Crashed(host.now_s, str(halted)) from None
        finally:
            self._flash_rewrites = flash.rewrites
            answer = ANSWER.unpack_from(self._instance.shared, ANSWER_AT)
            now_ms, wake_ms, rtc_ms, _, has_more = answer
            if rtc_ms != self.rtc_settings[-1][1]:
                self.rtc_settings.append((now_ms, rtc_ms))
                self._board.rtc.set(rtc_ms + self._now_ms())
        return wake_ms, has_more

    def _map_flash(self) -> None:
        """Something else has changed the flash, so the module must drop what it knows of it."""
        flash = self._board.flash
        is_used = np.zeros(flash.sectors, bool)
        is_used[flash.used_sectors()] = True
        self._put(interface.USED_SECTORS_AT, np.packbits(is_used, bitorder="little").tobytes())
        self._instance.shared[interface.FLASH_HAS_CHANGED_AT] = 1

    def _wake_at(self, wake_ms: int) -> None:
        if wake_ms == self._timer_ms:
            return
        if self._timer:
            self._timer.cancel()
        counter, self._timer, self._timer_ms = self._board.counter, None, wake_ms
        if wake_ms != NEVER_MS:
            at_s = counter.started_s + wake_ms / counter.ms_per_s
            self._timer = self._board.call_at(at_s, self._on_timer)
