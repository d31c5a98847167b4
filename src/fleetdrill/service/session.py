"""A command's short visit to the broker."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import Connection, OnMessage
from fleetdrill.wire.topics import Topics


@asynccontextmanager
async def operator_session(
    broker: BrokerAddress, topics: Topics, on_message: OnMessage = lambda *_: None
) -> AsyncIterator[Connection]:
    transport = PahoTransport(broker)
    try:
        client_id = f"{topics.prefix}/operator-{secrets.token_hex(4)}"
        yield await transport.connect(client_id, on_message, lambda: None)
    finally:
        await transport.aclose()
