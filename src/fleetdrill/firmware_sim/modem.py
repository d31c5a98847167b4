"""The mobile link: its delay and bandwidth, and the ways in which the world can break it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from types import MethodType

from fleetdrill.broker.transport import BrokerError, Callback, Connection, OnMessage, Will
from fleetdrill.firmware_sim.cloud import Cloud, Quota

# IP, TCP and MQTT headers; the topic comes on top, with a prefix of a usual length.
PACKET_BYTES = 44
MESSAGE_OVERHEAD_BYTES = PACKET_BYTES + 32
HANDSHAKE_BYTES = 10 * PACKET_BYTES + 200


@dataclass(frozen=True)
class Link:
    round_trip_s: float
    up_bits_per_s: float
    down_bits_per_s: float
    attach_s: float

    @cached_property
    def delays_s(self) -> tuple[float, float, float]:
        """One way, for a byte up, and for a byte down."""
        return self.round_trip_s / 2, 8 / self.up_bits_per_s, 8 / self.down_bits_per_s


LINKS = {
    "gprs": Link(0.5, 20e3, 50e3, 3.0),
    "nb-iot": Link(0.837, 60e3, 26e3, 6.0),
    "lte-m": Link(0.1, 375e3, 300e3, 1.5),
    "ethernet": Link(0.02, 10e6, 10e6, 0.0),
}


class Modem:
    __slots__ = (
        "_blockers", "_network_back", "chance", "cloud", "data_bytes", "keepalive_s", "link",
        "loop", "loss_rates", "received_bytes", "session", "utc_s",
    )  # fmt: skip

    def __init__(
        self,
        link: Link,
        cloud: Cloud,
        chance: Random,
        utc_s: Callable[[], float],
        keepalive_s: float,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.link = link
        self.cloud = cloud
        self.chance = chance
        self.utc_s = utc_s
        self.keepalive_s = keepalive_s
        self.session: Session | None = None
        self.data_bytes = self.received_bytes = 0
        # The share of packets that each fault now in force swallows; 1 is a blackhole.
        self.loss_rates: list[float] = []
        self._blockers = 0
        self._network_back: asyncio.Future[None] | None = None

    @property
    def has_network(self) -> bool:
        return not self._blockers

    def cut(self) -> None:
        """Coverage is gone, and the modem knows it."""
        self._blockers += 1
        if self.session:
            self.session.end()

    def restore(self) -> None:
        self._blockers -= 1
        if not self._blockers and self._network_back and not self._network_back.done():
            self._network_back.set_result(None)

    def start_swallowing(self) -> None:
        """Packets vanish, and only the keepalive finds out."""
        self._blockers += 1
        self.loss_rates.append(1.0)
        if self.session:
            self.loop.call_later(1.5 * self.keepalive_s, self._check_keepalive, self.session)

    def stop_swallowing(self) -> None:
        self.loss_rates.remove(1.0)
        self.restore()

    def _check_keepalive(self, session: "Session") -> None:
        if self._blockers:
            session.end()

    def loses_packet(self) -> bool:
        return any(self.chance.random() < rate for rate in self.loss_rates)

    async def wait_for_network(self) -> None:
        """Stands for all the dials that would fail meanwhile."""
        if self._blockers:
            self._network_back = self.loop.create_future()
            await self._network_back

    async def dial(
        self, client_id: str, filters: Sequence[str], on_message: OnMessage, will: Will
    ) -> "Session":
        await asyncio.sleep(self.link.attach_s + 2 * self.link.round_trip_s)
        self.data_bytes += HANDSHAKE_BYTES
        if self._blockers or not self.cloud.admits(self.loop.time()):
            raise BrokerError("no connection")
        session = self.session = Session(self, on_message)
        try:
            await session.open(client_id, filters, will)
        except BaseException:
            session.end()
            raise
        return session


class Session:
    """One MQTT connection, seen from the device's end of the link."""

    __slots__ = (
        "_arrivals", "_connection", "_down_free_at_s", "_down_s_per_byte", "_has_ended",
        "_is_still_up", "_loop", "_loss_rates", "_modem", "_on_message", "_one_way_s",
        "_pausing_quota", "_quota", "_up_s_per_byte", "free_at_s", "opened_s",
    )  # fmt: skip

    def __init__(self, modem: Modem, on_message: OnMessage) -> None:
        cloud = modem.cloud
        self._modem = modem
        self._on_message = on_message
        self._loop = modem.loop
        self._one_way_s, self._up_s_per_byte, self._down_s_per_byte = modem.link.delays_s
        self._loss_rates = modem.loss_rates
        self._arrivals = cloud.arrivals_by_second
        quota = Quota(cloud.messages_per_s) if cloud.messages_per_s else None
        self._pausing_quota = quota if cloud.over_limit == "pause" else None
        self._quota = None if self._pausing_quota else quota
        self._connection: Connection | None = None
        self._down_free_at_s = 0.0
        self.opened_s = self.free_at_s = modem.loop.time()
        self._has_ended = False
        self._is_still_up: asyncio.Future[bool] | None = None

    async def open(self, client_id: str, filters: Sequence[str], will: Will) -> None:
        transport = self._modem.cloud.transport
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
        modem.data_bytes += 2 * MESSAGE_OVERHEAD_BYTES
        if self._has_ended or not modem.has_network:
            raise BrokerError("no answer from the time server")
        return modem.chance.uniform(asked_s, modem.utc_s())

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        size_bytes = len(payload) + MESSAGE_OVERHEAD_BYTES
        now_s = self._loop.time()
        start_s = now_s if now_s > self.free_at_s else self.free_at_s
        self.free_at_s = start_s + size_bytes * self._up_s_per_byte
        self._modem.data_bytes += size_bytes + PACKET_BYTES
        arrives_s = self.free_at_s + self._one_way_s
        if self._pausing_quota:
            arrives_s += self._pause_s(self._pausing_quota, arrives_s)
        self._loop.call_at(arrives_s, self._to_broker, topic, payload, on_puback)

    def _pause_s(self, quota: Quota, arrives_s: float) -> float:
        """A broker that stops reading holds up the sender too."""
        paused_s = quota.wait_s(arrives_s)
        quota.spend(arrives_s + paused_s)
        self._modem.cloud.limited_messages += paused_s > 0
        self.free_at_s += paused_s
        return paused_s

    def _to_broker(self, topic: str, payload: bytes, on_puback: Callback | None) -> None:
        connection = self._connection
        if connection is None or (self._loss_rates and self._modem.loses_packet()):
            return
        now_s = self._loop.time()
        self._arrivals[int(now_s)] += 1
        if self._quota and not self._within_quota(self._quota, now_s):
            return
        # MethodType binds one argument, at a third of the cost of a partial.
        connection.publish(topic, payload, on_puback and MethodType(self._puback, on_puback))

    def _puback(self, on_puback: Callback) -> None:
        self._loop.call_at(self._loop.time() + self._one_way_s, self._puback_arrives, on_puback)

    def _puback_arrives(self, on_puback: Callback) -> None:
        if self._connection and not (self._loss_rates and self._modem.loses_packet()):
            on_puback()

    def _within_quota(self, quota: Quota, now_s: float) -> bool:
        cloud = self._modem.cloud
        if not quota.wait_s(now_s):
            quota.spend(now_s)
            return True
        cloud.limited_messages += 1
        if cloud.over_limit == "disconnect":
            self.end()
        return False

    def _from_broker(self, topic: str, payload: bytes) -> None:
        size_bytes = len(payload) + MESSAGE_OVERHEAD_BYTES
        self._modem.data_bytes += size_bytes + PACKET_BYTES
        self._modem.received_bytes += size_bytes + PACKET_BYTES
        now_s = self._loop.time()
        start_s = now_s if now_s > self._down_free_at_s else self._down_free_at_s
        self._down_free_at_s = start_s + size_bytes * self._down_s_per_byte
        self._loop.call_at(self._down_free_at_s + self._one_way_s, self._arrive, topic, payload)

    def _arrive(self, topic: str, payload: bytes) -> None:
        if self._connection and not (self._loss_rates and self._modem.loses_packet()):
            self._on_message(topic, payload)
