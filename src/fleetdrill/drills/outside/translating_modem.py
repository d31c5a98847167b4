"""A modem that speaks the user's format, so that the firmware need not.

It translates on the device's side of the link. So the link's delays, the message counts and the
data used are those of the user's payloads, not of ours.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import nan
from typing import Literal

from fleetdrill.broker.transport import Callback, Will
from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.drills.outside.outbox import Outbox
from fleetdrill.drills.outside.payload_format import PayloadFormat, StreamFormat
from fleetdrill.drills.outside.receipts import Receipts
from fleetdrill.drills.outside.throughput import SendLog
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.default.pace import SLOW_RATE_PER_S
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.firmware_sim.hardware.session import Session, Values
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
class Translation:
    """What the fleet's modems share."""

    payload_format: PayloadFormat
    # What devices keep to when the backend publishes no tempo.
    built_in_tempo: Tempo
    on_live: Callable[[str, Live], None]
    utc_s: Callable[[], float]
    # Whether a tempo that the backend publishes may not exceed the built-in one.
    caps_tempo: bool = False
    sends: SendLog | None = None
    # Acks and tempos that came, and those that made no sense.
    heard: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)

    def kept(self, heard: Tempo) -> Tempo:
        """What a device makes of their tempo."""
        rate, own = heard.rate, self.built_in_tempo
        if self.caps_tempo and own.rate is not None:
            rate = own.rate if rate is None else min(rate, own.rate)
        return Tempo(1, rate, own.jitter_s if heard.jitter_s is None else heard.jitter_s)


class TranslatingModem(Modem):
    def __init__(
        self, device: Device, group: Group, translation: Translation, tasks: asyncio.TaskGroup
    ) -> None:
        own = device.modem
        super().__init__(own.link, own.network, own.rng, own.keepalive_s, tasks)
        self._device, self._hardware = device.id, device
        self._channels = device.signals.channels
        self._awaits_acks = group.firmware.release_on == "stored"
        self._translation = translation
        self._payload_format = payload_format = translation.payload_format
        self._ack_topic, self._tempo_topic = (
            table and payload_format.for_device(table.topic, device.id)
            for table in (payload_format.table.ack, payload_format.table.tempo)
        )
        self.outbox = Outbox(len(self._channels))
        self._has_dialled: object = None
        self._connections = 0
        self._announced_on: object = None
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
            self._tell_firmware(OWN_TOPICS.tempo, encode(self._translation.built_in_tempo))
        theirs = payload_format.will
        super().connect(
            payload_format.client_id(self._device),
            payload_format.filters(self._device),
            Will(*theirs.render(self._notice("will"))[0]) if theirs else None,
            has_waited,
        )

    @property
    def awaits_an_answer(self) -> bool:
        return self.session is not None and self._receipts.is_waiting

    def _notice(self, stream: Literal["connect", "will"]) -> Message:
        """It is about the coming connection, and has the device's time but no readings."""
        boot = self._hardware.boots[-1]
        board = boot.board
        now = Sample(0, board.rtc.read_ms(), board.counter.read_ms(), [nan] * len(self._channels))
        generation, number = boot.firmware.boot_name or (0, 0)
        return Message(
            self._payload_format.run_id, self._device, stream, None, generation, number,
            board.period_ms, 0, [now], self._channels, self._connections,
        )  # fmt: skip

    def _announce(self, session: Session) -> None:
        self._announced_on = session
        for stream in self._payload_format.on_connect:
            for topic, payload in stream.render(self._notice("connect")):
                session.publish(topic, payload)
        self._connections += 1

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
        # The firmware publishes its hello as soon as it is connected.
        if self.session and self.session is not self._announced_on:
            self._announce(self.session)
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
            self._connections - 1,
        )
        self._send(self._payload_format.live, message, None)
        self._translation.on_live(self._device, live)

    def _send_history(self, block: Block, on_puback: Callback | None) -> None:
        number, end = self.outbox.number_of(block.generation, block.sequence), block.sequence + 1
        rows = block_values([block]).reshape(block.samples, block.channels).tolist()
        message = Message(
            *(self._payload_format.run_id, self._device, "history", number),
            *(block.generation, block.boot, block.period_ms, block.first_channel),
            self._samples(block, block.first_sample, rows),
            self._channels,
            self._connections - 1,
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

    def _send(self, stream: StreamFormat, message: Message, on_puback: Callback | None) -> None:
        publishes = stream.render(message)
        # Releasing a block on the receipt for a part of it would lose the rest.
        assert message.stream == "live" or len(publishes) == 1
        now_s, sends = self._translation.utc_s(), self._translation.sends
        new = self.outbox.add(message, len(publishes[0][1]), now_s)
        readings = len(message.samples) * len(message.samples[0].values) // len(publishes)
        if not (session := self.session):
            return
        for topic, payload in publishes:
            session.publish(topic, payload, on_puback)
            if sends:
                way_s = session.free_at_s - self.loop.time() + self.link.round_trip_s / 2
                sends.add(self._device, message.number, now_s + way_s, readings, min(new, readings))
                new = max(0, new - readings)

    def _confirm(self, numbers: range) -> None:
        if self.session:
            self._receipts.confirm(numbers)

    def _release(self, generation: int, end: int) -> None:
        self._tell_firmware(OWN_TOPICS.of(self._device, ACK), encode(Ack(1, generation, end)))

    def receive(self, topic: str, payload: bytes) -> None:
        translation = self._translation
        if topic == self._ack_topic:
            translation.heard["acks"] += 1
            numbers = self._payload_format.acknowledged(payload)
            # An ack for what was never sent is left from another run, or means something else.
            if numbers is None or numbers.stop > self.outbox.numbered:
                translation.unread["acks"] += 1
            else:
                if translation.sends and numbers:
                    translation.sends.acknowledge(self._device, numbers[-1], translation.utc_s())
                if self._awaits_acks:
                    self._confirm(numbers)
        if topic == self._tempo_topic:
            translation.heard["tempo messages"] += 1
            tempo = self._payload_format.tempo(payload)
            translation.unread["tempo messages"] += tempo is None
            self._tell_firmware(OWN_TOPICS.tempo, encode(translation.kept(tempo)) if tempo else b"")
