"""What one copy was fed, and when each message first arrived. Times are the scenario's."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from math import ceil, inf

import numpy as np

from fleetdrill.drills.gateway.payloads import CANARY, Fed, PayloadTemplate, Tokens
from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.hardware.signals import Signals
from fleetdrill.wire.channels import step_of, values_of
from fleetdrill.wire.packing import Counts


@dataclass
class Stretch:
    """Samples in a row. A power cut ends a stretch, and so does time that the drill skips."""

    first_sample: int
    first_message: int
    boot: int
    counts: list[Counts] = field(default_factory=list)
    ends_in_power_cut: bool = False
    ends_in_write: bool = False


class Readings:
    def __init__(
        self,
        device: str,
        group: Group,
        signals: Signals,
        first_s: float,
        template: PayloadTemplate,
        tokens: Tokens,
        copy: int,
        run_id: str,
    ) -> None:
        self.device, self.group, self.template = device, group, template
        self._signals, self._first_s = signals, first_s
        self._tokens, self._copy, self._run_id = tokens, copy, run_id
        self.steps = tuple(step_of(channel.step) for channel in signals.channels)
        self.messages_a_sample = template.messages_a_sample(len(self.steps))
        # The UTC time of the scenario's start.
        self.start_s = time.time()
        self.next_sample = 0
        self.stretches: list[Stretch] = []
        self._boot, self._is_broken_off = 0, True
        # By message.
        self.taken_s: list[float] = []
        self.arrived_s: list[float] = []
        self.arrivals: list[int] = []
        self._unconfirmed: dict[int, bytes] = {}
        self.newest_arrived = -1
        self.resends = self.rewritten = 0

    def time_s(self, sample: int) -> float:
        return self._first_s + sample * self.group.sample_every

    def samples_before(self, time_s: float) -> int:
        return max(0, ceil((time_s - self._first_s) / self.group.sample_every))

    @property
    def next_s(self) -> float:
        return self.time_s(self.next_sample)

    @property
    def has_newest_arrived(self) -> bool:
        return self.newest_arrived == len(self.taken_s) - 1

    @property
    def end_of_newest_arrived(self) -> int:
        """The message after the newest sample of which any part has arrived."""
        return (self.newest_arrived // self.messages_a_sample + 1) * self.messages_a_sample

    def skip_to(self, sample: int) -> None:
        if sample > self.next_sample:
            self.next_sample, self._is_broken_off = sample, True

    def lose_power(self, in_write: bool) -> None:
        if not self._is_broken_off:
            self.stretches[-1].ends_in_power_cut, self.stretches[-1].ends_in_write = True, in_write
        self._boot, self._is_broken_off = self._boot + 1, True

    def take(self, samples: int) -> list[Fed]:
        first, number = self.next_sample, len(self.taken_s)
        if self._is_broken_off:
            self.stretches.append(Stretch(first, number, self._boot))
            self._is_broken_off = False
        self.next_sample += samples
        times_s = np.array([self.time_s(sample) for sample in range(first, self.next_sample)])
        counts = self._signals.counts(times_s, first, self.group.sample_every)
        self.stretches[-1].counts.append(counts)
        tokens = (self._tokens.of(self._copy, each) for each in count(number))
        messages = [
            message
            for sample, values in enumerate(values_of(counts, self.steps).tolist(), first)
            for message in self._messages(sample, self.time_s(sample), values, tokens)
        ]
        self.taken_s += times_s.repeat(self.messages_a_sample).tolist()
        self.arrived_s += [inf] * len(messages)
        self.arrivals += [0] * len(messages)
        self._unconfirmed.update(enumerate((each.payload for each in messages), number))
        return messages

    def canary(self, time_s: float) -> list[Fed]:
        """A reading like the others, which is not judged."""
        counts = self._signals.counts(np.array([max(0.0, time_s)]))
        token = iter([self._tokens.of(self._copy, CANARY)])
        return [next(self._messages(0, time_s, values_of(counts, self.steps)[0].tolist(), token))]

    def _messages(
        self, number: int, time_s: float, values: list[float], tokens: Iterator[bytes]
    ) -> Iterator[Fed]:
        sample = Sample(number, round((self.start_s + time_s) * 1000), round(time_s * 1000), values)
        period_ms = round(self.group.sample_every * 1000)
        whole = Message(
            self._run_id, self.device, "live", number, 0, self._boot, period_ms, 0, [sample],
            self._signals.channels,
        )  # fmt: skip
        return self.template.render(whole, tokens)

    def arrive(self, number: int, payload: bytes, now_s: float) -> None:
        self.arrivals[number] += 1
        if self.arrivals[number] > 1:
            self.resends += 1
            return
        self.arrived_s[number] = now_s
        self.newest_arrived = max(self.newest_arrived, number)
        self.rewritten += self._unconfirmed.pop(number) not in payload
