"""amqtt with its faults mended. Every override of its private methods is in this file.

Stock amqtt passes each packet through several tasks and queues, and loses whatever is in
them when a client leaves. Here one task reads a client's packets in order, and writes each
message to its subscribers before acknowledging it. Every session is clean.
"""

import asyncio
import logging
import socket
import time
from dataclasses import dataclass, field
from typing import Any

from amqtt.adapters import BufferReader, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker, RetainedApplicationMessage
from amqtt.errors import AMQTTError, CodecError, MQTTError, NoDataError
from amqtt.mqtt import packet as packets
from amqtt.mqtt import packet_class
from amqtt.mqtt.connack import CONNECTION_ACCEPTED, NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.mqtt.pubcomp import PubcompPacket
from amqtt.mqtt.pubrec import PubrecPacket
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.unsuback import UnsubackPacket
from amqtt.session import Session
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.matcher import MQTTMatcher

from fleetdrill.broker.access import Rights, Users

_log = logging.getLogger(__name__)
_CLIENT_FAULTS = (AMQTTError, CodecError, MQTTError, NoDataError, EOFError, OSError, ValueError)
_CONNECT_WAIT_S = 10
_MAX_PACKET_BYTES = 16 << 20
_MAX_UNREAD_BYTES = 64 << 20
_PUBACK_HEADER = packets.MQTTFixedHeader(packets.PUBACK, 0, 2).to_bytes()
_SUBSCRIPTION_DENIED = 0x80

# Each session would build a state machine that nothing here consults. That is most of the
# cost of a connect, and its reference cycles stall the broker when they are collected.
Session._init_states = lambda session: None


@dataclass(eq=False, slots=True)
class _Peer:
    session: Session
    transport: asyncio.WriteTransport
    rights: Rights | None  # None on a broker that has no users
    heard_at_s: float = field(default_factory=time.monotonic)
    filters: set[str] = field(default_factory=set)

    @property
    def key(self) -> tuple[str | None, str]:
        """With the user in it, nobody can end another's session by taking its client id."""
        return (self.session.username if self.rights else None, self.session.client_id)

    def write(self, packet: bytes) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(packet)
        if self.transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
            _log.warning("disconnected %r, which is not reading", self.session.client_id)
            self.transport.abort()

    def deliver(self, topic: str, payload: bytes, qos: int, retain: bool = False) -> None:
        if self.rights and not self.rights.allow("read", topic):
            return
        name = topic.encode()
        packet_id = self.session.next_packet_id.to_bytes(2) if qos else b""
        body = b"".join((len(name).to_bytes(2), name, packet_id, payload))
        header = packets.MQTTFixedHeader(packets.PUBLISH, qos << 1 | retain, len(body))
        self.write(header.to_bytes() + body)


