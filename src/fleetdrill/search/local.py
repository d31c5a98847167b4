"""Workers on this machine's cores."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from fleetdrill.errors import CouldNotRun
from fleetdrill.search.workers import AnyJob

MOST_DEATHS_IN_A_ROW = 3


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _end_with(lifeline: Connection) -> None:
    """Runs in a worker. The pipe closes however the search ends, SIGKILL included."""

    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers:
    """No process starts before the first job, so a search that is all in the cache starts none."""

    def __init__(self, count: int | None) -> None:
        self.count = count or usable_cores()
        self.lost = 0
        self._deaths_in_a_row = 0
        self._jobs: dict[Future[Any], AnyJob] = {}
        self._open()

    def _open(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._their_end, self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(self.count, context, _end_with, (self._their_end,))

    def submit(self, job: AnyJob) -> None:
        # Workers inherit the mask, so Ctrl-C reaches the search alone, even while they start.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            future = self._pool.submit(job.compute)
        except BrokenProcessPool as error:
            future = Future()
            future.set_exception(error)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._jobs[future] = job

    def next_finished(self) -> tuple[AnyJob, Any]:
        while True:
            done = wait(self._jobs, return_when=FIRST_COMPLETED).done
            for future in done:
                if not isinstance(future.exception(), BrokenProcessPool):
                    self._deaths_in_a_row = 0
                    return self._jobs.pop(future), future.result()
            self._start_again()

    def _start_again(self) -> None:
        """One dead worker takes the whole pool with it."""
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row >= MOST_DEATHS_IN_A_ROW:
            raise CouldNotRun("workers keep dying; if memory is short, use fewer with --workers")
        jobs, self._jobs = list(self._jobs.values()), {}
        self.lost += min(len(jobs), self.count)
        self.close()
        self._open()
        for job in jobs:
            self.submit(job)

    def close(self) -> None:
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)
        self._their_end.close()
