"""A real transport that holds the drill clock while any of its messages is under way.

An in-memory broker shadows the real one, and so says who should receive what.
"""

from functools import partial

from fleetdrill.broker.memory import MemoryBroker, MemoryConnection
from fleetdrill.broker.transport import Callback, Connection, OnMessage, Transport, Will
from fleetdrill.drills.world.clock import DrillLoop

LOST_AFTER_S = 2.0

# A receiver, and a topic and payload or, for a PUBACK, a token.
_Delivery = tuple["TrackedConnection", str, object]


class TrackedTransport:
    def __init__(self, real: Transport, loop: DrillLoop) -> None:
        self.loop = loop
        self.shadow = MemoryBroker()
        self.longest_transit_s = 0.0
        # The longest transit of a message that came after the clock had given up on it.
        self.overdue_s = 0.0
        self._real = real
        self._due: dict[_Delivery, list[float]] = {}
        self._watching = False
        loop.has_sockets = True

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> "TrackedConnection":
        tracked = TrackedConnection(self, on_message, on_lost)
        with self.loop.held():
            tracked.real = await self._real.connect(client_id, tracked.receive, tracked.lose, will)
        expect = partial(self.expect, tracked)
        tracked.shadow = await self.shadow.connect(client_id, expect, tracked.forget, will)
        return tracked

    def expect(self, receiver: "TrackedConnection", topic: str, payload: object) -> None:
        self._due.setdefault((receiver, topic, payload), []).append(self.loop.time())
        receiver.awaited += 1
        self.loop.holds += 1
        if not self._watching:
            self._watching = True
            self.loop.call_later(LOST_AFTER_S / 4, self._give_up_on_lost)

    def arrived(self, delivery: _Delivery) -> None:
        if sent_s := self._due.get(delivery):
            transit_s = self.loop.time() - sent_s[0]
            self.longest_transit_s = max(self.longest_transit_s, transit_s)
            self._release(delivery)
        elif delivery in (given_up := delivery[0].given_up):
            self.overdue_s = max(self.overdue_s, self.loop.time() - given_up.pop(delivery))

    def forget(self, receiver: "TrackedConnection") -> None:
        receiver.given_up.clear()
        if receiver.awaited:
            for delivery in [delivery for delivery in self._due if delivery[0] is receiver]:
                while delivery in self._due:
                    self._release(delivery)

    def _release(self, delivery: _Delivery) -> None:
        sent_s = self._due[delivery]
        del sent_s[0]
        if not sent_s:
            del self._due[delivery]
        delivery[0].awaited -= 1
        self.loop.holds -= 1

    def _give_up_on_lost(self) -> None:
        for delivery, sent_s in list(self._due.items()):
            while sent_s and self.loop.time() - sent_s[0] > LOST_AFTER_S:
                delivery[0].given_up[delivery] = sent_s[0]
                self._release(delivery)
        self._watching = bool(self._due)
        if self._watching:
            self.loop.call_later(LOST_AFTER_S / 4, self._give_up_on_lost)


class TrackedConnection:
    real: Connection
    shadow: MemoryConnection

    def __init__(self, tracker: TrackedTransport, on_message: OnMessage, on_lost: Callback) -> None:
        self._tracker = tracker
        self._on_message = on_message
        self._on_lost = on_lost
        self._open = True
        self.awaited = 0
        self.given_up: dict[_Delivery, float] = {}

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        if not self._open:
            return
        if on_puback:
            self._tracker.expect(self, topic, on_puback)
            on_puback = partial(self._acknowledged, topic, on_puback)
        self.shadow.publish(topic, payload, retain=retain)
        self.real.publish(topic, payload, on_puback, retain)

    def _acknowledged(self, topic: str, on_puback: Callback) -> None:
        self._tracker.arrived((self, topic, on_puback))
        on_puback()

    async def subscribe(self, *filters: str) -> None:
        await self.shadow.subscribe(*filters)
        with self._tracker.loop.held():
            await self.real.subscribe(*filters)

    def receive(self, topic: str, payload: bytes) -> None:
        self._tracker.arrived((self, topic, payload))
        self._on_message(topic, payload)

    def close(self) -> None:
        self.real.close()
        self.shadow.close()
        self.forget()

    def abort(self) -> None:
        self.real.abort()
        self.shadow.abort()
        self.forget()

    def lose(self) -> None:
        if hasattr(self, "shadow"):
            self.shadow.close()
        self.forget()
        self._on_lost()

    def forget(self) -> None:
        self._open = False
        self._tracker.forget(self)
