"""The way into the user's broker."""

import asyncio
from collections import Counter
from math import ceil

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError, Callback, Connection, OnMessage, Will
from fleetdrill.drills.outside.hang_ups import HangUps, Publish
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.roster import Roster

# Few enough that trying the logins is no storm of its own.
_TRIALS_AT_ONCE = 8
_LONGEST_KEEPALIVE_S = 65_535


class ExternalTransport:
    """A transport that logs each device in as itself, and notes how the broker treats it."""

    def __init__(
        self,
        address: BrokerAddress,
        payload_format: PayloadFormat,
        roster: Roster,
        keepalive_s: float,
    ) -> None:
        self._payload_format, self._roster = payload_format, roster
        logins = {
            payload_format.client_id(device): login for device, login in roster.logins.items()
        }
        self._paho = PahoTransport(
            address,
            logins.get if logins else None,
            keepalive_s=min(ceil(keepalive_s), _LONGEST_KEEPALIVE_S),
        )
        # How often each thing went wrong with a connection.
        self.problems: Counter[str] = Counter()
        self.hang_ups = HangUps()
        # Since when the broker has let nobody in, on the loop's clock.
        self.refusing_since_s: float | None = None

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        now_s, hang_ups = asyncio.get_running_loop().time, self.hang_ups
        watched = _WatchedConnection(client_id, hang_ups)

        def lose() -> None:
            self.problems["the broker hung up"] += 1
            watched.on_hang_up(now_s())
            on_lost()

        try:
            connection = await self._paho.connect(client_id, on_message, lose, will)
        except BrokerError as error:
            self.problems[str(error)] += 1
            self.refusing_since_s = self.refusing_since_s or now_s()
            hang_ups.on_refusal(client_id, str(error), now_s())
            raise
        self.refusing_since_s = None
        watched.on_open(connection, now_s())
        return watched

    async def try_logins(self) -> None:
        """Find a wrong address or password now, and not as a failed clause hours later."""
        devices = iter(self._roster.ids if self._roster.logins else self._roster.ids[:1])
        failures = []

        async def try_some() -> None:
            for device in devices:
                try:
                    await self._try_login(device)
                except BrokerError as error:
                    failures.append(f"{device}: {error}" if self._roster.logins else str(error))
                if failures:
                    return

        try:
            await asyncio.gather(*(try_some() for _ in range(_TRIALS_AT_ONCE)))
        finally:
            await self.aclose()
        if failures:
            raise BrokerError(failures[0])

    async def _try_login(self, device: str) -> None:
        client_id = self._payload_format.client_id(device)
        connection = await self._paho.connect(client_id, lambda *_: None, lambda: None)
        try:
            await connection.subscribe(*self._payload_format.filters(device))
        finally:
            connection.close()

    async def aclose(self) -> None:
        await self._paho.aclose()


class _WatchedConnection:
    """It knows what the broker had yet to acknowledge when it hung up."""

    _connection: Connection

    def __init__(self, client_id: str, hang_ups: HangUps) -> None:
        self._client_id, self._hang_ups = client_id, hang_ups
        self._opened_s: float | None = None
        self._unacknowledged: list[Publish] = []

    def on_open(self, connection: Connection, now_s: float) -> None:
        self._connection, self._opened_s = connection, now_s
        self._hang_ups.on_open(now_s)

    def on_hang_up(self, now_s: float) -> None:
        if self._opened_s is not None:
            self._hang_ups.on_hang_up(self._client_id, now_s - self._opened_s, self._unacknowledged)
        self._end()

    def publish(
        self, topic: str, payload: bytes, on_puback: Callback | None = None, retain: bool = False
    ) -> None:
        self._unacknowledged.append(sent := Publish(topic, len(payload)))

        def acknowledge() -> None:
            self._unacknowledged.remove(sent)
            self._hang_ups.on_puback(self._client_id, sent)
            if on_puback:
                on_puback()

        self._connection.publish(topic, payload, acknowledge, retain)

    async def subscribe(self, *filters: str) -> None:
        await self._connection.subscribe(*filters)

    def close(self) -> None:
        self._end()
        self._connection.close()

    def abort(self) -> None:
        self._end()
        self._connection.abort()

    def _end(self) -> None:
        if self._opened_s is not None:
            self._opened_s = None
            self._hang_ups.on_close()
