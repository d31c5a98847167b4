"""A modem that speaks the user's format, so that the firmware need not.

It translates on the device's side of the link. So the link's delays, the message counts and the
data used are those of the user's payloads, not of ours.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from fleetdrill.broker.transport import Callback, Will
from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.outside.outbox import Outbox
from fleetdrill.drills.outside.payload_format import PayloadFormat, StreamFormat
from fleetdrill.drills.outside.receipts import Receipts
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.default.pace import SLOW_RATE_PER_S
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.firmware_sim.hardware.session import Values
from fleetdrill.wire.blocks import Block, block_values, decode_block
from fleetdrill.wire.messages import (
    Ack,
    Anchor,
    Gap,
    Hello,
    Live,
    Tempo,
    decode_live,
    decode_status,
    encode,
)
from fleetdrill.wire.topics import ACK, HISTORY, LIVE, Topics

# Those of the firmware, which only its own modem sees.
OWN_TOPICS = Topics("own")


@dataclass(frozen=True)
class Talk:
    """What the fleet's interpreters share."""

    payload_format: PayloadFormat
    # What devices keep to when the backend publishes no tempo.
    built_in_tempo: Tempo
    on_live: Callable[[str, Live], None]
    utc_s: Callable[[], float]
    # Acks and tempos that came, and those that made no sense.
    heard: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)


class TranslatingModem(Modem):
    def __init__(self, device: Device, group: Group, talk: Talk, tasks: asyncio.TaskGroup) -> None:
        own = device.modem
        super().__init__(own.link, own.network, own.rng, own.keepalive_s, tasks)
        self._device = device.id
        self._channels = device.signals.channels
        self._awaits_acks = group.firmware.release_on == "stored"
        self._talk = talk
        self._payload_format = payload_format = talk.payload_format
        self._ack_topic, self._tempo_topic = (
            table and payload_format.for_device(table.topic, device.id)
            for table in (payload_format.table.ack, payload_format.table.tempo)
        )
        self.outbox = Outbox(len(self._channels))
        self._has_dialled: object = None
        # These three are of one connection.
        self._receipts = Receipts()
        self._greeted = False
        self._synced: tuple[int, Anchor | None] | None = None

    def connect(
        self,
        client_id: str,
        filters: Sequence[str] = (),
        will: Will | None = None,
        has_waited: bool = False,
    ) -> None:
        payload_format = self._payload_format
        self._receipts, self._greeted, self._synced = Receipts(), False, None
        if self._has_dialled is not self.listener:
            # Firmware takes the first tempo of a boot for a new backend, and would resend.
            self._has_dialled = self.listener
            self._tell_firmware(OWN_TOPICS.tempo, encode(Tempo(1, SLOW_RATE_PER_S)))
        if not payload_format.table.tempo:
            self._tell_firmware(OWN_TOPICS.tempo, encode(self._talk.built_in_tempo))
        super().connect(
            payload_format.client_id(self._device),
            payload_format.filters(self._device),
            has_waited=has_waited,
        )

    def _tell_firmware(self, topic: str, payload: bytes) -> None:
        """Not at once: the firmware may be in the middle of sending."""
        self.loop.call_later(0, super().receive, topic, payload)

    def publish_run(
        self,
        topic: str,
        payload: bytes,
        sent_s: float,
        earlier: Values,
        stride: int,
        every_s: float,
    ) -> None:
        self.publish(topic, payload)

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        if self.on_publish:
            self.on_publish(topic, payload)
        stream = topic.rpartition("/")[2]
        if stream == LIVE:
            self._send_live(decode_live(payload))
        elif stream == HISTORY:
            self._send_history(decode_block(payload), on_puback)
        elif isinstance(status := decode_status(payload), Hello):
            self._synced = status.boot, status.anchor
            if not self._greeted and self._awaits_acks:
                # Their backend hears no hello, so the device must not wait for its answer.
                self._greeted = True
                self._release(status.generation, status.next_sequence - status.backlog_blocks)
        elif isinstance(status, Gap):
            self.outbox.gaps.append(status)
            release = on_puback or partial(self._release, status.generation, status.end)
            self._receipts.expect(status.first, status.end, None, release)
            # Not at once: the firmware has yet to note that it sent this.
            self.loop.call_later(0, self.listener.handle, self._confirm, range(0))

    def _send_live(self, live: Live) -> None:
        self._synced = live.boot, live.anchor
        samples = self._samples(live, live.sample, [live.readings])
        identity = live.generation, live.boot, live.period_ms
        message = Message(
            self._payload_format.run_id,
            self._device,
            "live",
            None,
            *identity,
            0,
            samples,
            self._channels,
        )
        self._send(self._payload_format.live, message, None)
        self._talk.on_live(self._device, live)

    def _send_history(self, block: Block, on_puback: Callback | None) -> None:
        number, end = self.outbox.number_of(block.generation, block.sequence), block.sequence + 1
        rows = block_values([block]).reshape(block.samples, block.channels).tolist()
        message = Message(
            *(self._payload_format.run_id, self._device, "history", number),
            *(block.generation, block.boot, block.period_ms, block.first_channel),
            self._samples(block, block.first_sample, rows),
            self._channels,
        )
        release = on_puback or partial(self._release, block.generation, end)
        self._receipts.expect(block.sequence, end, number, release)
        confirm = on_puback and partial(self._confirm, range(number, number + 1))
        self._send(self._payload_format.history, message, confirm)

    def _samples(self, of: Live | Block, first: int, rows: list[list[float]]) -> list[Sample]:
        wall_ms, period_ms = of.wall_ms, of.period_ms
        if self._payload_format.table.timestamps == "corrected" and self._synced:
            boot, anchor = self._synced
            if anchor and boot == of.boot:
                wall_ms = of.mono_ms + anchor.utc_ms - anchor.mono_ms
        offered_ms = range(wall_ms, wall_ms + len(rows) * period_ms, period_ms)
        stamps_ms = self.outbox.stamps_ms((of.generation, of.boot), first, offered_ms)
        return [
            Sample(first + row, stamps_ms[row], of.mono_ms + row * period_ms, celsius)
            for row, celsius in enumerate(rows)
        ]

    def _send(self, spelling: StreamFormat, message: Message, on_puback: Callback | None) -> None:
        publishes = spelling.render(message)
        # Releasing a block on the receipt for a part of it would lose the rest.
        assert message.stream == "live" or len(publishes) == 1
        self.outbox.add(message, len(publishes[0][1]), self._talk.utc_s())
        for topic, payload in publishes:
            if self.session:
                self.session.publish(topic, payload, on_puback)

    def _confirm(self, numbers: range) -> None:
        if self.session:
            self._receipts.confirm(numbers)

    def _release(self, generation: int, end: int) -> None:
        self._tell_firmware(OWN_TOPICS.of(self._device, ACK), encode(Ack(1, generation, end)))

    def receive(self, topic: str, payload: bytes) -> None:
        talk = self._talk
        if topic == self._ack_topic:
            talk.heard["acks"] += 1
            numbers = self._payload_format.acknowledged(payload)
            # An ack for what was never sent is left from another run, or means something else.
            if numbers is None or numbers.stop > self.outbox.numbered:
                talk.unread["acks"] += 1
            elif self._awaits_acks:
                self._confirm(numbers)
        if topic == self._tempo_topic:
            talk.heard["tempo messages"] += 1
            tempo = self._payload_format.tempo(payload)
            talk.unread["tempo messages"] += tempo is None
            self._tell_firmware(OWN_TOPICS.tempo, encode(tempo) if tempo else b"")
