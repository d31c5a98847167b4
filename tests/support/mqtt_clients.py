"""A client that records what happens to it, for tests of any transport."""

import asyncio


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


class Recorder:
    def __init__(self):
        self.messages = []
        self.losses = 0

    @classmethod
    async def connect(cls, transport, client_id, *filters, will=None):
        self = cls()
        self.connection = await transport.connect(
            client_id, lambda *message: self.messages.append(message), self._on_lost, will
        )
        await self.connection.subscribe(*filters)
        return self

    def _on_lost(self):
        self.losses += 1

    async def publish(self, topic, payload=b"x", retain=False):
        """Return once the broker has acknowledged it."""
        acknowledged = asyncio.Event()
        self.connection.publish(topic, payload, acknowledged.set, retain)
        await until(acknowledged.is_set)

    async def received(self, count):
        await until(lambda: len(self.messages) >= count)
        return self.messages
