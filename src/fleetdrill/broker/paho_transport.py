"""MQTT over real sockets: many paho clients on one event loop."""

import asyncio
import functools
import ssl
import time
from collections.abc import Callable

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.credentials import Credentials, credentials_from_environment
from fleetdrill.broker.descriptors import raise_descriptor_limit
from fleetdrill.broker.dial import dial, explain, tls_context
from fleetdrill.broker.paho_connection import PahoConnection
from fleetdrill.broker.transport import BrokerError, Callback, OnMessage, Will
from fleetdrill.errors import BadInput

# Mosquitto's listen queue holds 100, and a dial that overflows it stalls for a second.
# Farther away, the round trip spreads the dials out and a small limit would slow the fleet.
_DIALS_AT_ONCE_ON_LOOPBACK = 64
_DIALS_AT_ONCE_ELSEWHERE = 1024
_GOODBYE_WAIT_S = 2.0


class PahoTransport:
    def __init__(
        self,
        address: BrokerAddress,
        credentials_for: Callable[[str], Credentials | None] | None = None,
        *,
        keepalive_s: int = 60,
        timeout_s: float = 10.0,
    ) -> None:
        """Without `credentials_for`, every client logs in as the environment says."""
        shared = None if credentials_for else credentials_from_environment()
        self.address = address
        self._credentials_for = credentials_for or (lambda client_id: shared)
        self._keepalive_s = keepalive_s
        self._timeout_s = timeout_s
        self._tls_context = functools.cache(tls_context)
        self._dial_slots = asyncio.Semaphore(
            _DIALS_AT_ONCE_ON_LOOPBACK if address.is_loopback else _DIALS_AT_ONCE_ELSEWHERE
        )
        self._connections: dict[PahoConnection, None] = {}
        self._newest: dict[str, PahoConnection] = {}
        self._health_timer: asyncio.TimerHandle | None = None
        self._checked_at_s = time.monotonic()
        raise_descriptor_limit()

    async def connect(
        self, client_id: str, on_message: OnMessage, on_lost: Callback, will: Will | None = None
    ) -> PahoConnection:
        credentials = self._credentials_for(client_id) or Credentials()
        tls = self._tls_for(credentials)
        previous = self._newest.get(client_id)
        if previous and previous.is_leaving:
            # Taking the id over now would make the broker drop what it has yet to read.
            await asyncio.wait([previous.ended], timeout=_GOODBYE_WAIT_S)
        try:
            async with self._dial_slots, asyncio.timeout(self._timeout_s):
                stream = await dial(self.address, tls)
                connection = PahoConnection(
                    self.address, client_id, stream, on_message, on_lost, self._timeout_s
                )
                await connection.log_in(credentials, will, self._keepalive_s)
        except TimeoutError:
            cause = f"timed out after {self._timeout_s:g} s"
        except OSError as error:
            cause = explain(error)
        else:
            self._track(client_id, connection)
            return connection
        raise BrokerError(f"cannot connect to the broker at {self.address}: {cause}")

    async def aclose(self) -> None:
        """Close every connection, and wait for the broker to read what they sent."""
        connections = list(self._connections)
        for connection in connections:
            connection.close()
        try:
            if connections:
                await asyncio.wait([each.ended for each in connections], timeout=self._timeout_s)
        finally:
            for connection in connections:
                connection.sever()

    def _tls_for(self, credentials: Credentials) -> ssl.SSLContext | None:
        if not self.address.uses_tls:
            if credentials.cert_file:
                raise BadInput(f"a client certificate needs TLS, which {self.address} lacks")
            return None
        owner = credentials if credentials.cert_file else self.address
        return self._tls_context(self.address.ca_file, owner.cert_file, owner.key_file)

    def _track(self, client_id: str, connection: PahoConnection) -> None:
        self._connections[connection] = None
        self._newest[client_id] = connection
        connection.ended.add_done_callback(lambda _: self._forget(client_id, connection))
        if 0 < connection.keepalive_s < self._keepalive_s:
            self._keepalive_s = connection.keepalive_s
            self._stop_health_timer()
        if self._health_timer is None:
            self._check_health()

    def _forget(self, client_id: str, connection: PahoConnection) -> None:
        del self._connections[connection]
        if self._newest.get(client_id) is connection:
            del self._newest[client_id]
        if not self._connections:
            self._stop_health_timer()

    def _stop_health_timer(self) -> None:
        if self._health_timer:
            self._health_timer.cancel()
            self._health_timer = None

    def _check_health(self) -> None:
        period_s = self._keepalive_s / 4 or self._timeout_s
        self._health_timer = asyncio.get_running_loop().call_later(period_s, self._check_health)
        # Keepalive runs on the real clock, which hardly moves while the loop's clock jumps.
        if time.monotonic() - self._checked_at_s >= period_s / 4:
            self._checked_at_s = time.monotonic()
            for connection in list(self._connections):
                connection.check_health()
