"""A drill's real store and queue. Unless the drill is virtual, their time is the drill's time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import TypeVar

from fleetdrill.backend.ledger import StoreError
from fleetdrill.backend.relay import RETRY_EVERY_S, QueueError, SharedQueue
from fleetdrill.backend.store import Store
from fleetdrill.backend.urls import open_queue
from fleetdrill.backend.worker import RunBlocking, Worker, run_inline
from fleetdrill.backend.writer import Storage
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.errors import CouldNotRun

GIVE_UP_AFTER_S = 60.0

_Result = TypeVar("_Result")


class _TimedWorker:
    """Holds the clock while a server works, and while it is away."""

    def __init__(self, name: str, loop: DrillLoop) -> None:
        self._worker = Worker(name)
        self._loop = loop
        self._failing_since_s: float | None = None
        self.longest_s = 0.0

    async def run(self, work: Callable[[], _Result]) -> _Result:
        started_s = monotonic()
        with self._loop.held():
            try:
                result = await self._worker.run(work)
            except (StoreError, QueueError) as error:
                self._failing_since_s = self._failing_since_s or started_s
                if monotonic() - self._failing_since_s > GIVE_UP_AFTER_S:
                    raise CouldNotRun(str(error)) from None
                # The caller's own wait would pass in a jump.
                await asyncio.sleep(RETRY_EVERY_S)
                raise
        self._failing_since_s = None
        self.longest_s = max(self.longest_s, monotonic() - started_s)
        return result

    async def close(self) -> None:
        with self._loop.held():
            await self._worker.run(lambda: None)  # a cancelled job may still be under way
        self._worker.close()


class Servers:
    def __init__(
        self, store: Store, writer: _TimedWorker | None, queue: SharedQueue | None
    ) -> None:
        self._store = store
        self._writer = writer
        self._queue = queue
        self.is_store_timed = writer is not None
        self.has_queue = queue is not None

    @property
    def longest_commit_s(self) -> float:
        """Rows are stamped when their commit begins, so they can look this much too early."""
        return self._writer.longest_s if self._writer else 0.0

    def storage(self) -> Storage:
        """For a backend that starts now."""
        return Storage.of(self._store, self._writer.run if self._writer else None, self._queue)


def _remove_stream(destroy: Callable[[], None]) -> None:
    with suppress(QueueError):  # the verdict stands, and the stream is as good as empty
        destroy()


@asynccontextmanager
async def open_servers(
    store: Store, queue_url: str | None, is_virtual: bool, loop: DrillLoop
) -> AsyncIterator[Servers]:
    async with AsyncExitStack() as stack:

        def timed_worker(name: str) -> _TimedWorker:
            worker = _TimedWorker(name, loop)
            stack.push_async_callback(worker.close)
            return worker

        queue = None
        if queue_url:
            redis = open_queue(queue_url, store.fleet, "backend")
            stack.callback(redis.close)
            redis.exchange([], 1)  # proves the server before the drill begins
            stack.callback(_remove_stream, redis.destroy)
            run: RunBlocking = run_inline if is_virtual else timed_worker("queue").run
            queue = SharedQueue(redis, run, has_others=False)
        is_timed = not is_virtual and store.db.product != "SQLite"
        yield Servers(store, timed_worker("store") if is_timed else None, queue)