class MendedBroker(Broker):  # type: ignore[misc]
    def __init__(self, listener: socket.socket, users: Users | None) -> None:
        super().__init__({"listeners": {"default": {"type": "tcp", "bind": ":0"}}, "plugins": {}})
        self._listener = listener
        self._users = users
        self._writers: dict[asyncio.StreamWriter, asyncio.Task[Any] | None] = {}
        self._peers: dict[tuple[str | None, str], _Peer] = {}
        # A trie, where stock amqtt tries every filter on every message.
        self._subscribers: Any = MQTTMatcher()  # type: ignore[no-untyped-call]

    async def _create_server_instance(self, *configured: object) -> asyncio.Server:
        """Serve the socket that we were given, with a queue deep enough for a connect storm."""
        return await asyncio.start_server(
            self.stream_connected, sock=self._listener, backlog=socket.SOMAXCONN
        )

    async def shutdown(self) -> None:
        """Stock amqtt can wait for ever on a socket that has sent no CONNECT."""
        self._servers["default"].instance.close()
        self._peers.clear()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*filter(None, self._writers.values()))
        await super().shutdown()

    async def _session_monitor(self) -> None:
        """Enforce keepalive, so that a silent link fires its will."""
        while True:
            await asyncio.sleep(0.5)
            now_s = time.monotonic()
            for peer in self._peers.values():
                if 0 < 1.5 * peer.session.keep_alive < now_s - peer.heard_at_s:
                    peer.transport.abort()

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._writers[writer] = asyncio.current_task()
        peer = None
        try:
            if peer := await self._admit(reader, writer):
                await self._serve(peer, reader)
        except _CLIENT_FAULTS as error:
            _log.debug("a connection ended with %s", type(error).__name__)
        finally:
            if peer:
                self._dismiss(peer)
            del self._writers[writer]
            writer.close()

    async def _admit(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> _Peer | None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(_CONNECT_WAIT_S):
            _, session = await BrokerProtocolHandler.init_from_connect(
                StreamReaderAdapter(reader), StreamWriterAdapter(writer), self.plugins_manager
            )
        if session.will_flag:
            _check_topic(session.will_topic)
        rights = self._users.log_in(session.username, session.password) if self._users else None
        if self._users and not rights:
            writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
            return None
        peer = _Peer(session, writer.transport, rights)
        if previous := self._peers.get(peer.key):
            self._dismiss(previous)
            previous.transport.abort()
        self._peers[peer.key] = peer
        peer.write(ConnackPacket.build(0, CONNECTION_ACCEPTED).to_bytes())
        return peer

    def _dismiss(self, peer: _Peer) -> None:
        for topic_filter in list(peer.filters):
            self._unsubscribe(peer, topic_filter)
        if self._peers.get(peer.key) is not peer:
            return
        del self._peers[peer.key]
        session = peer.session
        if session.will_flag:
            payload = bytes(session.will_message)
            self._route(peer, session.will_topic, payload, session.will_qos, session.will_retain)

    async def _serve(self, peer: _Peer, reader: asyncio.StreamReader) -> None:
        adapter = StreamReaderAdapter(reader)
        while header := await packets.MQTTFixedHeader.from_stream(adapter):
            if header.remaining_length > _MAX_PACKET_BYTES:
                raise MQTTError("packet too large")
            body = await reader.readexactly(header.remaining_length)
            peer.heard_at_s = time.monotonic()
            match header.packet_type:
                case packets.PUBLISH:
                    self._on_publish(peer, header.flags, body)
                case packets.PUBACK:
                    pass  # TCP delivers or the session ends, so nothing is kept to resend
                case packets.DISCONNECT:
                    peer.session.will_flag = False
                    return
                case _:
                    await self._on_request(peer, header, body)

    def _on_publish(self, peer: _Peer, flags: int, body: bytes) -> None:
        qos = flags >> 1 & 3
        topic_end = 2 + int.from_bytes(body[:2])
        payload_start = topic_end + 2 if qos else topic_end
        if qos == 3 or payload_start > len(body):
            raise MQTTError("malformed PUBLISH")
        topic, packet_id = body[2:topic_end].decode(), body[topic_end:payload_start]
        _check_topic(topic)
        self._route(peer, topic, body[payload_start:], qos, bool(flags & 1))
        if qos == 1:
            peer.write(_PUBACK_HEADER + packet_id)
        elif qos == 2:
            peer.write(PubrecPacket.build(int.from_bytes(packet_id)).to_bytes())

    async def _on_request(self, peer: _Peer, header: Any, body: bytes) -> None:
        request = await packet_class(header).from_stream(BufferReader(body), fixed_header=header)
        match header.packet_type:
            case packets.PINGREQ:
                reply = PingRespPacket.build()
            case packets.PUBREL:
                reply = PubcompPacket.build(request.packet_id)
            case packets.SUBSCRIBE:
                granted = [self._subscribe(peer, *wanted) for wanted in request.payload.topics]
                reply = SubackPacket.build(request.variable_header.packet_id, granted)
            case packets.UNSUBSCRIBE:
                for topic_filter in peer.filters.intersection(request.payload.topics):
                    self._unsubscribe(peer, topic_filter)
                reply = UnsubackPacket.build(request.variable_header.packet_id)
            case _:
                raise MQTTError("unexpected packet")
        peer.write(reply.to_bytes())

    def _route(self, sender: _Peer, topic: str, payload: bytes, qos: int, retain: bool) -> None:
        if sender.rights and not sender.rights.allow("write", topic):
            return
        if retain and payload:
            self.retained_messages[topic] = RetainedApplicationMessage(None, topic, payload, qos)
        elif retain:
            self.retained_messages.pop(topic, None)
        receivers: dict[_Peer, int] = {}
        for subscribers in self._subscribers.iter_match(topic):
            for peer, granted_qos in subscribers.items():
                receivers[peer] = granted_qos or receivers.get(peer, 0)
        for peer, granted_qos in receivers.items():
            peer.deliver(topic, payload, min(qos, granted_qos))

    def _subscribe(self, peer: _Peer, topic_filter: str, qos: int) -> int:
        if Client._filter_wildcard_len_check(topic_filter.encode()):
            return _SUBSCRIPTION_DENIED
        qos = min(qos, 1)
        try:
            self._subscribers[topic_filter][peer] = qos
        except KeyError:
            self._subscribers[topic_filter] = {peer: qos}
        peer.filters.add(topic_filter)
        for topic, message in self.retained_messages.items():
            if topic_matches_sub(topic_filter, topic):
                peer.deliver(topic, message.data, min(qos, message.qos), retain=True)
        return qos

    def _unsubscribe(self, peer: _Peer, topic_filter: str) -> None:
        peer.filters.remove(topic_filter)
        del self._subscribers[topic_filter][peer]
        if not self._subscribers[topic_filter]:
            del self._subscribers[topic_filter]


def _check_topic(topic: str) -> None:
    if not topic or "+" in topic or "#" in topic:
        raise MQTTError("invalid topic")
