"""The modem: dialling, and the ways in which the world can break its link."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from math import ceil
from random import Random
from typing import Any, Protocol

from fleetdrill.broker.transport import BrokerError, Callback, Transport, Will
from fleetdrill.firmware_sim.hardware.firmware import Firmware
from fleetdrill.firmware_sim.hardware.link import Link
from fleetdrill.firmware_sim.hardware.session import Session, Values

_ROUNDING_MS = 3


class Network(Transport, Protocol):
    """What one device's link leads to."""

    def utc_s(self) -> float:
        """The time server's answer."""

    def carry_stream(self, messages_per_s: float, readings_per_s: float) -> None:
        """The device's steady live stream is now this large."""


class Listener(Protocol):
    firmware: Firmware

    def handle(self, event: Callable[..., object] | None = None, *details: Any) -> None: ...

    def replan(self) -> None: ...


class Modem:
    __slots__ = (
        "_blockers", "_dial", "_loss_rates", "_tasks", "keepalive_s", "link", "listener", "loop",
        "network", "on_publish", "rng", "session", "waiting",
    )  # fmt: skip

    listener: Listener

    def __init__(
        self,
        link: Link,
        network: Network,
        rng: Random,
        keepalive_s: float,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.link = link
        self.network = network
        self.rng = rng
        self.keepalive_s = keepalive_s
        self.session: Session | None = None
        # For a fault that waits for a certain message.
        self.on_publish: Callable[[str, bytes], object] | None = None
        # How many wait for its next live message.
        self.waiting = 0
        self._tasks = tasks
        self._dial: asyncio.TimerHandle | asyncio.Task[None] | None = None
        # The share of packets that each fault now in force swallows; 1 is a blackhole.
        self._loss_rates: list[float] = []
        self._blockers = 0

    # For firmware.

    @property
    def has_coverage(self) -> bool:
        """Without it every dial fails, so a firmware may as well wait for `on_coverage`."""
        return not self._blockers

    @property
    def free_at_s(self) -> float:
        """When all that has been published will have left."""
        return self.session.free_at_s if self.session else 0.0

    @property
    def dial_s(self) -> float:
        return self.link.attach_s + 2 * self.link.round_trip_s

    def connect(
        self,
        client_id: str,
        filters: Sequence[str] = (),
        will: Will | None = None,
        has_waited: bool = False,
    ) -> None:
        """Answered by `on_connected` or `on_disconnected`. It does nothing if one is due."""
        if not self._dial and not self.session:
            takes_s = 0.0 if has_waited else self.dial_s
            self._dial = self.loop.call_later(takes_s, self._attach, client_id, filters, will)

    def subscribe(self, topic_filter: str) -> None:
        if self.session:
            self._tasks.create_task(_ignoring_a_hang_up(self.session.subscribe(topic_filter)))

    def publish(self, topic: str, payload: bytes, on_puback: Callback | None = None) -> None:
        """With no connection the message vanishes."""
        if self.on_publish:
            self.on_publish(topic, payload)
        if self.session:
            self.session.publish(topic, payload, on_puback)

    def publish_run(
        self,
        topic: str,
        payload: bytes,
        sent_s: float,
        earlier: Values,
        stride: int,
        every_s: float,
    ) -> None:
        if self.session:
            self.session.publish_run(topic, payload, sent_s, earlier, stride, every_s)

    def request_time(self) -> None:
        """Answered by `on_time`, unless the link fails first."""
        if self.session:
            self.loop.call_later(self.link.round_trip_s, self._answer_time, self.session)

    def disconnect(self) -> None:
        """Hang up, or give up a dial. No event follows."""
        dial, self._dial = self._dial, None
        if dial:
            dial.cancel()
        session, self.session = self.session, None
        if session:
            session.close()
            self.network.carry_stream(0.0, 0.0)

    # For the world.

    @property
    def may_send_runs(self) -> bool:
        return not self._loss_rates and not self.waiting

    def cut(self) -> None:
        """Coverage is gone, and the modem knows it."""
        self._blockers += 1
        self.lose_session()

    def restore(self) -> None:
        self._blockers -= 1
        if not self._blockers and hasattr(self, "listener"):
            self.listener.handle(self.listener.firmware.on_coverage)

    def start_losing(self, rate: float) -> None:
        self._loss_rates.append(rate)

    def stop_losing(self, rate: float) -> None:
        self._loss_rates.remove(rate)

    def start_swallowing(self) -> None:
        """Packets vanish, and only the keepalive finds out."""
        self._blockers += 1
        self.start_losing(1.0)
        if self.session:
            self.loop.call_later(1.5 * self.keepalive_s, self._check_keepalive, self.session)

    def stop_swallowing(self) -> None:
        self.stop_losing(1.0)
        self.restore()

    def announce_time(self) -> None:
        """The network tells the time unasked."""
        if self.session:
            self._answer_time(self.session)

    def lose_session(self) -> None:
        if self.session:
            self.listener.handle()
            self.disconnect()
            self.listener.handle(self.listener.firmware.on_disconnected)

    def receive(self, topic: str, payload: bytes) -> None:
        self.listener.handle(self.listener.firmware.on_message, topic, payload)

    def _check_keepalive(self, session: Session) -> None:
        if self._blockers and session is self.session:
            self.lose_session()

    def _attach(self, client_id: str, filters: Sequence[str], will: Will | None) -> None:
        if self._blockers:
            self._fail_dial()
        else:
            self._dial = self._tasks.create_task(self._open(client_id, filters, will))

    def _fail_dial(self) -> None:
        self._dial = None
        self.listener.handle(self.listener.firmware.on_disconnected)

    async def _open(self, client_id: str, filters: Sequence[str], will: Will | None) -> None:
        session = Session(self, self.link, self._loss_rates)
        try:
            await session.open(self.network, client_id, filters, will)
        except BrokerError:
            session.close()
        except BaseException:
            session.close()
            raise
        if self._blockers or not session.is_open:
            session.close()
            self._fail_dial()
            return
        self.listener.handle()
        if self._dial:  # or that catching up lost power
            self._dial, self.session = None, session
            self.listener.handle(self.listener.firmware.on_connected)
            self.listener.replan()

    def _answer_time(self, session: Session) -> None:
        """The server read its clock at an unknown moment while the request was under way."""
        if session is self.session and not self._blockers:
            half_trip_s = self.link.round_trip_s / 2
            utc_s = self.network.utc_s() + self.rng.uniform(-half_trip_s, half_trip_s)
            error_ms = ceil(half_trip_s * 1000) + _ROUNDING_MS
            self.listener.handle()
            self.listener.handle(self.listener.firmware.on_time, round(utc_s * 1000), error_ms)


async def _ignoring_a_hang_up(request: Coroutine[Any, Any, None]) -> None:
    with suppress(BrokerError):
        await request
