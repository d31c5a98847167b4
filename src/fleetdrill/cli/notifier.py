"""The process that delivers a backend's `--notify` messages: a scheduler with no jobs.

It is a child of the backend, so a slow channel delays no reading, and a backend that is killed
is reported. Its settings come on standard input, because a command line would show the URLs.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec
from msgspec import Struct

from fleetdrill.errors import FleetdrillError
from fleetdrill.service.logs import log_as_json

_GOODBYE = b"stop\n"
_RESTART_AFTER_S = 5.0
_ENDS_WITHIN_S = 20.0

log = logging.getLogger("fleetdrill.notifier")


class NotifierSettings(Struct):
    urls: list[str]
    store_url: str
    fleet: str
    folder: str
    started_s: float


class Notifier:
    """Keeps the child running for as long as the backend is."""

    def __init__(self, settings: NotifierSettings) -> None:
        self._settings = settings
        self._is_ending = threading.Event()
        self._lock = threading.Lock()
        self._child = self._start()
        threading.Thread(target=self._keep_running, name="notifier", daemon=True).start()

    def problems(self) -> dict[str, str]:
        is_running = self._child.returncode is None
        return {} if is_running else {"notifier": "the process that sends messages has stopped"}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._lock:
            self._is_ending.set()
        # With no goodbye, the child reports a crash.
        is_orderly = error is None or isinstance(error, FleetdrillError)
        try:
            self._child.communicate(_GOODBYE if is_orderly else None, _ENDS_WITHIN_S)
        except subprocess.TimeoutExpired:
            self._child.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "fleetdrill.cli.notifier"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert child.stdin
        with suppress(BrokenPipeError):
            child.stdin.write(msgspec.json.encode(self._settings) + b"\n")
        return child

    def _keep_running(self) -> None:
        while True:
            code = self._child.wait()
            if self._is_ending.is_set():
                return
            log.warning("the process that sends messages ended with code %d; retrying", code)
            time.sleep(_RESTART_AFTER_S)
            with self._lock:
                if self._is_ending.is_set():
                    return
                self._child = self._start()


def _run_as_child() -> None:
    # A service manager signals every process at once, and the backend's last pages are still due.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log_as_json()
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or it adds one for plain text
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=NotifierSettings)
    from fleetdrill.schedule.jobs import file_for_channels
    from fleetdrill.schedule.server import BackendProcess, serve_beside
    from fleetdrill.schedule.state import State

    backend = BackendProcess(settings.started_s)

    def await_end() -> None:
        backend.has_died = sys.stdin.buffer.readline() != _GOODBYE
        backend.has_ended.set()

    threading.Thread(target=await_end, daemon=True).start()
    file = file_for_channels(settings.urls, settings.store_url, settings.fleet)
    try:
        serve_beside(backend, file, State(Path(settings.folder)))
    except (FleetdrillError, OSError) as error:
        log.error("cannot send messages: %s", error)
        os._exit(1)


if __name__ == "__main__":
    _run_as_child()
