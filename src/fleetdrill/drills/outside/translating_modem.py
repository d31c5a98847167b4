"""A modem that speaks the user's format, so that the firmware need not.

It translates on the device's side of the link. So the link's delays, the message counts and the
data used are those of the user's payloads, not of ours.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from fleetdrill.broker.transport import Callback, OnMessage, Will
from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.outside.outbox import Outbox
from fleetdrill.drills.outside.payload_format import PayloadFormat, StreamFormat
from fleetdrill.drills.outside.receipts import Receipts
from fleetdrill.drills.world.device import Device
from fleetdrill.firmware_sim.modem import Modem
from fleetdrill.firmware_sim.pace import SLOW_RATE_PER_S
from fleetdrill.firmware_sim.session import Session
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
from fleetdrill.wire.topics import ACK, HISTORY, LIVE


@dataclass(frozen=True)
class Talk:
    """What the fleet's interpreters share."""

    payload_format: PayloadFormat
    # What devices keep to when the backend publishes no tempo.
    built_in_tempo: Tempo
    on_live: Callable[[str, Live], None]
    # Acks and tempos that came, and those that made no sense.
    heard: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)


class TranslatingModem(Modem):
    def __init__(self, device: Device, talk: Talk) -> None:
        own = device.modem
        super().__init__(own.link, own.cloud, own.rng, own.utc_s, own.keepalive_s)
        self.device_id = device.id
        self.config = device.design.config
        self.talk = talk
        self.outbox = Outbox(device.fridge.probes)
        self._firmware: OnMessage | None = None

    async def dial(
        self, client_id: str, filters: Sequence[str], on_message: OnMessage, will: Will
    ) -> Session:
        payload_format, name = self.talk.payload_format, self.device_id
        if on_message != self._firmware:
            # Firmware takes the first tempo of a boot for a new backend, and would resend.
            self._firmware = on_message
            first = Tempo(1, SLOW_RATE_PER_S)
            on_message(self.config.topics.tempo, encode(first))
        if not payload_format.table.tempo:
            on_message(self.config.topics.tempo, encode(self.talk.built_in_tempo))
        spoken = _Conversation(self, on_message)
        theirs = payload_format.client_id(name), payload_format.filters(name)
        spoken.session = await super().dial(*theirs, spoken.receive, will)
        return cast(Session, spoken)


class _Conversation:
    """Stands for a session: it translates what is published, and passes on all else."""

    session: Session

    def __init__(self, modem: TranslatingModem, to_firmware: OnMessage) -> None:
        self._modem = modem
        self._to_firmware = to_firmware
        self._device, self._topics = modem.device_id, modem.config.topics
        self._payload_format, self._outbox = modem.talk.payload_format, modem.outbox
        self._ack_topic, self._tempo_topic = (
            table and self._payload_format.for_device(table.topic, self._device)
            for table in (self._payload_format.table.ack, self._payload_format.table.tempo)
        )
        self._receipts = Receipts()
        self._greeted = False
        self._synced: tuple[int, Anchor] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session, name)

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        stream = topic.rpartition("/")[2]
        if stream == LIVE:
            self._send_live(decode_live(payload))
        elif stream == HISTORY:
            self._send_history(decode_block(payload), on_puback)
        elif isinstance(status := decode_status(payload), Hello):
            self._synced = status.boot, status.anchor
            if not self._greeted and self._modem.config.release_on == "stored":
                # Their backend hears no hello, so the device must not wait for its answer.
                self._greeted = True
                self._release(status.generation, status.next_sequence - status.backlog_blocks)
        elif isinstance(status, Gap):
            self._outbox.gaps.append(status)
            release = on_puback or partial(self._release, status.generation, status.end)
            self._receipts.expect(status.first, status.end, None, release)
            # Not at once: the firmware has yet to note that it sent this.
            self._modem.loop.call_soon(self._confirm, range(0))

    def _send_live(self, live: Live) -> None:
        self._synced = live.boot, live.anchor
        samples = self._samples(live, live.sample, [live.celsius])
        identity = live.generation, live.boot, live.period_ms
        message = Message(
            self._payload_format.run_id, self._device, "live", None, *identity, 0, samples
        )
        self._send(self._payload_format.live, message, None)
        self._modem.talk.on_live(self._device, live)

    def _send_history(self, block: Block, on_puback: Callback | None) -> None:
        number, end = self._outbox.number_of(block.generation, block.sequence), block.sequence + 1
        rows = block_values([block]).reshape(block.samples, block.channels).tolist()
        message = Message(
            *(self._payload_format.run_id, self._device, "history", number),
            *(block.generation, block.boot, block.period_ms, block.first_channel),
            self._samples(block, block.first_sample, rows),
        )
        release = on_puback or partial(self._release, block.generation, end)
        self._receipts.expect(block.sequence, end, number, release)
        confirm = on_puback and partial(self._confirm, range(number, number + 1))
        self._send(self._payload_format.history, message, confirm)

    def _samples(self, of: Live | Block, first: int, rows: list[list[float]]) -> list[Sample]:
        wall_ms, period_ms = of.wall_ms, of.period_ms
        if self._payload_format.table.timestamps == "corrected" and self._synced:
            boot, anchor = self._synced
            if boot == of.boot:
                wall_ms = of.mono_ms + anchor.utc_ms - anchor.mono_ms
        offered_ms = range(wall_ms, wall_ms + len(rows) * period_ms, period_ms)
        stamps_ms = self._outbox.stamps_ms((of.generation, of.boot), first, offered_ms)
        return [
            Sample(first + row, stamps_ms[row], of.mono_ms + row * period_ms, celsius)
            for row, celsius in enumerate(rows)
        ]

    def _send(self, spelling: StreamFormat, message: Message, on_puback: Callback | None) -> None:
        publishes = spelling.render(message)
        # Releasing a block on the receipt for a part of it would lose the rest.
        assert message.stream == "live" or len(publishes) == 1
        self._outbox.add(message, len(publishes[0][1]), self._modem.utc_s())
        for topic, payload in publishes:
            self.session.publish(topic, payload, on_puback)

    def _confirm(self, numbers: range) -> None:
        if self._modem.session and self._modem.session is vars(self).get("session"):
            self._receipts.confirm(numbers)

    def _release(self, generation: int, end: int) -> None:
        self._to_firmware(self._topics.of(self._device, ACK), encode(Ack(1, generation, end)))

    def receive(self, topic: str, payload: bytes) -> None:
        talk = self._modem.talk
        if topic == self._ack_topic:
            talk.heard["acks"] += 1
            numbers = self._payload_format.acknowledged(payload)
            # An ack for what was never sent is left from another run, or means something else.
            if numbers is None or numbers.stop > self._outbox.numbered:
                talk.unread["acks"] += 1
            elif self._modem.config.release_on == "stored":
                self._confirm(numbers)
        if topic == self._tempo_topic:
            talk.heard["tempo messages"] += 1
            tempo = self._payload_format.tempo(payload)
            talk.unread["tempo messages"] += tempo is None
            self._to_firmware(self._topics.tempo, encode(tempo) if tempo else b"")
