"""One MQTT connection, seen from the device's end of the link, and the messages that cross it."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetdrill.broker.transport import BrokerError, Callback, Connection, OnMessage, Will
from fleetdrill.firmware_sim.cloud import Quota
from fleetdrill.firmware_sim.link import MESSAGE_OVERHEAD_BYTES, PACKET_BYTES

if TYPE_CHECKING:
    from fleetdrill.firmware_sim.modem import Modem


class Session:
    __slots__ = (
        "_cloud", "_connection", "_down_free_at_s", "_down_s_per_byte", "_has_ended",
        "_is_still_up", "_loop", "_modem", "_on_message", "_one_way_s", "_pausing_quota", "_quota",
        "_up_s_per_byte", "free_at_s", "is_lossy", "opened_s", "sent_bytes",
    )  # fmt: skip

    def __init__(self, modem: "Modem", on_message: OnMessage) -> None:
        self._cloud = cloud = modem.cloud
        self._modem = modem
        self._on_message = on_message
        self._loop = modem.loop
        self._one_way_s, self._up_s_per_byte, self._down_s_per_byte = modem.link.delays_s
        quota = Quota(cloud.messages_per_s) if cloud.messages_per_s else None
        self._pausing_quota = quota if cloud.over_limit == "pause" else None
        self._quota = None if self._pausing_quota else quota
        self._connection: Connection | None = None
        self._down_free_at_s = 0.0
        self.sent_bytes = 0
        self.opened_s = self.free_at_s = modem.loop.time()
        # False saves each packet a look at the modem.
        self.is_lossy = bool(modem.loss_rates)
        self._has_ended = False
        self._is_still_up: asyncio.Future[bool] | None = None

    async def open(self, client_id: str, filters: Sequence[str], will: Will) -> None:
        transport = self._cloud.transport
        connection = await transport.connect(client_id, self._from_broker, self.end, will)
        if self._has_ended:
            connection.abort()
            raise BrokerError("the link died during the handshake")
        self._connection = connection
        await connection.subscribe(*filters)

    def end(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.abort()
        if self._modem.session is self:
            self._modem.session = None
            self._modem.sent_bytes += self.sent_bytes
        self._has_ended = True
        self._answer()

    def outlasts(self, seconds: float) -> asyncio.Future[bool]:
        """Whether the session is still up after that long. It is known as soon as it ends."""
        self._is_still_up = self._loop.create_future()
        self._loop.call_later(0 if self._has_ended else seconds, self._answer)
        return self._is_still_up

    def _answer(self) -> None:
        if self._is_still_up and not self._is_still_up.done():
            self._is_still_up.set_result(not self._has_ended)

    async def network_time_s(self) -> float:
        """UTC, as it was at an unknown moment while the request was under way."""
        modem = self._modem
        asked_s = modem.utc_s()
        await asyncio.sleep(modem.link.round_trip_s)
        modem.sent_bytes += 2 * MESSAGE_OVERHEAD_BYTES
        if self._has_ended or not modem.has_network:
            raise BrokerError("no answer from the time server")
        return modem.rng.uniform(asked_s, modem.utc_s())

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        size_bytes = len(payload) + MESSAGE_OVERHEAD_BYTES
        now_s = self._loop.time()
        start_s = now_s if now_s > self.free_at_s else self.free_at_s
        self.free_at_s = start_s + size_bytes * self._up_s_per_byte
        self.sent_bytes += size_bytes + PACKET_BYTES
        arrives_s = self.free_at_s + self._one_way_s
        if self._pausing_quota:
            arrives_s += self._pause_s(self._pausing_quota, arrives_s)
        packet = _Packet(self, topic, payload, on_puback)
        self._loop.call_at(arrives_s, _Packet.reach_broker, packet)

    def _pause_s(self, quota: Quota, arrives_s: float) -> float:
        """A broker that stops reading holds up the sender too."""
        paused_s = quota.wait_s(arrives_s)
        quota.spend(arrives_s + paused_s)
        self._cloud.limited_messages += paused_s > 0
        self.free_at_s += paused_s
        return paused_s

    def _within_quota(self, quota: Quota, now_s: float) -> bool:
        cloud = self._cloud
        if not quota.wait_s(now_s):
            quota.spend(now_s)
            return True
        cloud.limited_messages += 1
        if cloud.over_limit == "disconnect":
            self.end()
        return False

    def _from_broker(self, topic: str, payload: bytes) -> None:
        size_bytes = len(payload) + MESSAGE_OVERHEAD_BYTES
        self._modem.received_bytes += size_bytes + PACKET_BYTES
        now_s = self._loop.time()
        start_s = now_s if now_s > self._down_free_at_s else self._down_free_at_s
        self._down_free_at_s = start_s + size_bytes * self._down_s_per_byte
        arrives_s = self._down_free_at_s + self._one_way_s
        self._loop.call_at(arrives_s, _Packet.reach_device, _Packet(self, topic, payload, None))

    def _hears(self) -> bool:
        return self._connection is not None and not (self.is_lossy and self._modem.loses_packet())


class _Packet(Struct, gc=False):
    """A message on the link. Timers get its methods unbound, which saves an object each."""

    session: Session
    topic: str
    payload: bytes
    on_puback: Callback | None

    def reach_broker(self) -> None:
        session = self.session
        connection = session._connection
        if connection is None or (session.is_lossy and session._modem.loses_packet()):
            return
        now_s, cloud = session._loop.time(), session._cloud
        if now_s >= cloud.second_ends_s:
            cloud.begin_second(now_s)
        cloud.arrivals[-1] += 1
        if not session._quota or session._within_quota(session._quota, now_s):
            connection.publish(self.topic, self.payload, self.on_puback and self._acknowledge)

    def _acknowledge(self) -> None:
        loop = self.session._loop
        loop.call_at(loop.time() + self.session._one_way_s, _Packet._puback_reaches_device, self)

    def _puback_reaches_device(self) -> None:
        if self.on_puback and self.session._hears():
            self.on_puback()

    def reach_device(self) -> None:
        if self.session._hears():
            self.session._on_message(self.topic, self.payload)
