"""The embedded broker as a child process, so that its work is never counted as the fleet's."""

import os
import selectors
import subprocess
import sys
from pathlib import Path
from typing import Self

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.transport import BrokerError

_START_WAIT_S = 60


class EmbeddedBroker:
    def __init__(self, users_file: Path | None = None) -> None:
        self.address = BrokerAddress("127.0.0.1", 0)  # the first start picks the port
        self._users_file = users_file
        self._child: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def start(self) -> None:
        """Block until the broker listens, on the same port as before."""
        if self._child and self._child.poll() is None:
            return
        self.stop()
        arguments = (os.getpid(), self.address.host, self.address.port, self._users_file or "")
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "fleetdrill.broker.serve", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        try:
            self.address = BrokerAddress(self.address.host, _read_port(self._child))
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Die as a killed broker does: no wills, and nothing retained."""
        child, self._child = self._child, None
        if child:
            with child:
                child.kill()


def _read_port(child: subprocess.Popen[str]) -> int:
    assert child.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        news = child.stdout.readline().strip() if selector.select(_START_WAIT_S) else "timed out"
    if not news.isdigit():
        raise BrokerError(f"the embedded broker did not start: {news or 'it exited'}")
    return int(news)
