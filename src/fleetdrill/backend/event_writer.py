"""Storing pages and silences at once, however far behind history is; and the heartbeat."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fleetdrill.backend.alarms import MOST_REMEMBERED
from fleetdrill.backend.events import HEARTBEAT, HEARTBEAT_EVERY_S, Notice, page_notice
from fleetdrill.backend.ledger import Acks, Batch, Page, StoreError
from fleetdrill.backend.presence import Presence, recall_presence
from fleetdrill.backend.relay import RETRY_EVERY_S
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.store import Store
from fleetdrill.backend.unstored import Unstored, save_unstored
from fleetdrill.backend.worker import Worker

log = logging.getLogger(__name__)


class Lane:
    """A thread with its own connection to the store, which it opens when it can."""

    def __init__(self, name: str, open_store: Callable[[], Store]) -> None:
        self.worker = Worker(name)
        self._open_store = open_store
        self._store: Store | None = None

    @property
    def store(self) -> Store:
        """For the lane's own thread only."""
        self._store = self._store or self._open_store()
        return self._store

    def commit(self, batch: Batch, now_s: float) -> Acks:
        return self.store.commit(batch, now_s)

    def close(self) -> None:
        if self._store:
            self._store.close()


class EventWriter:
    def __init__(self, lane: Lane, presence: Presence, folder: Path, left: Unstored) -> None:
        """`left` is what an earlier run saved in `folder`."""
        self._lane = lane
        self._presence = presence
        self._folder = folder
        self._waiting = left
        self._saved = self._copy()
        self._file_worker = Worker("unstored events")
        self._has_work = asyncio.Event()
        self._has_changed = asyncio.Event()
        self._has_resumed = False

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def keep_page(self, page: Page) -> None:
        if len(self._waiting.pages) < MOST_REMEMBERED:
            self._waiting.pages.append(page)
        self.keep_notice(page_notice(page, page.described))

    def keep_notice(self, notice: Notice) -> None:
        if len(self._waiting.notices) < 2 * MOST_REMEMBERED:
            self._waiting.notices.append(notice)
        self._has_work.set()
        self._has_changed.set()

    async def run(self, health: ServerHealth, problems: Callable[[], dict[str, str]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_storing(health, problems))
            tasks.create_task(self._keep_saving(health))

    async def save(self) -> None:
        """Bring the file up to date. Raises OSError."""
        if (waiting := self._copy()) != self._saved:
            await self._file_worker.run(partial(save_unstored, self._folder, waiting))
            self._saved = waiting

    def _copy(self) -> Unstored:
        return Unstored(self._waiting.pages[:], self._waiting.notices[:])

    async def _keep_saving(self, health: ServerHealth) -> None:
        """At once, since the store may be down and the process about to be killed."""
        while True:
            await self._has_changed.wait()
            self._has_changed.clear()
            try:
                await self.save()
            except OSError as error:
                health.report("state folder", f"cannot write to {self._folder}: {error.strerror}")
                await asyncio.sleep(RETRY_EVERY_S)
                self._has_changed.set()
            else:
                health.clear("state folder")

    async def _keep_storing(
        self, health: ServerHealth, problems: Callable[[], dict[str, str]]
    ) -> None:
        while True:
            self._has_work.clear()
            try:
                await self._store(problems)
            except StoreError as error:
                health.report("event feed", error)
                await asyncio.sleep(RETRY_EVERY_S)
                continue
            health.clear("event feed")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), HEARTBEAT_EVERY_S)

    async def _store(self, problems: Callable[[], dict[str, str]]) -> None:
        lane, taken = self._lane, self._copy()
        # An empty batch is a probe, so health is known even when the fleet is dark.
        batch = Batch(pages=taken.pages, notices=taken.notices[:])
        await lane.worker.run(lambda: lane.commit(batch, time.time()))
        if taken:
            del self._waiting.pages[: len(taken.pages)], self._waiting.notices[: len(taken.notices)]
            self._has_changed.set()
        if not self._has_resumed:
            earlier = await lane.worker.run(lambda: recall_presence(lane.store))
            self._presence.resume(earlier, time.time())
            self._has_resumed = True
        # That this writer had failed is no news by the time it can say so.
        beat = {part: text for part, text in problems().items() if part != "event feed"}
        await lane.worker.run(lambda: lane.store.put_state(HEARTBEAT, beat, time.time()))
