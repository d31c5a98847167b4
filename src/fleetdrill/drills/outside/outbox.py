"""What a device has put on the link: the most that any backend could hold."""

from collections import defaultdict

import numpy as np

from fleetdrill.backend.ledger import StreamLedger
from fleetdrill.backend.readings import DeviceHistory, Samples
from fleetdrill.drills.outside.message import Message
from fleetdrill.wire.messages import Gap


class _BootOutbox:
    def __init__(self, probes: int) -> None:
        # By sample, then channel. NaN is not yet sent.
        self.stamps_ms = np.empty(0)
        self.sent_s = np.empty((0, probes))
        self.values = np.empty((0, probes), np.float64)

    def make_room(self, samples: int) -> None:
        if (short := samples - len(self.stamps_ms)) > 0:
            more = (0, short + samples // 8 + 16)
            self.stamps_ms = np.pad(self.stamps_ms, more, constant_values=np.nan)
            self.sent_s = np.pad(self.sent_s, (more, (0, 0)), constant_values=np.nan)
            self.values = np.pad(self.values, (more, (0, 0)))


class Outbox:
    def __init__(self, probes: int) -> None:
        self._boots: defaultdict[tuple[int, int], _BootOutbox] = defaultdict(
            lambda: _BootOutbox(probes)
        )
        self._numbers: dict[tuple[int, int], int] = {}
        self._history_bytes = self._history_readings = 0
        self.gaps: list[Gap] = []

    @property
    def numbered(self) -> int:
        return len(self._numbers)

    def number_of(self, generation: int, sequence: int) -> int:
        """Our sequences skip lost blocks, and a backend that acks in order would wait for them."""
        return self._numbers.setdefault((generation, sequence), len(self._numbers))

    def stamps_ms(self, boot: tuple[int, int], first: int, offered_ms: range) -> list[int]:
        """A sample keeps the time that it first went out with, though the clock is set since.

        Otherwise a backend could not tell its copy in history from a new reading.
        """
        sent, end = self._boots[boot], first + len(offered_ms)
        sent.make_room(end)
        kept_ms = sent.stamps_ms[first:end]
        np.copyto(kept_ms, offered_ms, where=np.isnan(kept_ms))
        return [int(stamp_ms) for stamp_ms in kept_ms.tolist()]

    def add(self, message: Message, size_bytes: int, utc_s: float) -> int:
        """Returns how many of its readings had not been sent before."""
        sent, first = self._boots[message.generation, message.boot], message.samples[0]
        cells = (
            slice(first.number, first.number + len(message.samples)),
            slice(message.first_channel, message.first_channel + len(first.values)),
        )
        sent.values[cells] = [sample.values for sample in message.samples]
        is_new = np.isnan(sent.sent_s[cells]) & ~np.isnan(sent.values[cells])
        sent.sent_s[cells] = np.fmin(sent.sent_s[cells], utc_s)
        if message.stream == "history":
            self._history_bytes += size_bytes
            self._history_readings += len(message.samples) * len(first.values)
        return int(is_new.sum())

    def as_history(self) -> DeviceHistory:
        """The store of a backend that loses nothing and takes no time. It vouches for no time."""
        boots = []
        for (generation, boot), sent in self._boots.items():
            cells = sample, channel = np.nonzero(~np.isnan(sent.sent_s))
            stamps_s, no_bound_s = sent.stamps_ms[sample] / 1000, np.full(len(sample), np.inf)
            times = stamps_s, no_bound_s, stamps_s, sent.sent_s[cells]
            values = sent.values[cells][:, None]
            boots.append(Samples(generation, boot, sample, channel, values, *times))
        ledgers = [
            StreamLedger(gap.generation, 0, [], [], [], [gap], [], None) for gap in self.gaps
        ]
        return DeviceHistory(boots, [], ledgers, self._history_bytes, self._history_readings)
