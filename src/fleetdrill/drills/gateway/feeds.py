"""The three ways to hand readings to a program. Each knows when the program has taken them."""

import array
import asyncio
import fcntl
import os
import random
import socket
import subprocess
import termios
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Protocol

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError, Callback, Connection
from fleetdrill.drills.gateway.mqtt_server import Client, MqttServer
from fleetdrill.drills.gateway.payloads import Fed

_RETRY_S = 0.05
# Below the ports that systems give to outgoing connections, so none takes it during a restart.
_FEED_PORTS = range(12_000, 32_000)


class Feed(Protocol):
    port: int
    # What a program that never takes a reading has failed to do.
    expects: str

    def new_stdin(self) -> int:
        """The standard input for a start of the program."""

    async def give(self, messages: Sequence[Fed]) -> None:
        """Wait for the program to be there, and then for it to take them all."""

    def drop(self) -> None:
        """The program is dead."""


class StdinFeed:
    expects = "read its standard input"
    port = 0

    def __init__(self) -> None:
        # We keep the reading end too, to ask how much the program has yet to read.
        self._pipe: tuple[int, ...] = ()

    def new_stdin(self) -> int:
        self._pipe = os.pipe()
        os.set_blocking(self._pipe[1], False)
        return self._pipe[0]

    async def give(self, messages: Sequence[Fed]) -> None:
        lines = b"".join([message.payload + b"\n" for message in messages])
        pause_s = 0.0005
        while lines or self._unread_bytes():
            if lines:
                with suppress(BlockingIOError):
                    lines = lines[os.write(self._pipe[1], lines) :]
            await asyncio.sleep(pause_s := min(2 * pause_s, _RETRY_S))

    def _unread_bytes(self) -> int:
        count = array.array("i", [0])
        fcntl.ioctl(self._pipe[0], termios.FIONREAD, count)
        return count[0]

    def drop(self) -> None:
        for end in self._pipe:
            os.close(end)
        self._pipe = ()


class MqttFeed:
    """The program is a broker, and we publish to it."""

    expects = "take a message on {feed_port}"

    def __init__(self, taken_ports: set[int]) -> None:
        self.port = _free_port(taken_ports)
        self.transport = PahoTransport(BrokerAddress("127.0.0.1", self.port), lambda _: None)
        self._connection: Connection | None = None

    def new_stdin(self) -> int:
        return subprocess.DEVNULL

    async def give(self, messages: Sequence[Fed]) -> None:
        while not self._connection:
            try:
                self._connection = await self.transport.connect(
                    "fleetdrill-feed", lambda *_: None, self.drop
                )
            except BrokerError:
                await asyncio.sleep(_RETRY_S)
        await _publish_all(self._connection.publish, messages)

    def drop(self) -> None:
        if self._connection:
            self._connection.abort()
        self._connection = None


class SubscribeFeed:
    """We are the broker, and the program subscribes."""

    expects = "subscribe to its topic on {feed_port}"

    def __init__(self, server: MqttServer) -> None:
        self._server, self.port = server, server.address.port

    def new_stdin(self) -> int:
        return subprocess.DEVNULL

    async def give(self, messages: Sequence[Fed]) -> None:
        while not (client := self._subscriber(messages[0].topic)):
            await asyncio.sleep(_RETRY_S)
        await _publish_all(client.publish, messages)
        with suppress(OSError):
            await client.writer.drain()

    def _subscriber(self, topic: str) -> Client | None:
        newest_first = reversed(self._server.clients)
        return next((each for each in newest_first if each.qos_for(topic) is not None), None)

    def drop(self) -> None:
        self._server.hang_up()


async def open_feed(kind: str, stack: AsyncExitStack, taken_ports: set[int]) -> Feed:
    feed: Feed
    if kind == "mqtt":
        feed = mqtt = MqttFeed(taken_ports)
        stack.push_async_callback(mqtt.transport.aclose)
    elif kind == "subscribe":
        feed = SubscribeFeed(await stack.enter_async_context(MqttServer()))
    else:
        feed = StdinFeed()
    return feed


async def _publish_all(
    publish: Callable[[str, bytes, Callback], None], messages: Sequence[Fed]
) -> None:
    taken = asyncio.Semaphore(0)
    for topic, payload in messages:
        publish(topic, payload, taken.release)
    for _ in messages:
        await taken.acquire()


def _free_port(taken: set[int]) -> int:
    while True:
        port = random.SystemRandom().choice(_FEED_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in taken:
                taken.add(port)
                return port
