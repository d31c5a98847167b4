"""A socket on the event loop, buffered both ways, that never loses bytes by closing early."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from fleetdrill.broker.websocket import WebSocket

_READ_SIZE_BYTES = 65_536
_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Stream:
    def __init__(self, sock: socket.socket, websocket: WebSocket | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._sock = sock
        self._descriptor = sock.fileno()
        self._websocket = websocket
        self._outbox = bytearray()
        self._corked = False
        self._awaiting_room = False
        self._finishing = False
        self._closed = False

    def start(
        self, on_data: Callable[[bytes], None], on_closed: Callable[[OSError | None], None]
    ) -> None:
        self._on_data = on_data
        self._on_closed = on_closed
        self._loop.add_reader(self._descriptor, self._read)

    def write(self, data: bytes | bytearray) -> None:
        if self._finishing or self._closed:
            return
        self._outbox += self._websocket.wrap(data) if self._websocket else data
        if not (self._corked or self._awaiting_room):
            self._flush()

    def finish(self) -> None:
        """Send what is buffered and a FIN, then read on until the peer closes.

        Closing a socket that holds unread bytes sends a reset, and the peer then discards
        whatever it has not yet read of ours.
        """
        if not (self._finishing or self._closed):
            self._finishing = True
            self._flush()

    def close(self, error: OSError | None = None) -> None:
        if self._closed:
            return
        self._closed = True
        self._loop.remove_reader(self._descriptor)
        self._await_room(False)
        self._sock.close()
        self._on_closed(error)

    def _read(self) -> None:
        try:
            data = self._sock.recv(_READ_SIZE_BYTES)
        except _NOT_READY:
            data = None
        except OSError as error:
            return self.close(error)
        if data == b"":
            return self.close()
        websocket = None if self._finishing else self._websocket
        if data and websocket:
            data = websocket.unwrap(data)
            self._outbox += websocket.wrap()
        if data and not self._finishing:
            self._corked = True  # the replies to one read leave in one write
            try:
                self._on_data(data)
            finally:
                self._corked = False
        if self._closed or (websocket and not websocket.is_open):
            return self.close()
        if self._outbox:
            self._flush()
        elif _QUICKACK:
            # No reply will carry the TCP ACK, and a broker that uses Nagle's algorithm
            # holds its next packet until it gets one: 40 ms, unless we send it now.
            self._sock.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
        if isinstance(self._sock, ssl.SSLSocket) and self._sock.pending():
            self._loop.call_soon(self._read_decrypted)

    def _read_decrypted(self) -> None:
        """Bytes that OpenSSL already holds do not make the socket readable."""
        if not self._closed:
            self._read()

    def _flush(self) -> None:
        outbox = self._outbox
        try:
            while outbox:
                del outbox[: self._sock.send(outbox)]
            if self._finishing:
                self._sock.shutdown(socket.SHUT_WR)
        except _NOT_READY:
            pass
        except OSError:
            # The reader reports the end, after any last words that explain it.
            outbox.clear()
        if outbox or self._awaiting_room:
            self._await_room(bool(outbox))

    def _await_room(self, wanted: bool) -> None:
        if wanted and not self._awaiting_room:
            self._loop.add_writer(self._descriptor, self._flush)
        elif self._awaiting_room and not wanted:
            self._loop.remove_writer(self._descriptor)
        self._awaiting_room = wanted
