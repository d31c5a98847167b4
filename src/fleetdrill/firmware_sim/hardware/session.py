"""One MQTT connection, seen from the device's end of the link, and the messages that cross it."""

from asyncio import AbstractEventLoop
from collections.abc import Sequence
from random import Random
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fleetdrill.broker.transport import Callback, Connection, Transport, Will
from fleetdrill.firmware_sim.hardware.link import MESSAGE_OVERHEAD_BYTES, Link
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.wire.messages import LiveRun

Values = NDArray[np.float64]
_NO_RUNS = Runs()


class Late(bytes):
    """A message that reached the broker `late_s` ago."""

    late_s: float


class Owner(Protocol):
    """The modem."""

    loop: AbstractEventLoop
    rng: Random
    session: "Session | None"
    listener: Any

    def receive(self, topic: str, payload: bytes) -> None: ...

    def lose_session(self) -> None: ...


class Session:
    __slots__ = (
        "_connection", "_down_free_at_s", "_down_s_per_byte", "_loop", "_loss_rates", "_modem",
        "_one_way_s", "_runs", "_shared_s_per_byte", "_up_s_per_byte", "free_at_s", "is_open",
        "late_s", "opened_s",
    )  # fmt: skip

    def __init__(self, modem: Owner, link: Link, loss_rates: list[float]) -> None:
        self._modem = modem
        self._loop = modem.loop
        self._loss_rates = loss_rates
        self._one_way_s, self._up_s_per_byte, self._down_s_per_byte = link.delays_s
        self._connection: Connection | None = None
        self._runs, self._shared_s_per_byte = _NO_RUNS, 0.0
        self._down_free_at_s = 0.0
        self.opened_s = self.free_at_s = modem.loop.time()
        self.is_open = True
        # How long ago what is published now was really sent.
        self.late_s = 0.0

    async def open(
        self, transport: Transport, client_id: str, filters: Sequence[str], will: Will | None
    ) -> None:
        self._connection = await transport.connect(client_id, self._from_broker, self._lose, will)
        if filters:
            await self._connection.subscribe(*filters)

    async def subscribe(self, topic_filter: str) -> None:
        if self._connection:
            await self._connection.subscribe(topic_filter)

    def close(self) -> None:
        connection, self._connection, self.is_open = self._connection, None, False
        if connection:
            connection.abort()

    def _lose(self) -> None:
        self.is_open = False
        if self._modem.session is self:
            self._modem.lose_session()

    def carry_stream(self, runs: Runs, messages_per_s: float, size_bytes: int) -> None:
        """While it travels as runs, a live stream takes its share of the link all the time."""
        share = messages_per_s * (size_bytes + MESSAGE_OVERHEAD_BYTES) * self._up_s_per_byte
        self._runs, self._shared_s_per_byte = runs, self._up_s_per_byte / max(1 - share, 1e-3)

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        now_s = self._loop.time()
        sent_s, free_at_s = now_s - self.late_s, self.free_at_s
        s_per_byte = self._shared_s_per_byte if self._runs.when_steady else self._up_s_per_byte
        takes_s = (len(payload) + MESSAGE_OVERHEAD_BYTES) * s_per_byte
        self.free_at_s = (sent_s if sent_s > free_at_s else free_at_s) + takes_s
        if (arrives_s := self.free_at_s + self._one_way_s) < now_s:
            payload = Late(payload)
            payload.late_s, arrives_s = now_s - arrives_s, now_s
        self._loop.call_at(
            arrives_s, _Packet.reach_broker, _Packet(self, topic, payload, on_puback)
        )

    def publish_run(
        self,
        topic: str,
        payload: bytes,
        sent_s: float,
        earlier: Values,
        stride: int,
        every_s: float,
    ) -> None:
        """The newest message was sent at `sent_s`. Only one that is on time waits for the link."""
        now_s = self._loop.time()
        start_s = sent_s if sent_s < now_s - 1e-6 else max(sent_s, self.free_at_s)
        takes_s = (len(payload) + MESSAGE_OVERHEAD_BYTES) * self._up_s_per_byte
        arrives_s = start_s + takes_s + self._one_way_s
        late_s = max(0.0, now_s - arrives_s)
        packet = _Packet(self, topic, LiveRun(payload, earlier, stride, every_s, late_s), None)
        self._loop.call_at(arrives_s + late_s, _Packet.reach_broker, packet)

    def _from_broker(self, topic: str, payload: bytes) -> None:
        now_s, size_bytes = self._loop.time(), len(payload) + MESSAGE_OVERHEAD_BYTES
        start_s = now_s if now_s > self._down_free_at_s else self._down_free_at_s
        self._down_free_at_s = start_s + size_bytes * self._down_s_per_byte
        arrives_s = self._down_free_at_s + self._one_way_s
        self._loop.call_at(arrives_s, _Packet.reach_device, _Packet(self, topic, payload, None))

    def _swallows(self) -> bool:
        return any(self._modem.rng.random() < rate for rate in self._loss_rates)

    def _hears(self) -> bool:
        return self._connection is not None and not (self._loss_rates and self._swallows())


class _Packet(Struct, gc=False):
    """A message on the link. Timers get its methods unbound, which saves an object each."""

    session: Session
    topic: str
    payload: bytes
    on_puback: Callback | None

    def reach_broker(self) -> None:
        session = self.session
        if (connection := session._connection) and not (
            session._loss_rates and session._swallows()
        ):
            connection.publish(self.topic, self.payload, self.on_puback and self._acknowledge)

    def _acknowledge(self) -> None:
        loop = self.session._loop
        loop.call_at(loop.time() + self.session._one_way_s, _Packet._puback_reaches_device, self)

    def _puback_reaches_device(self) -> None:
        if self.session._hears():
            self.session._modem.listener.handle(self.on_puback)

    def reach_device(self) -> None:
        if self.session._hears():
            self.session._modem.receive(self.topic, self.payload)
