"""The server's end of MQTT for one copy of a program. It routes nothing, and refuses nothing.

The embedded broker would change what is measured. It forgets sessions, and a client that is told
so may clear its own; it turns away bridges and MQTT 5; and it hides PUBACKs, by which a feed knows
that a reading has been taken.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import cycle
from typing import Self

from amqtt.mqtt import packet as packets
from paho.mqtt.client import topic_matches_sub
from paho.mqtt.properties import VariableByteIntegers

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.transport import Callback

_MAX_PACKET_BYTES = 64 << 20
_MAX_SESSIONS = 100
_BRIDGE_BIT = 0x80
_CLEAN_START = 0x02


@dataclass
class Client:
    writer: asyncio.StreamWriter
    is_v5: bool
    # The QoS that was granted for each filter.
    filters: dict[str, int]
    _on_puback: dict[bytes, Callback] = field(default_factory=dict)
    _packet_ids: Iterator[int] = field(default_factory=lambda: cycle(range(1, 2**16)))

    def qos_for(self, topic: str) -> int | None:
        granted = (qos for each, qos in self.filters.items() if topic_matches_sub(each, topic))
        return max(granted, default=None)

    def publish(self, topic: str, payload: bytes, on_taken: Callback) -> None:
        """At QoS 0 nothing tells when the message is taken, so it counts as taken at once."""
        qos, name = self.qos_for(topic) or 0, topic.encode()
        packet_id = next(self._packet_ids).to_bytes(2) if qos else b""
        head = len(name).to_bytes(2) + name + packet_id
        self.send(packets.PUBLISH, head + self.no_properties + payload, qos << 1)
        if qos:
            self._on_puback[packet_id] = on_taken
        else:
            on_taken()

    def acknowledged(self, packet_id: bytes) -> None:
        if on_taken := self._on_puback.pop(packet_id, None):
            on_taken()

    @property
    def no_properties(self) -> bytes:
        return b"\0" * self.is_v5

    def send(self, kind: int, body: bytes = b"", flags: int = 0) -> None:
        if not self.writer.is_closing():
            self.writer.write(packets.MQTTFixedHeader(kind, flags, len(body)).to_bytes() + body)


class MqttServer:
    def __init__(self, on_payload: Callable[[bytes], None] = lambda _: None) -> None:
        self._on_payload = on_payload
        self._sessions: dict[bytes, dict[str, int]] = {}
        self._writers: dict[asyncio.StreamWriter, asyncio.Task[None] | None] = {}
        self.clients: list[Client] = []

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = BrokerAddress(*self._server.sockets[0].getsockname())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._server.close()
        self.hang_up()
        await asyncio.gather(*filter(None, self._writers.values()))

    def hang_up(self) -> None:
        self.clients.clear()
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers[writer], client = asyncio.current_task(), None
        with suppress(EOFError, OSError, ValueError, IndexError):
            client = self._admit(writer, *await _read_packet(reader))
            while (packet := await _read_packet(reader))[0] != packets.DISCONNECT:
                self._answer(client, *packet)
        self.clients = [each for each in self.clients if each is not client]
        del self._writers[writer]
        writer.close()

    def _admit(self, writer: asyncio.StreamWriter, kind: int, flags: int, body: BytesIO) -> Client:
        if kind != packets.CONNECT or flags or _text(body) not in (b"MQTT", b"MQIsdp"):
            raise ValueError("not MQTT")
        level, options, _, _ = body.read(4)
        is_v5 = level & ~_BRIDGE_BIT == 5
        _skip_properties(body, is_v5)
        client_id = _text(body)
        kept = self._sessions.pop(client_id, None)
        is_resumed = kept is not None and not options & _CLEAN_START
        client = Client(writer, is_v5, kept or {} if is_resumed else {})
        if len(self._sessions) < _MAX_SESSIONS and (is_v5 or not options & _CLEAN_START):
            self._sessions[client_id] = client.filters
        self.clients.append(client)
        client.send(packets.CONNACK, bytes((is_resumed, 0)) + client.no_properties)
        return client

    def _answer(self, client: Client, kind: int, flags: int, body: BytesIO) -> None:
        match kind:
            case packets.PUBLISH:
                qos, _ = flags >> 1 & 3, _text(body)
                packet_id = body.read(2 if qos else 0)
                _skip_properties(body, client.is_v5)
                self._on_payload(body.read())
                if qos:
                    client.send(packets.PUBACK if qos == 1 else packets.PUBREC, packet_id)
            case packets.PUBREL:
                client.send(packets.PUBCOMP, body.read(2))
            case packets.PUBACK:
                client.acknowledged(body.read(2))
            case packets.PINGREQ:
                client.send(packets.PINGRESP)
            case packets.SUBSCRIBE | packets.UNSUBSCRIBE:
                reply = body.read(2) + client.no_properties
                _skip_properties(body, client.is_v5)
                while name := _text(body).decode():
                    if kind == packets.SUBSCRIBE:
                        client.filters[name] = min(1, body.read(1)[0] & 3)
                        reply += bytes([client.filters[name]])
                    else:
                        client.filters.pop(name, None)
                        reply += b"\0" * client.is_v5
                client.send(kind + 1, reply)


async def _read_packet(reader: asyncio.StreamReader) -> tuple[int, int, BytesIO]:
    head = await reader.readexactly(2)
    while head[-1] & 0x80 and len(head) < 5:
        head += await reader.readexactly(1)
    size_bytes, _ = VariableByteIntegers.decode(head[1:])  # type: ignore[no-untyped-call]
    if size_bytes > _MAX_PACKET_BYTES:
        raise ValueError("too large")
    return head[0] >> 4, head[0] & 15, BytesIO(await reader.readexactly(size_bytes))


def _text(body: BytesIO) -> bytes:
    return body.read(int.from_bytes(body.read(2)))


def _skip_properties(body: BytesIO, is_v5: bool) -> None:
    if is_v5:
        start = body.tell()
        size_bytes, used = VariableByteIntegers.decode(body.read(4))  # type: ignore[no-untyped-call]
        body.seek(start + used + size_bytes)
