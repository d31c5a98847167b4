"""What is upstream of the relays, and tells each copy which of its messages have arrived."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import groupby
from operator import itemgetter

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError
from fleetdrill.drills.gateway.mqtt_server import MqttServer
from fleetdrill.drills.gateway.payloads import Tokens

# Given the numbers of the messages whose tokens came in one payload, and that payload.
OnArrival = Callable[[Sequence[int], bytes], None]


class Recorder:
    def __init__(self) -> None:
        self.tokens = Tokens()
        self.listeners: dict[int, OnArrival] = {}

    def record(self, payload: bytes) -> None:
        for copy, found in groupby(sorted(self.tokens.found_in(payload)), itemgetter(0)):
            if listener := self.listeners.get(copy):
                listener([number for _, number in found], payload)

    async def serve(self, stack: AsyncExitStack) -> BrokerAddress:
        """A server for one copy alone, so that copies with one client id never evict each other."""
        return (await stack.enter_async_context(MqttServer(self.record))).address

    async def listen(self, broker: BrokerAddress, topic: str, subscribed: asyncio.Event) -> None:
        """Record from the user's broker until cancelled. A gap would look like loss."""
        transport, lost = PahoTransport(broker), asyncio.Event()
        try:
            connection = await transport.connect(
                f"fleetdrill-{secrets.token_hex(4)}", lambda _, data: self.record(data), lost.set
            )
            # At QoS 1 the broker would queue behind its in-flight window, and drop past its limit.
            await connection.subscribe(topic, qos=0)
            subscribed.set()
            await lost.wait()
            raise BrokerError(f"{broker} hung up on the recorder, so nothing can be judged")
        finally:
            await transport.aclose()
