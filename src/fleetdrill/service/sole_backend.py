"""One backend for a fleet. Two would each acknowledge blocks that the other's store lacks."""

import asyncio
import logging
import secrets
import socket
import time

import msgspec
from msgspec import Struct

from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import Callback, Connection, OnMessage, Will
from fleetdrill.errors import CouldNotRun
from fleetdrill.wire.messages import MAX_PAYLOAD_BYTES
from fleetdrill.wire.topics import ACK, Topics

ANSWER_WITHIN_S = 0.5

log = logging.getLogger(__name__)


class _Claim(Struct):
    name: str
    host: str
    # Not a time of day, because two hosts' clocks may differ.
    served_for_s: float
    is_answer: bool = False


class SoleBackendTransport:
    """Each connection begins with a claim. A backend that has served for longer answers it."""

    def __init__(self, transport: PahoTransport, topics: Topics) -> None:
        self._transport = transport
        # No device can have this id, and only the backend's user may write to an ack topic.
        self._topic = topics.of("backend", ACK)
        self._name = secrets.token_hex(8)
        self._serving_since_s: float | None = None
        self._connection: Connection | None = None
        self._rival: _Claim | None = None
        self._has_rival = asyncio.Event()

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        def receive(topic: str, payload: bytes) -> None:
            (self._on_claim if topic == self._topic else on_message)(topic, payload)

        # A broker ends a session when another client dials with its id, so nobody may guess it.
        secret_id = f"{client_id}-{secrets.token_hex(8)}"
        self._connection = connection = await self._transport.connect(
            secret_id, receive, on_lost, will
        )
        if (most_bytes := connection.most_packet_bytes) and most_bytes < MAX_PAYLOAD_BYTES:
            log.warning(
                "the broker takes packets of up to %d bytes (Maximum Packet Size); "
                "it will disconnect a device that sends a larger block",
                most_bytes,
            )
        try:
            await connection.subscribe(self._topic)
            self._claim(is_answer=False)
            if self._serving_since_s is None:
                await asyncio.sleep(ANSWER_WITHIN_S)
                self._serving_since_s = time.monotonic()
        except BaseException:
            connection.close()
            raise
        return connection

    async def refuse_to_be_second(self) -> None:
        """Waits until another backend has the better claim, and then raises."""
        await self._has_rival.wait()
        assert self._rival
        raise CouldNotRun(
            f"another backend, on {self._rival.host}, is serving this fleet on this broker; "
            "stop it, choose another --fleet, or help it with --writer-only"
        )

    @property
    def _served_for_s(self) -> float:
        return 0.0 if self._serving_since_s is None else time.monotonic() - self._serving_since_s

    def _claim(self, is_answer: bool) -> None:
        assert self._connection
        claim = _Claim(self._name, socket.gethostname(), self._served_for_s, is_answer)
        self._connection.publish(self._topic, msgspec.json.encode(claim))

    def _on_claim(self, _: str, payload: bytes) -> None:
        try:
            claim = msgspec.json.decode(payload, type=_Claim)
        except msgspec.DecodeError:
            return
        if claim.name == self._name or self._rival:
            return
        is_better = (claim.served_for_s, claim.name) > (self._served_for_s, self._name)
        if is_better or claim.is_answer:
            self._rival = claim
            self._has_rival.set()
        else:
            self._claim(is_answer=True)
