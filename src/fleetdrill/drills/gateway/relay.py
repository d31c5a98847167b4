"""A TCP relay that stands for one device's link: its delay, its bandwidth and its faults.

It never looks at the bytes, so TLS passes through.
"""

import asyncio
import ctypes
import socket
import struct
import sys
from contextlib import suppress
from enum import Enum, auto
from time import monotonic
from typing import Self

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.dial import explain
from fleetdrill.drills.scenario.tables import LinkTable
from fleetdrill.errors import CouldNotRun

# Elsewhere a blackhole only stops passing bytes on, and TCP still acknowledges them.
DROPS_PACKETS = sys.platform == "linux"
_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
# One BPF instruction: return 0, which keeps nothing of the packet.
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
# With loopback's own sizes, the kernel would take megabytes of backlog off the program's hands.
_SEGMENT_BYTES = 1400
_WINDOW_BYTES = 16 * 1024
_CHUNK_S = 0.05
_DIAL_WAIT_S = 10.0
_MOST_CONNECTIONS = 100
# Refused dials closer together than this are noted once.
_SAME_DIAL_S = 0.01
_MOST_CHUNKS_ON_THE_WAY = 1024

# When each chunk arrives. An empty one is the end of the stream, and None is a reset.
_Chunks = asyncio.Queue[tuple[float, bytes | None]]


class LinkState(Enum):
    UP = auto()
    CUT = auto()
    BLACKHOLE = auto()


class _Direction:
    """One way of the link, which all of a device's connections share."""

    def __init__(self, bits_per_s: float) -> None:
        self._bytes_per_s = bits_per_s / 8
        self.chunk_bytes = min(max(1, round(self._bytes_per_s * _CHUNK_S)), 64 * 1024)
        self._free_at_s = 0.0

    def send(self, size_bytes: int) -> float:
        """When the last of these bytes leaves."""
        now_s = monotonic()
        # A timer that fires a little late must not cost a busy link bandwidth.
        starts_s = self._free_at_s if self._free_at_s > now_s - _CHUNK_S else now_s
        self._free_at_s = starts_s + size_bytes / self._bytes_per_s
        return self._free_at_s


