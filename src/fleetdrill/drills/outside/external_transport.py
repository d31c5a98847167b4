"""The way into the user's broker."""

import asyncio
from collections import Counter
from math import ceil

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError, Callback, Connection, OnMessage, Will
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.roster import Roster

# Few enough that trying the logins is no storm of its own.
_TRIALS_AT_ONCE = 8
_LONGEST_KEEPALIVE_S = 65_535


class ExternalTransport:
    """A transport that logs each device in as itself, and leaves no will."""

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

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> Connection:
        def lose() -> None:
            self.problems["the broker hung up"] += 1
            on_lost()

        try:
            return await self._paho.connect(client_id, on_message, lose)
        except BrokerError as error:
            self.problems[str(error)] += 1
            raise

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
