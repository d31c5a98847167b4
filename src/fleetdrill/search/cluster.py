"""Workers on a dask.distributed cluster, whose scheduler computes a lost worker's jobs again."""

# mypy: allow-untyped-calls
import logging
import secrets
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any

from distributed import Client, KilledWorker, get_worker

from fleetdrill.errors import BadInput, CouldNotRun, FleetdrillError
from fleetdrill.search.workers import AnyJob

CONNECT_WITHIN_S = 5
WAIT_FOR_A_WORKER_S = 60
_LOOK_EVERY_S = 5


def _announce_and_compute(job: AnyJob, topic: str) -> Any:
    get_worker().log_event(topic, job.key)
    return job.compute()


class ClusterWorkers:
    def __init__(self, address: str) -> None:
        # Its log would bury our one message under tracebacks.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        self._address = address
        try:
            self._client = Client(address, timeout=CONNECT_WITHIN_S, set_as_default=False)
        except (ValueError, TypeError, OverflowError):
            raise BadInput(f"--scheduler {address}: write it as in tcp://127.0.0.1:8786") from None
        except OSError:
            raise CouldNotRun(f"no dask scheduler answers at {address}") from None
        self.count = 0
        self._executor = self._client.get_executor(pure=False)
        self._jobs: dict[Future[Any], AnyJob] = {}
        self._starts: Counter[str] = Counter()
        self._topic = f"fleetdrill-{secrets.token_hex(8)}"
        self._client.subscribe_topic(self._topic, lambda event: self._starts.update([event[1]]))

    @property
    def lost(self) -> int:
        return self._starts.total() - len(self._starts)

    def submit(self, job: AnyJob) -> None:
        if self._client.status != "running":
            raise self._gone()
        self._jobs[self._executor.submit(_announce_and_compute, job, self._topic)] = job

    def next_finished(self) -> tuple[AnyJob, Any]:
        try:
            self._require_a_worker()
            while not (done := wait(self._jobs, _LOOK_EVERY_S, FIRST_COMPLETED).done):
                self._require_a_worker()
            future = done.pop()
            return self._jobs.pop(future), future.result()
        except FleetdrillError:
            raise
        except KilledWorker:
            raise CouldNotRun("workers keep dying on one drill; is their memory short?") from None
        except Exception as error:
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise self._gone() from None
            raise CouldNotRun(
                f"the cluster at {self._address} could not run a drill ({error!r}); "
                "its scheduler and workers all need this version of fleetdrill"
            ) from None

    def _require_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, WAIT_FOR_A_WORKER_S)
        except TimeoutError:
            raise CouldNotRun(
                f"the scheduler at {self._address} has had no worker for {WAIT_FOR_A_WORKER_S} s"
            ) from None
        self.count = max(self.count, len(self._client.nthreads()))

    def _gone(self) -> CouldNotRun:
        return CouldNotRun(f"lost the scheduler at {self._address}; the same command resumes")

    def close(self) -> None:
        self._client.close()
