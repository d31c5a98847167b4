"""The scheduler's process."""

import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from fleetdrill.errors import CouldNotRun
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.dispatch import Timetable, wake_queues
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
_LAST_SENDS_S = 10.0


def serve(file: JobsFile, home: Path, state: State, until_idle: bool) -> NoReturn:
    """Paths in the file start from `home`."""
    state.create()
    with state.served():
        os.chdir(home)
        _log_to_standard_error()
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        exit_code = 0
        try:
            _serve(file, state, until_idle, stop)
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


def _serve(file: JobsFile, state: State, until_idle: bool, stop: threading.Event) -> None:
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
    triggers = file.backend and Triggers(file, file.backend, state, post)
    with state.client() as client:
        # Before the launch, so that resumed runs never meet the limits of an earlier file.
        post.register_queues(client)
        client.register_queue(
            WORKERS_QUEUE, worker_concurrency=file.workers, polling_interval_sec=QUEUE_POLLING_S
        )
        for name, job in file.jobs.items():
            register_job_queue(client, name, job)
    DBOS.launch()
    timetable = Timetable(file, state)
    following = triggers and ThreadPoolExecutor(1).submit(triggers.follow, stop)
    is_ready = False
    # Not `stop.wait`: a signal handler that sets the event inside it would deadlock.
    while not stop.is_set():
        time.sleep(_BEAT_S)
        if following and following.done():
            following.result()
        if not is_ready and (not triggers or triggers.has_caught_up.is_set()):
            is_ready = True
            logger.info("serving %d job(s) with %d worker(s)", len(file.jobs), file.workers)
        timetable.order_due_runs()
        is_busy = wake_queues(file.workers)
        if until_idle and is_ready and not is_busy and not _has_deliveries(UNFINISHED):
            break
    # A message cut off in mid-send would go out again after the restart.
    give_up_s = time.monotonic() + _LAST_SENDS_S
    while _has_deliveries(["PENDING"]) and time.monotonic() < give_up_s:
        time.sleep(_BEAT_S)


def _has_deliveries(statuses: list[str]) -> bool:
    return bool(DBOS.list_workflows(name=DELIVERY, status=statuses, limit=1))
