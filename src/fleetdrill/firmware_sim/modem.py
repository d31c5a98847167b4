"""The modem: dialling, and the ways in which the world can break its link."""

import asyncio
from collections.abc import Callable, Sequence
from random import Random

from fleetdrill.broker.transport import BrokerError, OnMessage, Will
from fleetdrill.firmware_sim.cloud import Cloud
from fleetdrill.firmware_sim.link import HANDSHAKE_BYTES, Link
from fleetdrill.firmware_sim.session import Session


class Modem:
    __slots__ = (
        "_blockers",
        "_network_back",
        "cloud",
        "keepalive_s",
        "link",
        "loop",
        "loss_rates",
        "received_bytes",
        "rng",
        "sent_bytes",
        "session",
        "utc_s",
    )  # fmt: skip

    def __init__(
        self,
        link: Link,
        cloud: Cloud,
        rng: Random,
        utc_s: Callable[[], float],
        keepalive_s: float,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.link = link
        self.cloud = cloud
        self.rng = rng
        self.utc_s = utc_s
        self.keepalive_s = keepalive_s
        self.session: Session | None = None
        # The open session keeps its own count of what it has sent, until it ends.
        self.sent_bytes = self.received_bytes = 0
        # The share of packets that each fault now in force swallows; 1 is a blackhole.
        self.loss_rates: list[float] = []
        self._blockers = 0
        self._network_back: asyncio.Future[None] | None = None

    @property
    def has_network(self) -> bool:
        return not self._blockers

    @property
    def data_bytes(self) -> int:
        in_session_bytes = self.session.sent_bytes if self.session else 0
        return self.sent_bytes + in_session_bytes + self.received_bytes

    def cut(self) -> None:
        """Coverage is gone, and the modem knows it."""
        self._blockers += 1
        if self.session:
            self.session.end()

    def restore(self) -> None:
        self._blockers -= 1
        if not self._blockers and self._network_back and not self._network_back.done():
            self._network_back.set_result(None)

    def start_losing(self, rate: float) -> None:
        self.loss_rates.append(rate)
        if self.session:
            self.session.is_lossy = True

    def stop_losing(self, rate: float) -> None:
        self.loss_rates.remove(rate)

    def start_swallowing(self) -> None:
        """Packets vanish, and only the keepalive finds out."""
        self._blockers += 1
        self.start_losing(1.0)
        if self.session:
            self.loop.call_later(1.5 * self.keepalive_s, self._check_keepalive, self.session)

    def stop_swallowing(self) -> None:
        self.stop_losing(1.0)
        self.restore()

    def _check_keepalive(self, session: Session) -> None:
        if self._blockers:
            session.end()

    def loses_packet(self) -> bool:
        return any(self.rng.random() < rate for rate in self.loss_rates)

    async def wait_for_network(self) -> None:
        """Stands for all the dials that would fail meanwhile."""
        if self._blockers:
            self._network_back = self.loop.create_future()
            await self._network_back

    async def dial(
        self, client_id: str, filters: Sequence[str], on_message: OnMessage, will: Will
    ) -> Session:
        await asyncio.sleep(self.link.attach_s + 2 * self.link.round_trip_s)
        self.sent_bytes += HANDSHAKE_BYTES
        if self._blockers or not self.cloud.admits(self.loop.time()):
            raise BrokerError("no connection")
        session = self.session = Session(self, on_message)
        try:
            await session.open(client_id, filters, will)
        except BaseException:
            session.end()
            raise
        return session