class Relay:
    def __init__(
        self, upstream: BrokerAddress, link: LinkTable, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        self._upstream, self._link = upstream, link
        self._up, self._down = _Direction(link.up), _Direction(link.down)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise CouldNotRun(f"cannot listen on {host}:{port}: {explain(error)}") from None
        self._listener.setblocking(False)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _WINDOW_BYTES)
        with suppress(OSError):  # macOS allows it only on a connected socket
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
        self.port: int = self._listener.getsockname()[1]
        self.state = LinkState.UP
        # When the device dialled, on the monotonic clock. A blackhole hides its dials.
        self.dials_s: list[float] = []
        self.upstream_error: str | None = None
        self._attached_at_s = 0.0
        self._is_passing = asyncio.Event()
        self._is_passing.set()
        self._sockets = {self._listener}
        self._connections: dict[asyncio.Task[None], socket.socket] = {}
        self._forgotten: set[socket.socket] = set()

    async def __aenter__(self) -> Self:
        asyncio.get_running_loop().add_reader(self._listener, self._accept)
        return self

    async def __aexit__(self, *exception: object) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        self.reset_connections()
        await asyncio.gather(*self._connections, return_exceptions=True)

    @property
    def is_connected(self) -> bool:
        return bool(self._connections)

    def set_state(self, state: LinkState, forget: bool = False) -> None:
        """With `forget`, a connection that outlasted a blackhole is reset at its next byte."""
        before, self.state = self.state, state
        if state is LinkState.CUT:
            self.reset_connections()
        elif before is LinkState.CUT:
            self._attached_at_s = monotonic() + self._link.attach
        elif before is LinkState.BLACKHOLE and state is LinkState.UP and forget:
            self.reset_connections()
            self._forgotten.update(self._connections.values())
        if (state is LinkState.BLACKHOLE) != (before is LinkState.BLACKHOLE):
            (self._is_passing.clear if state is LinkState.BLACKHOLE else self._is_passing.set)()
            for sock in self._sockets:
                _drop_packets(sock, state is LinkState.BLACKHOLE)

    def reset_connections(self) -> None:
        """Whatever is on its way is lost."""
        self._forgotten.clear()
        for task in self._connections:
            task.cancel()

    def _accept(self) -> None:
        try:
            device, _ = self._listener.accept()
        except OSError:
            return
        is_refused = self.state is LinkState.CUT or len(self._connections) >= _MOST_CONNECTIONS
        if not (is_refused and self.dials_s and monotonic() - self.dials_s[-1] < _SAME_DIAL_S):
            self.dials_s.append(monotonic())
        if is_refused:
            _reset(device)
            return
        self._track(device)
        task = asyncio.create_task(self._serve(device))
        self._connections[task] = device
        task.add_done_callback(lambda _: self._release(self._connections.pop(task), task))

    def _track(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        with suppress(OSError):  # the peer may have left already
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _drop_packets(sock, self.state is LinkState.BLACKHOLE)
        self._sockets.add(sock)

    def _release(self, device: socket.socket, task: asyncio.Task[None]) -> None:
        self._sockets.discard(device)
        self._forgotten.discard(device)
        if task.cancelled() or task.exception():
            _reset(device)
        device.close()

    async def _serve(self, device: socket.socket) -> None:
        try:
            await self._carry_both_ways(device)
        except asyncio.CancelledError:
            if device in self._forgotten:
                await asyncio.get_running_loop().sock_recv(device, 1)
            raise

    async def _carry_both_ways(self, device: socket.socket) -> None:
        # The round trip is TCP's handshake.
        await asyncio.sleep(max(0.0, self._attached_at_s - monotonic()) + self._link.round_trip)
        await self._is_passing.wait()
        try:
            broker = await reach(self._upstream)
        except OSError as error:
            self.upstream_error = explain(error)
            raise
        self._track(broker)
        try:
            async with asyncio.TaskGroup() as tasks:
                for source, target, way in (device, broker, self._up), (broker, device, self._down):
                    on_the_way: _Chunks = asyncio.Queue(_MOST_CHUNKS_ON_THE_WAY)
                    tasks.create_task(self._take(source, way, on_the_way))
                    tasks.create_task(self._deliver(on_the_way, target))
        finally:
            self._sockets.discard(broker)
            broker.close()

    async def _take(self, source: socket.socket, way: _Direction, on_the_way: _Chunks) -> None:
        while chunk := await _received(source, way.chunk_bytes):
            leaves_s = way.send(len(chunk))
            await on_the_way.put((leaves_s + self._link.round_trip / 2, chunk))
            await asyncio.sleep(leaves_s - monotonic())
        await on_the_way.put((monotonic() + self._link.round_trip / 2, chunk))

    async def _deliver(self, on_the_way: _Chunks, target: socket.socket) -> None:
        while True:
            arrives_s, chunk = await on_the_way.get()
            await asyncio.sleep(arrives_s - monotonic())
            await self._is_passing.wait()
            if chunk is None:
                raise ConnectionResetError
            # If the target has left, its own reader says so, after what it sent before leaving.
            with suppress(OSError):
                if chunk:
                    await asyncio.get_running_loop().sock_sendall(target, chunk)
                else:
                    target.shutdown(socket.SHUT_WR)
            if not chunk:
                return


async def reach(broker: BrokerAddress) -> socket.socket:
    address = broker.host, broker.port
    return await asyncio.to_thread(socket.create_connection, address, _DIAL_WAIT_S)


async def _received(sock: socket.socket, most_bytes: int) -> bytes | None:
    try:
        return await asyncio.get_running_loop().sock_recv(sock, most_bytes)
    except OSError:
        return None


def _reset(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def _drop_packets(sock: socket.socket, drop: bool) -> None:
    if not DROPS_PACKETS:
        return
    if drop:
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
        sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
    else:
        with suppress(FileNotFoundError):  # it had no filter
            sock.setsockopt(socket.SOL_SOCKET, _SO_DETACH_FILTER, 0)
