"""The readings that came from one device, and the evidence that they make."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from fleetdrill.checks.alignment import ChannelRows, align
from fleetdrill.checks.evidence import Evidence, Fact, Floats
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.recorder.rtc_stamps import RtcSettings, without_rtc_error
from fleetdrill.drills.recorder.template_reading import Reading
from fleetdrill.wire.channels import Channel, step_of

_MOST_STRAY_CHANNELS = 32


class Recording:
    def __init__(self, channels: tuple[Channel, ...]) -> None:
        self._channels = channels
        self._numbers: dict[int | str, int] = {at: at for at in range(len(channels))}
        self._numbers |= {str(at): at for at in range(len(channels))}
        self._numbers |= {channel.name: at for at, channel in enumerate(channels)}
        self._strays: dict[int, str] = {}
        # For each reading in turn: its channel, its stated time in ms, its value and its arrival.
        self._rows = array("d")
        self.payload_bytes = 0

    def __len__(self) -> int:
        return len(self._rows) // 4

    def add(self, readings: Iterable[Reading], now_s: float) -> None:
        """A reading with no time of its own is stamped as it arrives."""
        numbers = self._numbers
        rows: list[float] = []
        for channel, time_ms, value in readings:
            number = numbers[channel] if channel in numbers else self._stray(channel)
            rows += number, now_s * 1000 if time_ms is None else time_ms, value, now_s
        self._rows.fromlist(rows)

    def _stray(self, channel: int | str) -> int:
        number = len(self._channels) + min(len(self._strays), _MOST_STRAY_CHANNELS - 1)
        self._strays.setdefault(number, str(channel))
        self._numbers[channel] = number
        return number

    def evidence(
        self, truth: DeviceTruth, rtc: Sequence[RtcSettings], time_limit_s: float | None
    ) -> Evidence:
        numbers, stated_ms, values, arrived_s = np.array(self._rows).reshape(-1, 4).T
        channels = {}
        for number in map(int, np.unique(numbers)):
            (own,) = (numbers == number).nonzero()
            firsts = own[np.unique(stated_ms[own], return_index=True)[1]]
            times_s, kept = stated_ms[firsts] / 1000, values[firsts]
            if number < len(self._channels):
                kept = _in_steps(kept, self._channels[number])
                times_s = without_rtc_error(truth, rtc, number, stated_ms[firsts], kept)
            channels[number] = ChannelRows(times_s, kept, None, None, arrived_s[firsts], firsts)
        aligned, doubts = align(truth, channels, time_limit_s=time_limit_s)
        # Each row is judged on the time that it really stated.
        rows = [
            own
            if own.numbers is None
            else own._replace(stated_s=stated_ms[own.numbers] / 1000, numbers=None)
            for own in aligned
        ]
        doubts["live_latency"] = "the recorder cannot tell a live message from history"
        known = Fact.ARRIVALS | Fact.METERS
        return truth.evidence(rows, known, doubts=doubts, stray_channels=self._strays)


def _in_steps(values: Floats, channel: Channel) -> Floats:
    """A sensor gives whole steps, so a value that was rounded for sending still names one."""
    numerator, denominator = step_of(channel.step)
    with np.errstate(over="ignore"):
        return np.asarray(np.rint(values * denominator / numerator) * numerator / denominator)
