"""The scheduler's process."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from fleetdrill.errors import CouldNotRun
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.dispatch import Timetable, wake_queues
from fleetdrill.schedule.faults import Faults
from fleetdrill.schedule.jobs import JobsFile
from fleetdrill.schedule.run_requests import (
    DELIVERY,
    QUEUE_POLLING_S,
    UNFINISHED,
    WORKERS_QUEUE,
    register_job_queue,
)
from fleetdrill.schedule.runs import Runs
from fleetdrill.schedule.state import APPLICATION, WORKFLOWS_VERSION, State, logger
from fleetdrill.schedule.triggers import Triggers

_BEAT_S = 0.1
_LAST_READ_S = 1.5
_LAST_SENDS_S = 10.0


@dataclass
class BackendProcess:
    """The backend that started this process to send its messages."""

    started_s: float
    has_ended: threading.Event = field(default_factory=threading.Event)
    has_died: bool = False


def serve(file: JobsFile, home: Path, state: State, until_idle: bool) -> NoReturn:
    """Paths in the file start from `home`."""
    state.create()
    with state.served():
        os.chdir(home)
        _log_to_standard_error()
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        _end_after(lambda: _Scheduler(file, state).serve(until_idle, stop))


def serve_beside(backend: BackendProcess, file: JobsFile, state: State) -> None:
    """Until the backend ends. The sender of an earlier backend may still be finishing."""
    state.create()
    while state.is_served():
        if backend.has_ended.wait(_BEAT_S):
            return
    with state.served():
        _end_after(lambda: _Scheduler(file, state).serve_beside(backend))


def _end_after(serving: Callable[[], None]) -> NoReturn:
    exit_code = 0
    try:
        serving()
    except Exception as error:
        logger.error("fleetdrill: the scheduler cannot go on: %s", error)
        exit_code = CouldNotRun.exit_code
    # Ending as a crash would leaves one path to trust: steps die with us, and are resumed.
    os._exit(exit_code)


def _log_to_standard_error() -> None:
    formatter = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


class _Scheduler:
    def __init__(self, file: JobsFile, state: State) -> None:
        self._file, self._state = file, state
        DBOS(
            config=DBOSConfig(
                name=APPLICATION,
                application_version=WORKFLOWS_VERSION,
                executor_id=APPLICATION,
                system_database_url=state.database_url,
                serializer=DBOSPortableJSONSerializer(),
                enable_otlp=False,
                log_level="WARNING",
            )
        )
        post = Post(file.channels)
        Runs(file, state, post)
        self._faults = Faults(file, state, post)
        self._triggers = file.backend and Triggers(file, file.backend, state, post, self._faults)
        self._following: Future[None] | None = None
        with state.client() as client:
            # Before the launch, so that resumed runs never meet the limits of an earlier file.
            post.register_queues(client)
            client.register_queue(
                WORKERS_QUEUE, worker_concurrency=file.workers, polling_interval_sec=QUEUE_POLLING_S
            )
            for name, job in file.jobs.items():
                register_job_queue(client, name, job)
        DBOS.launch()

    def serve(self, until_idle: bool, stop: threading.Event) -> None:
        file, triggers = self._file, self._triggers
        timetable = Timetable(file, self._state)
        is_ready = False
        # Not `stop.wait`: a signal handler that sets the event inside it would deadlock.
        while not stop.is_set():
            self._beat()
            if not is_ready and (not triggers or triggers.has_caught_up.is_set()):
                is_ready = True
                logger.info("serving %d job(s) with %d worker(s)", len(file.jobs), file.workers)
            timetable.order_due_runs()
            is_busy = wake_queues(file.workers)
            if until_idle and is_ready and not is_busy:
                if triggers:
                    triggers.notices.send_due(everything=True)
                if not _has_deliveries(UNFINISHED):
                    break
        # A message cut off in mid-send would go out again after the restart.
        _finish_sending(["PENDING"])

    def serve_beside(self, backend: BackendProcess) -> None:
        triggers = self._triggers
        assert triggers
        triggers.begin_at(backend.started_s)
        logger.info("sending messages to %d channel(s)", len(self._file.channels))
        while not backend.has_ended.is_set():
            self._beat()
        if backend.has_died:
            triggers.watch.note_death()
        # A read that was under way may have missed the backend's last events.
        for _ in range(2):
            triggers.has_caught_up.clear()
            self._follow()
            triggers.has_caught_up.wait(_LAST_READ_S)
        triggers.look()
        triggers.notices.send_due(everything=True)
        _finish_sending(UNFINISHED)

    def _follow(self) -> None:
        if self._triggers and not self._following:
            self._following = ThreadPoolExecutor(1).submit(self._triggers.follow)

    def _beat(self) -> None:
        self._follow()
        time.sleep(_BEAT_S)
        if self._following and self._following.done():
            self._following.result()
        if self._triggers:
            self._triggers.look()
            self._triggers.watch.look()
        self._faults.look_at_channels()


def _finish_sending(statuses: list[str]) -> None:
    give_up_s = time.monotonic() + _LAST_SENDS_S
    while _has_deliveries(statuses) and time.monotonic() < give_up_s:
        time.sleep(_BEAT_S)


def _has_deliveries(statuses: list[str]) -> bool:
    return bool(DBOS.list_workflows(name=DELIVERY, status=statuses, limit=1))
