"""paho's client on a `Stream`. Every override of its private methods is in this file.

Stock paho makes three system calls to read a packet, and builds a lock, a reason code and
a property table for each message, to serve threads and resends that clean sessions on one
loop never have.
"""

import io
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from paho.mqtt import _packet
from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from fleetdrill.broker.stream import Stream
from fleetdrill.broker.transport import Callback, OnMessage

_log = logging.getLogger(__name__)
_SUCCESS = MQTTErrorCode.MQTT_ERR_SUCCESS
_CONNACK_BYTE = 0x20
# Of the 65,535 packet ids, some stay free for subscriptions.
MAX_IN_FLIGHT = 65_000


class _Inbox:
    """Stands where paho expects its socket."""

    def __init__(self) -> None:
        self.data = io.BytesIO()

    def setblocking(self, flag: bool) -> None:
        pass

    def close(self) -> None:
        self.data = io.BytesIO()


class StreamClient(Client):
    def __init__(
        self,
        client_id: str,
        version: str,
        stream: Stream,
        deliver: OnMessage,
        confirm: Callable[[Callback], None],
    ) -> None:
        protocol = MQTTv5 if version == "5" else MQTTv311
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
        )
        # Nothing is ever queued there, and an empty deque is a tenth of a connection's memory.
        self._out_packet = []  # type: ignore[assignment]
        self.window = MAX_IN_FLIGHT
        self.held: deque[tuple[bytes, bytes, Callback | None, bool]] | None = None
        self._unacknowledged: dict[int, Callback | None] = {}
        self._stream = stream
        self._deliver = deliver
        self._confirm = confirm
        self._inbox = _Inbox()
        self._heard_connack = False
        self._warned_of_refusal = False

    def feed(self, data: bytes) -> bool:
        """Handle what arrived; false when the session cannot go on."""
        # Taken for a packet header, another protocol's greeting would promise bytes for ever.
        if not self._heard_connack and data[0] != _CONNACK_BYTE:
            return False
        self._heard_connack = True
        self._inbox.data = unread = io.BytesIO(data)
        while unread.tell() < len(data):
            if self._packet_read() > 0 or self._sock is None:
                return False
        return True

    def send(self, topic: bytes, payload: bytes, on_puback: Callback | None, retain: bool) -> None:
        """Publish at QoS 1; only a full window, which is the broker's to set, holds it back."""
        self._raise_for_invalid_topic(topic)
        if len(self._unacknowledged) >= self.window:
            self.held = self.held or deque()
            self.held.append((topic, payload, on_puback, retain))
            return
        packet_id = self._mid_generate()
        self._unacknowledged[packet_id] = on_puback
        self._send_publish(packet_id, topic, payload, 1, retain)

    def _create_socket(self) -> Any:
        return self._inbox

    def _sock_recv(self, bufsize: int) -> bytes:
        if data := self._inbox.data.read(bufsize):
            return data
        raise BlockingIOError

    def _packet_queue(
        self, command: int, packet: bytes | bytearray, mid: int, qos: int, info: Any = None
    ) -> MQTTErrorCode:
        self._stream.write(packet)
        return _SUCCESS

    def _mid_generate(self) -> int:
        packet_id = self._last_mid % 65_535 + 1
        while packet_id in self._unacknowledged:
            packet_id = packet_id % 65_535 + 1
        self._last_mid = packet_id
        return packet_id

    def _handle_publish(self) -> MQTTErrorCode:
        packet = self._in_packet
        # No property is used, and paho refuses some that MQTT allows, such as one with U+FEFF.
        message = _packet.decode_publish(packet["command"], packet["packet"], MQTTv311)
        payload = message.payload
        if self._protocol == MQTTv5:
            size_bytes, header_bytes = VariableByteIntegers.decode(payload)  # type: ignore[no-untyped-call]
            payload = payload[header_bytes + size_bytes :]
        if message.qos > 1:  # more than any subscription asked for
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        if message.qos:
            self._send_puback(message.mid)
        self._deliver(message.topic.decode(errors="replace"), bytes(payload))
        return _SUCCESS

    def _handle_pubackcomp(self, cmd: str) -> MQTTErrorCode:
        body = self._in_packet["packet"]
        on_puback = self._unacknowledged.pop(int.from_bytes(body[:2]), None)
        if self.held and len(self._unacknowledged) < self.window:
            self.send(*self.held.popleft())
        if len(body) != 2:
            reason = ReasonCode(PacketTypes.PUBACK, identifier=body[2])
            if reason.is_failure:
                if not self._warned_of_refusal:
                    _log.warning("the broker refused a message: %s", reason)
                self._warned_of_refusal = True
                return _SUCCESS
        if on_puback:
            self._confirm(on_puback)
        return _SUCCESS
