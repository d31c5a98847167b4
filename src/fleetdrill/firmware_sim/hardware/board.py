"""What one boot of a firmware can reach. Times ending in `_s` are the loop's true seconds."""

from asyncio import AbstractEventLoop, TimerHandle
from collections.abc import Callable
from math import ceil, inf
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetdrill.firmware_sim.hardware.clocks import Counter, Rtc
from fleetdrill.firmware_sim.hardware.firmware import Crashed, Firmware
from fleetdrill.firmware_sim.hardware.flash import NorFlash, PowerLost
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.firmware_sim.hardware.sampler import NEVER, Sampler
from fleetdrill.wire.channels import Channel
from fleetdrill.wire.packing import Counts

LONGEST_RUN_SAMPLES = 2**15
_NO_FIRMWARE = Firmware()


class Board:
    __slots__ = (
        "_due", "_handed", "_is_planned", "_loop", "_next_sample_s", "_on_stop", "_run_ends_s",
        "_runs", "_sampler", "_steady_until", "_timer", "_wakes_s", "_watchers", "channels",
        "counter", "device_id", "firmware", "flash", "is_on", "modem", "now_s", "period_ms", "rng",
        "rtc",
    )  # fmt: skip

    def __init__(
        self,
        device_id: str,
        channels: tuple[Channel, ...],
        parts: tuple[Sampler, Counter, Rtc, NorFlash, Modem],
        rng: Random,
        loop: AbstractEventLoop,
        runs: Runs,
        on_stop: Callable[[PowerLost | Crashed], None],
    ) -> None:
        self.device_id = device_id
        self.channels = channels
        self._sampler, self.counter, self.rtc, self.flash, self.modem = parts
        self.period_ms = self._sampler.period_ms
        self.rng = rng
        self.now_s = loop.time
        self.firmware = _NO_FIRMWARE
        self.is_on = True
        self._loop = loop
        self._runs = runs
        self._on_stop = on_stop
        self._handed = self._due = self._steady_until = self._watchers = 0
        self._next_sample_s, self._run_ends_s = inf, 0.0
        self._timer: TimerHandle | None = None
        self._wakes_s = inf
        self._is_planned = False

    # For firmware.

    @property
    def is_watched(self) -> bool:
        """Whether everything must happen at its own moment, even with no network."""
        return bool(self._watchers) or not self._runs.when_silent

    def call_at(self, when_s: float, callback: Callable[[], object]) -> TimerHandle:
        return self._loop.call_at(when_s, self.handle, callback)

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> TimerHandle:
        return self._loop.call_at(self.now_s() + delay_s, self.handle, callback)

    def set_thresholds(self, thresholds: Counts) -> None:
        """A count outside these is an alert, which wakes a connected device at once."""
        self._sampler.set_thresholds(thresholds)

    def sleep_until(self, sample: int, steady_until: int = 0) -> None:
        """Promise to send nothing before that sample, and only live runs before `steady_until`.

        The board may then keep samples back. It hands them over before any other event, except
        that a live run goes on through messages and timers.
        """
        self._due, self._steady_until, self._is_planned = sample, steady_until, False

    def start_live(self, stride: int, size_bytes: int) -> None:
        """Until the connection ends, `publish_live` will be given every so many samples."""
        messages_per_s = 1000 / (stride * self.period_ms)
        self.modem.network.carry_stream(messages_per_s, messages_per_s * len(self.channels))
        if self.modem.session:
            self.modem.session.carry_stream(self._runs, messages_per_s, size_bytes)

    def publish_live(
        self, topic: str, payload: bytes, sample: int, earlier: NDArray[np.float64], stride: int
    ) -> None:
        """Send the message of a sample, and the steady ones before it, as if each went on time."""
        sent_s = self._sampler.time_of(sample)
        if self._runs.when_steady or len(earlier) or sent_s < self.now_s() - 1e-6:
            every_s = stride * self._sampler.true_period_s
            self.modem.publish_run(topic, payload, sent_s, earlier, stride, every_s)
        else:
            self.modem.publish(topic, payload)

    # For the hardware around it.

    def start(self, firmware: Firmware, watchers: int) -> None:
        self.firmware, self._watchers = firmware, watchers
        self.handle(firmware.on_boot)
        self._next_sample_s = self._sampler.first_s
        self.handle()

    def handle(self, event: Callable[..., object] | None = None, *details: Any) -> None:
        """Let the firmware deal with an event, after the samples that came before it."""
        if not self.is_on:
            return
        try:
            now_s = self.now_s()
            if now_s >= self._next_sample_s and (now_s >= self._run_ends_s or not event):
                self._hand_over()
            if event:
                event(*details)
        except (PowerLost, Crashed) as cause:
            self.stop(cause.at_s if isinstance(cause, Crashed) else None)
            self._on_stop(cause)
            return
        if not self._is_planned:
            self._plan()

    def replan(self, more_watchers: int = 0) -> None:
        """Catch up, and look again at how long runs may be. A watched board makes none."""
        self.handle()
        self._watchers += more_watchers
        self._is_planned = False
        self.handle(self.firmware.on_look)

    def stop_sampling(self) -> None:
        self.handle()
        self._sampler.stop(self.now_s())
        self._next_sample_s, self._is_planned = inf, False

    def stop(self, at_s: float | None = None) -> None:
        self.is_on = False
        self._sampler.stop(self.now_s() if at_s is None else at_s)
        self.firmware.close()
        if self._timer:
            self._timer.cancel()

    def _hand_over(self) -> None:
        sampler, session, now_s = self._sampler, self.modem.session, self.now_s()
        taken = sampler.taken_by(now_s)
        self._next_sample_s, self._is_planned = sampler.time_of(taken) - 1e-6, False
        if session and taken == self._steady_until + 1:
            session.late_s = max(0.0, now_s - sampler.time_of(taken - 1))
        while (first := self._handed) < taken and self.is_on:
            self._handed = end = min(taken, first + LONGEST_RUN_SAMPLES)
            self.firmware.on_samples(first, *sampler.read(first, end))
        if session:
            session.late_s = 0.0

    def _plan(self) -> None:
        """Set the timer for the next sample that cannot wait."""
        self._is_planned, is_steady = True, False
        sampler, runs, wake, late_by_s = self._sampler, self._runs, self._handed, 0.0
        if runs.when_silent and not self._watchers:
            last = self._due
            if self.modem.session and wake < sampler.end:
                if runs.when_steady and self._steady_until > last and self.modem.may_send_runs:
                    # A reading that goes only in its block must not be stored late.
                    last, late_by_s = self._steady_until, runs.late_by_s * (last == wake)
                    is_steady = True
                if wake < last < NEVER:
                    alert = sampler.first_alert(wake, min(last + 1, wake + LONGEST_RUN_SAMPLES))
                    if alert <= last:  # it goes alone and on time
                        last, late_by_s = max(wake, alert - 1), 0.0
            wake = last if last > wake else wake
        wakes_s = sampler.time_of(wake) if wake < sampler.end else inf
        self._run_ends_s = wakes_s - 1e-6 if is_steady else 0.0
        if late_by_s and wakes_s < inf:
            wakes_s = ceil(wakes_s / late_by_s) * late_by_s
        if wakes_s != self._wakes_s:
            if self._timer:
                self._timer.cancel()
            self._wakes_s = wakes_s
            self._timer = self._loop.call_at(wakes_s, Board.handle, self) if wakes_s < inf else None
