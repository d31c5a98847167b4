"""A backend on the drill clock, to which a test sends hand-made messages."""

import asyncio

from traffic import LIMITS, START_S

from fleetdrill.backend.backend import Backend, BackendConfig, Listeners
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.readings import device_history
from fleetdrill.broker.memory import MemoryBroker
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.wire.messages import Live, LiveRun, decode_ack, encode
from fleetdrill.wire.topics import Topics


class Bench:
    """Its clock starts at START_S, as the counters of `traffic` do."""

    def __init__(self, store, limits=LIMITS):
        self.store, self.limits = store, limits
        self.host_ahead_s = 0.0
        self.capacity = Capacity()
        self.pages = []
        # For each device, the time and position of each ack.
        self.acks = {}
        self._runner = asyncio.Runner(loop_factory=DrillLoop)
        self._loop, self._broker, self._task = self._runner.get_loop(), MemoryBroker(), None
        connecting = self._broker.connect("devices", self._on_ack, lambda: None)
        self._connection = self._runner.run(connecting)
        self._runner.run(self._connection.subscribe("fleet/+/ack"))
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.close()

    def _on_ack(self, topic, payload):
        ack = self._loop.time(), decode_ack(payload).next
        self.acks.setdefault(topic.split("/")[1], []).append(ack)

    def restart(self):
        """As after a kill: what was not committed is gone."""
        self._runner.run(self._restart())

    async def _restart(self):
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        backend = Backend(
            BackendConfig(Topics("fleet"), lambda _: self.limits, capacity=self.capacity),
            self._broker,
            self.store,
            lambda: START_S + self.host_ahead_s + self._loop.time(),
            Listeners(on_page=self.pages.append),
        )
        self._task = asyncio.create_task(backend.run())
        await backend.connected.wait()

    def wait(self, seconds):
        self._runner.run(asyncio.sleep(seconds))
        if self._task.done():
            self._task.result()

    def send(self, *messages, at_s=0, device="dev-1"):
        self.wait(max(0, at_s - self._loop.time()))
        for message in messages:
            if isinstance(message, Live | LiveRun):
                stream = "live"
            else:
                stream = "history" if isinstance(message, bytes) else "status"
            payload = message if isinstance(message, bytes) else encode(message)
            self._connection.publish(f"fleet/{device}/{stream}", payload)

    def stream(self, messages, from_s=0, **options):
        """Each live message at the moment of its sample, in a boot that began at `from_s`."""
        for message in messages:
            self.send(message, at_s=from_s + message.mono_ms / 1000, **options)

    def events(self, *kinds):
        self.wait(1)
        return [
            event for event in self.store.events_after(0) if event.kind in (kinds or event.kind)
        ]

    def kinds(self):
        return [event.kind for event in self.events()]

    def history(self, device="dev-1"):
        self.wait(1)
        return device_history(self.store.ledgers(device), self.store.settings)
