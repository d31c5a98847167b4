"""Opening a socket to a broker (TCP, then TLS, then WebSocket) without blocking the loop."""

import asyncio
import errno
import ipaddress
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.stream import Stream
from fleetdrill.broker.websocket import WebSocket
from fleetdrill.errors import BadInput

_SWITCHING = b"HTTP/1.1 101"
_Result = TypeVar("_Result")


def tls_context(
    ca_file: Path | None, cert_file: Path | None, key_file: Path | None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"cannot load the CA file {ca_file}: {explain(error)}") from None
    if cert_file:
        try:
            # Given no password, OpenSSL would stop and prompt for an encrypted key's.
            context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            raise BadInput(
                f"cannot load the client certificate {cert_file} with an unencrypted PEM key "
                f"from {key_file or cert_file}: {explain(error)}"
            ) from None
    return context


async def dial(address: BrokerAddress, tls: ssl.SSLContext | None) -> Stream:
    sock = await _connect_tcp(address)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            sock = tls.wrap_socket(
                sock, server_hostname=address.host, do_handshake_on_connect=False
            )
            await _shake_hands(sock)
        return Stream(sock, await _upgrade(sock, address) if address.uses_websocket else None)
    except BaseException:
        sock.close()
        raise


def explain(error: OSError) -> str:
    """The cause, in words that tell a person what to mend."""
    if isinstance(error, socket.gaierror):
        return f"unknown host ({error.strerror})"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        reason = (error.reason or "unreadable").replace("_", " ").lower()
        if "alert" in reason and ("certificate" in reason or "unknown ca" in reason):
            return f"it wants a client certificate that it trusts ({reason})"
        return f"TLS failed ({reason})"
    if error.errno == errno.EMFILE:
        return "too many open files; raise the hard limit (ulimit -Hn)"
    return os.strerror(error.errno).lower() if error.errno else str(error)


async def _connect_tcp(address: BrokerAddress) -> socket.socket:
    loop = asyncio.get_running_loop()
    failures = []
    for family, _, _, _, endpoint in await _resolve(address):
        try:
            sock = socket.socket(family)
            try:
                sock.setblocking(False)
                await loop.sock_connect(sock, endpoint)
            except BaseException:
                sock.close()
                raise
        except OSError as error:
            failures.append(error)
        else:
            return sock
    # "Refused" over IPv4 says more than "unreachable" over an IPv6 that the machine lacks.
    raise max(failures, key=lambda error: isinstance(error, ConnectionRefusedError))


async def _resolve(address: BrokerAddress) -> list[Any]:
    try:
        ipaddress.ip_address(address.host)
    except ValueError:
        loop = asyncio.get_running_loop()
        return await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)


async def _when_ready(sock: socket.socket, call: Callable[[], _Result]) -> _Result:
    """asyncio's own calls refuse a TLS socket."""
    loop = asyncio.get_running_loop()
    while True:
        ready = asyncio.Event()
        try:
            return call()
        except (ssl.SSLWantReadError, BlockingIOError):
            loop.add_reader(sock.fileno(), ready.set)
        except ssl.SSLWantWriteError:
            loop.add_writer(sock.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(sock.fileno())
            loop.remove_writer(sock.fileno())


async def _shake_hands(sock: ssl.SSLSocket) -> None:
    try:
        await _when_ready(sock, sock.do_handshake)
    except (ConnectionError, ssl.SSLEOFError):
        raise OSError("it hung up on the TLS handshake; is this its TLS port?") from None


async def _upgrade(sock: socket.socket, address: BrokerAddress) -> WebSocket:
    websocket = WebSocket(address)
    sock.sendall(websocket.wrap())  # a new socket has room for it
    answer = b""
    with suppress(ConnectionError):
        # Any other answer is a refusal, and waiting for its end could take for ever.
        while websocket.is_connecting and _SWITCHING.startswith(answer[: len(_SWITCHING)]):
            if not (data := await _when_ready(sock, lambda: sock.recv(2**16))):
                break
            websocket.unwrap(data)
            answer += data
    if not websocket.is_open:
        raise OSError("it is not an MQTT WebSocket server, or the path is wrong")
    return websocket
