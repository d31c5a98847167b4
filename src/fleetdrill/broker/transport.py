"""What firmware and backend need from MQTT: clean sessions and QoS 1."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from fleetdrill.errors import CouldNotRun

OnMessage = Callable[[str, bytes], None]
Callback = Callable[[], None]


class BrokerError(CouldNotRun):
    """The broker could not be reached, refused, or went away in mid-request."""


class BrokerLimit(CouldNotRun):
    """The broker says that it cannot do what is asked of it, so trying again is no use."""


class Will(NamedTuple):
    topic: str
    payload: bytes


class Connection(Protocol):
    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        """Send without waiting. On a closed connection the message vanishes.

        Raises BrokerLimit for a message over which the broker would end the session.
        """

    async def subscribe(self, *filters: str) -> None:
        """Return once the broker has granted every filter."""

    def close(self) -> None:
        """Say goodbye, so that the broker discards the will."""

    def abort(self) -> None:
        """Vanish, so that the broker publishes the will."""


class Transport(Protocol):
    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        """Open a session. `on_lost` is called once if it ends other than by close or abort."""
