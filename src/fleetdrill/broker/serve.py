"""Running the embedded broker in this process; as a program, the child of `EmbeddedBroker`."""

import asyncio
import errno
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fleetdrill.broker.access import Users
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.descriptors import raise_descriptor_limit
from fleetdrill.broker.dial import explain
from fleetdrill.broker.mended_amqtt import MendedBroker
from fleetdrill.errors import BadInput, CouldNotRun, FleetdrillError


def serve(
    address: BrokerAddress, users_file: Path | None, on_ready: Callable[[BrokerAddress], None]
) -> None:
    """Serve until SIGTERM or SIGINT. Port 0 means any free port."""
    if not address.is_loopback and users_file is None:
        raise BadInput(
            f"refusing to listen on {address.host!r} without credentials: anyone who can reach "
            "it could read and forge the fleet's data. Give --users FILE"
        )
    users = Users(users_file) if users_file else None
    raise_descriptor_limit()
    with _listen(address) as listener:
        bound = replace(address, port=listener.getsockname()[1])
        asyncio.run(_run_until_signalled(listener, users, lambda: on_ready(bound)))


def _listen(address: BrokerAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = "the port is taken" if error.errno == errno.EADDRINUSE else explain(error)
        raise CouldNotRun(f"cannot listen on {address}: {cause}") from None


async def _run_until_signalled(
    listener: socket.socket, users: Users | None, on_ready: Callable[[], None]
) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    broker = MendedBroker(listener, users)
    await broker.start()
    on_ready()
    await signalled.wait()
    await broker.shutdown()


def _die_with(parent_id: int) -> None:
    # Standard input closes however the parent dies, unless a fork of it holds the pipe too.
    while os.getppid() == parent_id and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass
    os._exit(0)


def _tell_parent(news: object) -> None:
    try:
        print(news, flush=True)
    except BrokenPipeError:
        os._exit(0)


def _run_as_child(parent_id: str, host: str, port: str, users_file: str = "") -> None:
    threading.Thread(target=_die_with, args=[int(parent_id)], daemon=True).start()
    try:
        users = Path(users_file) if users_file else None
        serve(BrokerAddress(host, int(port)), users, lambda bound: _tell_parent(bound.port))
    except FleetdrillError as error:
        _tell_parent(error)


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
