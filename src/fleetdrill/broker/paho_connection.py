"""One MQTT session over a socket, from CONNECT to the last byte."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.reasoncodes import ReasonCode

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.credentials import Credentials
from fleetdrill.broker.dial import explain
from fleetdrill.broker.paho_client import MAX_IN_FLIGHT, StreamClient
from fleetdrill.broker.stream import Stream
from fleetdrill.broker.transport import BrokerError, BrokerLimit, Callback, OnMessage, Will

_LOGIN_REFUSALS = ("Bad user name or password", "Not authorized")
_LIMITS = ("MaximumQoS", "RetainAvailable", "MaximumPacketSize")
_PUBLISH_FIELDS_BYTES = 5  # the topic's length, the packet's id, and an empty list of properties
_CONNECT_ID = 0  # no packet has this id, so it can stand for the CONNACK among the replies


class PahoConnection:
    def __init__(
        self,
        address: BrokerAddress,
        client_id: str,
        stream: Stream,
        on_message: OnMessage,
        on_lost: Callback,
        timeout_s: float,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._address = address
        self._stream = stream
        self._on_message = on_message
        self._on_lost = on_lost
        self._timeout_s = timeout_s
        self._limits: dict[str, int] = {}
        self._open = False
        self._say_goodbye = False
        self._leaving_since_s: float | None = None
        self._replies: dict[int, asyncio.Future[list[ReasonCode] | OSError]] = {}
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._client = StreamClient(client_id, address.version, stream, self._deliver, self._call)
        self._client.on_connect = self._on_connack
        self._client.on_subscribe = self._on_suback
        stream.start(self._on_data, self._on_closed)

    async def log_in(self, credentials: Credentials, will: Will | None, keepalive_s: int) -> None:
        try:
            self._client.username_pw_set(credentials.user, credentials.password)
            if will:
                self._client.will_set(will.topic, will.payload, qos=1)
            self._client.connect(self._address.host, self._address.port, keepalive_s)
            (reason,) = await self._reply_to(_CONNECT_ID)
            if str(reason) in _LOGIN_REFUSALS:
                raise OSError(
                    "wrong user or password" if credentials.user else "it wants a user and password"
                )
            if reason.is_failure:
                raise OSError(f"it refused the session ({str(reason).lower()})")
            if self.ended.done():
                raise OSError("it accepted the session and hung up")
        except BaseException:
            self._stream.close()
            raise
        self._open = True

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        if self._open:
            name = topic.encode()
            if self._limits:
                self._check_limits(len(name) + len(payload), retain)
            self._client.send(name, payload, on_puback, retain)

    def _check_limits(self, size_bytes: int, retain: bool) -> None:
        size_bytes += _PUBLISH_FIELDS_BYTES
        size_bytes += 1 + (size_bytes.bit_length() + 6) // 7  # the type, and the length in base 128
        most_bytes = self._limits.get("MaximumPacketSize", size_bytes)
        if self._limits.get("MaximumQoS") == 0:
            limit = "supports only QoS 0 (Maximum QoS), and fleetdrill needs QoS 1"
        elif retain and self._limits.get("RetainAvailable") == 0:
            limit = "keeps no retained messages (Retain Available), and the tempo needs one"
        elif size_bytes > most_bytes:
            limit = (
                f"takes packets of up to {most_bytes:,} bytes (Maximum Packet Size), "
                f"and one has {size_bytes:,}"
            )
        else:
            return
        raise BrokerLimit(f"the broker at {self._address} {limit}")

    @property
    def most_packet_bytes(self) -> int | None:
        """Only an MQTT 5 broker says."""
        return self._limits.get("MaximumPacketSize")

    async def subscribe(self, *filters: str, qos: int = 1) -> None:
        if not self._open:
            raise BrokerError("the connection is closed")
        if not filters:
            return
        _, packet_id = self._client.subscribe([(topic_filter, qos) for topic_filter in filters])
        assert packet_id is not None
        try:
            async with asyncio.timeout(self._timeout_s):
                reasons = await self._reply_to(packet_id)
        except OSError as error:
            cause = "timed out" if isinstance(error, TimeoutError) else explain(error)
            raise BrokerError(f"cannot subscribe at {self._address}: {cause}") from None
        granted = {f for f, reason in zip(filters, reasons, strict=False) if not reason.is_failure}
        if denied := [topic_filter for topic_filter in filters if topic_filter not in granted]:
            raise BrokerError(f"{self._address} denied the subscription to {', '.join(denied)}")

    def close(self) -> None:
        if self._open:
            self._say_goodbye = True
            self.abort()

    def abort(self) -> None:
        if self._open:
            self._open = False
            self._leaving_since_s = time.monotonic()
            self._leave_once_sent()

    @property
    def keepalive_s(self) -> int:
        """An MQTT 5 broker may have imposed its own."""
        return self._client.keepalive

    @property
    def is_leaving(self) -> bool:
        return self._leaving_since_s is not None

    def sever(self) -> None:
        """Close the socket now, whatever is still on its way."""
        self._stream.close()

    def check_health(self) -> None:
        """Ping when due, and give up on a broker that answers neither pings nor a goodbye."""
        if self._leaving_since_s is not None:
            if time.monotonic() - self._leaving_since_s > self._timeout_s:
                self.sever()
        elif self._open:
            self._client.loop_misc()
            if self._client.socket() is None:
                self.sever()

    def _leave_once_sent(self) -> None:
        if self._client.held:
            return
        if self._say_goodbye:
            self._client.disconnect()
        self._stream.finish()

    async def _reply_to(self, packet_id: int) -> list[ReasonCode]:
        self._replies[packet_id] = self._loop.create_future()
        try:
            reply = await self._replies[packet_id]
        finally:
            del self._replies[packet_id]
        if isinstance(reply, OSError):
            raise reply
        return reply

    def _answer(self, packet_id: int, reply: list[ReasonCode] | OSError) -> None:
        future = self._replies.get(packet_id)
        if future and not future.done():
            future.set_result(reply)

    def _on_connack(self, _: Any, __: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        receive_maximum = getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT)
        self._client.window = min(receive_maximum, MAX_IN_FLIGHT)
        self._limits = {
            key: getattr(properties, key) for key in _LIMITS if hasattr(properties, key)
        }
        self._answer(_CONNECT_ID, [reason])

    def _on_suback(
        self, _: Any, __: Any, packet_id: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        self._answer(packet_id, reasons)

    def _on_data(self, data: bytes) -> None:
        if not self._client.feed(data):
            version = self._address.version
            self._stream.close(OSError(f"it is not an MQTT server, or not for version {version}"))
        elif self._leaving_since_s is not None:
            self._leave_once_sent()

    def _deliver(self, topic: str, payload: bytes) -> None:
        self._call(self._on_message, topic, payload)

    def _call(self, callback: Callable[..., None], *arguments: object) -> None:
        """An exception must not unwind through paho, which would handle the packet again."""
        if not self._open:
            return
        try:
            callback(*arguments)
        except Exception as error:
            self._loop.call_exception_handler(
                {"message": f"Exception in MQTT callback {callback!r}", "exception": error}
            )

    def _on_closed(self, error: OSError | None) -> None:
        if error is None or isinstance(error, ConnectionError):
            hint = "; it is not an MQTT server, or it wants TLS or a client certificate"
            error = OSError("it hung up" + (hint if _CONNECT_ID in self._replies else ""))
        for packet_id in self._replies:
            self._answer(packet_id, error)
        self.ended.set_result(None)
        self._call(self._on_lost)
        self._open = False
