"""When things happen on a device with the worst luck, by the scenario's own figures."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from fleetdrill.drills.scenario.tables import Group
from fleetdrill.drills.world.fleet import stagger_s
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.firmware_sim.default.firmware import SYNC_EVERY_S
from fleetdrill.firmware_sim.hardware.signals import Replay, counts_in_range
from fleetdrill.wire.channels import Channel

_SETTLED_AFTER_S = 90.0
# An out-of-range sample costs a record of its own.
_ALARM_BITS = 8 * 38
_MOST_SAMPLES_WEIGHED = 2_000_000


@dataclass(frozen=True)
class Moments:
    group: Group

    @property
    def period_s(self) -> float:
        """On the fastest crystal."""
        return self.group.sample_every / (1 + self.group.drift_ppm / 1e6)

    def of_sample_s(self, sample: int) -> float:
        return stagger_s(self.group) + sample * self.period_s

    @property
    def dial_s(self) -> float:
        """Attaching, and two round trips to log in."""
        return self.group.link.attach + 2 * self.group.link.round_trip

    def _to_connect_s(self, backoff_s: float) -> float:
        """Waiting, dialling, and a round trip for the time."""
        return backoff_s + self.dial_s + self.group.link.round_trip

    @property
    def to_return_s(self) -> float:
        """From the end of a long outage to its first message."""
        return self._to_connect_s(self.group.firmware.reconnect_max)

    @property
    def online_s(self) -> float:
        return stagger_s(self.group) + self._to_connect_s(self.group.firmware.reconnect_max / 4)

    @property
    def settled_s(self) -> float:
        """By then it has a steady connection, however its luck ran."""
        return self.online_s + _SETTLED_AFTER_S

    def sample_at(self, time_s: float) -> int:
        return int((time_s - stagger_s(self.group)) // self.period_s)

    @property
    def open_block_s(self) -> float:
        """How long before an outage the block that is open may have begun."""
        return (Traffic.of(self.group).samples_per_block - 1) * self.period_s

    @property
    def departure_s(self) -> float:
        """Late in the hour between two syncs."""
        longest_s = stagger_s(self.group) + self.open_block_s + self.period_s
        hours = max(1, ceil((longest_s + _SETTLED_AFTER_S - self.online_s) / SYNC_EVERY_S))
        return self.online_s + hours * SYNC_EVERY_S - 1

    def worst_start_s(self, departure_s: float, dark_s: float, fresh_within_s: float) -> float:
        """A start that leaves a full block open at the departure, and makes the newest sample at
        the return go stale on its way, or else be as old as it can."""
        stale_s = max(0.0, fresh_within_s - self.group.link.round_trip / 2)
        age_s = min(stale_s + 0.005, self.period_s - 0.005)
        ahead_s = (age_s - dark_s - self.to_return_s) % self.period_s
        return departure_s - ahead_s - self.open_block_s - stagger_s(self.group)


def worst_stretch(
    replay: Replay, channel: Channel, period_s: float, lasts_s: float, from_s: float
) -> Replay:
    """The replay, moved so that the stretch that needs the most flash begins at `from_s`."""
    samples = min(max(2, ceil(replay.lasts_s / period_s)), _MOST_SAMPLES_WEIGHED)
    times_s = np.arange(samples, dtype=np.float64) * (replay.lasts_s / samples)
    counts, (low, high) = np.rint(replay.at(times_s) / channel.step), counts_in_range(channel)
    bits = np.log2(1 + 2 * np.abs(counts - np.roll(counts, 1)))
    bits += _ALARM_BITS * ((counts < low) | (counts > high))
    # Whole turns of the replay cost the same wherever they start.
    window = max(1, round(lasts_s % replay.lasts_s / replay.lasts_s * samples))
    total = np.concatenate(([0], np.tile(bits, 2).cumsum()))
    start = int((total[window : window + samples] - total[:samples]).argmax())
    return replace(replay, from_s=(times_s[start] - from_s) % replay.lasts_s)
