"""A broker inside the process, which delivers each message before `publish` returns."""

from collections.abc import Callable
from functools import lru_cache

from paho.mqtt.matcher import MQTTMatcher

from fleetdrill.broker.transport import BrokerError, Callback, OnMessage, Will

_Route = tuple["MemoryConnection", ...]


class MemoryBroker:
    def __init__(self) -> None:
        self._running = True
        self._connections: dict[str, MemoryConnection] = {}
        self._retained: dict[str, bytes] = {}
        # Dicts serve as ordered sets, so that delivery order never depends on hashing.
        self._exact: dict[str, dict[MemoryConnection, None]] = {}
        self._wild: dict[str, dict[MemoryConnection, None]] = {}
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._routes: dict[str, _Route] = {}
        self._changes = 0
        # Most topics lead to the backend alone, and one such route stays in the processor's cache.
        self._shared: Callable[[_Route], _Route] = lru_cache(8)(lambda route: route)

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> "MemoryConnection":
        if not self._running:
            raise BrokerError("the broker is down")
        if client_id in self._connections:
            self._connections[client_id].drop()
        connection = MemoryConnection(self, client_id, on_message, on_lost, will)
        self._connections[client_id] = connection
        return connection

    def start(self) -> None:
        self._running = True

    def stop(self) -> None:
        """Die as a killed broker does: no wills, and nothing retained."""
        self._running = False
        self._retained.clear()
        for connection in list(self._connections.values()):
            connection.will = None
            connection.drop()

    def _route(self, topic: str) -> _Route:
        receivers = dict(self._exact.get(topic, ()))
        for subscribers in self._matcher.iter_match(topic):  # type: ignore[no-untyped-call]
            receivers.update(subscribers)
        route = self._routes[topic] = self._shared(tuple(receivers))
        return route

    def _subscribers(self, topic_filter: str) -> dict["MemoryConnection", None]:
        """The filter's subscribers, for a caller that is about to change them."""
        self._changes += 1
        if not _has_wildcard(topic_filter):
            self._routes.pop(topic_filter, None)
            return self._exact.setdefault(topic_filter, {})
        self._routes.clear()
        subscribers = self._matcher[topic_filter] = self._wild.setdefault(topic_filter, {})
        return subscribers

    def _retained_for(self, topic_filter: str) -> list[tuple[str, bytes]]:
        matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        matcher[topic_filter] = True
        return [
            (topic, payload)
            for topic, payload in self._retained.items()
            if any(matcher.iter_match(topic))  # type: ignore[no-untyped-call]
        ]


class MemoryConnection:
    __slots__ = (
        "_broker", "_client_id", "_filters", "_on_lost", "_open", "_route", "_routed_at", "_topic",
        "on_message", "will",
    )  # fmt: skip

    def __init__(
        self,
        broker: MemoryBroker,
        client_id: str,
        on_message: OnMessage,
        on_lost: Callback,
        will: Will | None,
    ) -> None:
        self._broker = broker
        self._client_id = client_id
        self._on_lost = on_lost
        self._filters: list[str] = []
        self._open = True
        # The last topic's route. A device repeats itself, and the broker's table is out of cache.
        self._topic, self._routed_at = "", -1
        self._route: _Route = ()
        self.on_message = on_message
        self.will = will

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        if not self._open:
            return
        broker = self._broker
        if retain and payload:
            broker._retained[topic] = payload
        elif retain:
            broker._retained.pop(topic, None)
        if topic is not self._topic or self._routed_at != broker._changes:
            self._topic, self._routed_at = topic, broker._changes
            route = broker._routes.get(topic)
            self._route = broker._route(topic) if route is None else route
        for receiver in self._route:
            receiver.on_message(topic, payload)
        if on_puback:
            on_puback()

    async def subscribe(self, *filters: str) -> None:
        if not self._open:
            raise BrokerError("the connection is closed")
        broker = self._broker
        for topic_filter in filters:
            self._filters.append(topic_filter)
            broker._subscribers(topic_filter)[self] = None
            if _has_wildcard(topic_filter):
                for topic, payload in broker._retained_for(topic_filter):
                    self.on_message(topic, payload)
            elif topic_filter in broker._retained:
                self.on_message(topic_filter, broker._retained[topic_filter])

    def close(self) -> None:
        self.will = None
        self.abort()

    def abort(self) -> None:
        if not self._open:
            return
        for topic_filter in self._filters:
            self._broker._subscribers(topic_filter).pop(self, None)
        if self.will:
            self.publish(*self.will)
        self._open = False
        del self._broker._connections[self._client_id]

    def drop(self) -> None:
        """End the session from the broker's side."""
        self.abort()
        self._on_lost()


def _has_wildcard(topic_filter: str) -> bool:
    return "+" in topic_filter or "#" in topic_filter
