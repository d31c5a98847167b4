"""The writer: batches from the inbox into the store, and only then the acks."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf

from fleetdrill.backend.alarms import MOST_REMEMBERED, Pager
from fleetdrill.backend.capacity import Capacity
from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.ledger import (
    Acks,
    Batch,
    FleetSettings,
    Page,
    Recalled,
    RefusedBatch,
    StoreError,
)
from fleetdrill.backend.refusals import SetAsideLog, commit_apart
from fleetdrill.backend.relay import RETRY_EVERY_S, Relay, SharedQueue
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.store import Store
from fleetdrill.backend.worker import RunBlocking

BATCH_EVERY_S = 0.5
# A writer that is behind takes larger batches, of up to this share of its lag.
BATCH_SHARE_OF_LAG = 0.02
# Below this lag the tempo needs no watching.
NOTABLE_LAG_S = 2.0


@dataclass(frozen=True)
class Storage:
    """How a backend reaches its store."""

    settings: FleetSettings
    earlier_pages: Sequence[Page]
    commit: Callable[[Batch, float], Acks]
    # Where commits run; with None they run on the loop, and take none of its time.
    run: RunBlocking | None = None
    queue: SharedQueue | None = None
    # A faster way to store a page than with the next batch.
    keep_page: Pager | None = None
    recalled: Recalled = field(default_factory=Recalled)

    @classmethod
    def of(
        cls, store: Store, run: RunBlocking | None = None, queue: SharedQueue | None = None
    ) -> "Storage":
        pages = store.pages(MOST_REMEMBERED)
        return cls(store.settings, pages, store.commit, run, queue, recalled=store.recall())


class Writer:
    def __init__(
        self,
        storage: Storage,
        inbox: Inbox,
        relay: Relay | None,
        capacity: Capacity,
        utc_s: Callable[[], float],
        health: ServerHealth,
    ) -> None:
        self._storage = storage
        self._inbox = inbox
        self._relay = relay
        self._capacity = capacity
        self._utc_s = utc_s
        self._health = health
        self._loop = asyncio.get_running_loop()
        self._writing_since_s = inf
        self._set_aside_log = SetAsideLog()
        self.may_be_busy = asyncio.Event()

    @property
    def oldest_own_arrival_s(self) -> float:
        """Leaves out what waits in a shared queue, which any writer can take."""
        return min(self.oldest_in_turn_s, self._inbox.oldest_postponed_s)

    @property
    def oldest_in_turn_s(self) -> float:
        """Also leaves out what a device sent beyond its share."""
        return min(self._writing_since_s, self._inbox.oldest_arrival_s)

    async def run(self, on_commit: Callable[[Acks, float], None]) -> None:
        """`on_commit` gets the acks earned, and the lag of the batch."""
        inbox, capacity, now_s = self._inbox, self._capacity, self._loop.time
        while True:
            while (oldest_s := inbox.oldest_arrival_s) == inf == inbox.oldest_postponed_s:
                inbox.has_work.clear()
                await inbox.has_work.wait()
            if inbox.oldest_postponed_s < inf:
                oldest_s = min(oldest_s, now_s())
            # On a fixed grid, when a message is committed does not depend on those before it.
            elif (gather_s := (oldest_s // BATCH_EVERY_S + 1) * BATCH_EVERY_S - now_s()) > 0:
                await asyncio.sleep(gather_s)
            self._writing_since_s = oldest_s
            budget_s = max(BATCH_EVERY_S, (now_s() - oldest_s) * BATCH_SHARE_OF_LAG)
            queued = len(inbox.queue)
            batch, messages, readings = inbox.take(*capacity.room(budget_s))
            taken = queued - len(inbox.queue)
            wanted = await self._commit(batch, messages, readings)
            self._writing_since_s = inf
            if batch.set_aside:
                self._set_aside_log.note(batch.set_aside, now_s())
            if self._relay:
                self._relay.settle(taken)
            on_commit(wanted, now_s() - oldest_s)

    async def _commit(self, batch: Batch, messages: int, readings: int) -> Acks:
        """Keeps trying: nothing is acknowledged before it is stored."""
        capacity, storage = self._capacity, self._storage
        while True:
            write_s = capacity.write_s(messages, readings)
            if self._loop.time() + write_s - self._writing_since_s > NOTABLE_LAG_S:
                self.may_be_busy.set()
            await asyncio.sleep(write_s)
            try:
                if capacity.write_fails():
                    raise StoreError("the store failed: a modelled write failure")
                if storage.run:
                    wanted = await storage.run(partial(self._store, batch, self._utc_s()))
                else:
                    wanted = self._store(batch, self._utc_s())
            except StoreError as error:
                self._health.report("store", error)
                await asyncio.sleep(RETRY_EVERY_S)
            else:
                if self._health.current:
                    self._health.clear("store")
                return wanted

    def _store(self, batch: Batch, now_s: float) -> Acks:
        try:
            return self._storage.commit(batch, now_s)
        except RefusedBatch:
            return commit_apart(self._storage.commit, batch, now_s)
