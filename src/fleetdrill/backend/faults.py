"""Wrong clocks and failed probes: an event when each begins, and one when it ends."""

from collections.abc import Callable, Iterable, Sequence
from math import isnan

from fleetdrill.backend import events
from fleetdrill.backend.events import Event, Notice
from fleetdrill.wire.channels import Channel, described


class DeviceFaults:
    """Given the events of faults that have not ended, so that a restart repeats none."""

    def __init__(
        self, wrong_beyond_s: float, unended: Iterable[Event], tell: Callable[[Notice], None]
    ) -> None:
        self._wrong_beyond_s = wrong_beyond_s
        self._tell = tell
        # Since when, by device; and by device and channel.
        self.wrong_clocks: dict[str, float] = {}
        self.failed_probes: dict[str, dict[int, float]] = {}
        for event in unended:
            device, since_s = event.device or "", event.details["since_s"]
            if event.kind == "clock_wrong":
                self.wrong_clocks[device] = since_s
            else:
                self.failed_probes.setdefault(device, {})[event.details["channel"]] = since_s

    def check_clock(self, device: str, ahead_s: float, now_s: float) -> None:
        if device not in self.wrong_clocks:
            if abs(ahead_s) > self._wrong_beyond_s:
                self.wrong_clocks[device] = now_s
                self._tell(events.clock_wrong_notice(device, now_s, round(ahead_s, 3)))
        # Half, so that a clock at the limit is not wrong and right by turns.
        elif abs(ahead_s) < self._wrong_beyond_s / 2:
            self._tell(events.clock_right_notice(device, self.wrong_clocks.pop(device)))

    def check_probes(
        self,
        device: str,
        readings: Sequence[float],
        width: int,
        channels: Sequence[Channel],
        now_s: float,
    ) -> None:
        """A probe that a message leaves out, of the `width` that there were, has failed too."""
        failed = self.failed_probes.pop(device, {})
        for at in range(width):
            has_failed = at >= len(readings) or isnan(readings[at])
            if has_failed and at not in failed:
                failed[at] = now_s
                self._tell(events.probe_failed_notice(device, at, now_s, described(channels, at)))
            elif at in failed and not has_failed:
                since_s = failed.pop(at)
                self._tell(events.probe_back_notice(device, at, since_s, described(channels, at)))
        if failed:
            self.failed_probes[device] = failed
