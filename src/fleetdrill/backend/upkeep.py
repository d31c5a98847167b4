"""What a backend needs in order to run for days: a fast lane for events, and bounded memory."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from fleetdrill.backend.alarms import MOST_REMEMBERED
from fleetdrill.backend.backend import Backend
from fleetdrill.backend.events import Notice
from fleetdrill.backend.inbox import Arrival
from fleetdrill.backend.ledger import Acks, Batch, Page, StoreError
from fleetdrill.backend.presence import Presence, Silences, unended_silences
from fleetdrill.backend.relay import RETRY_EVERY_S
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.store import Store
from fleetdrill.backend.worker import Worker

MOST_WAITING_BYTES = 64 * 2**20
MOST_WAITING_LIVE = 50_000
MOST_WAITING_SET_ASIDE = 5000
# What Python adds to each waiting message's payload.
_OVERHEAD_BYTES = 150
ROUND_EVERY_S = 0.5
PROBE_EVERY_S = 2.0
# A device learns how long its buffer lasts only once it has filled a block, and tells in a hello.
ROLL_CALL_EVERY_S = 1200.0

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
    """Stores pages and silences at once, however far behind history is."""

    def __init__(self, lane: Lane, presence: Presence) -> None:
        self._lane = lane
        self._presence = presence
        self._pages: deque[Page] = deque(maxlen=MOST_REMEMBERED)
        self._notices: deque[Notice] = deque(maxlen=1000)
        self._has_work = asyncio.Event()
        self._has_resumed = self._is_writing = False

    @property
    def is_idle(self) -> bool:
        return not (self._pages or self._notices or self._is_writing)

    def keep_page(self, page: Page) -> None:
        self._pages.append(page)
        self._has_work.set()

    def keep_notice(self, notice: Notice) -> None:
        self._notices.append(notice)
        self._has_work.set()

    async def run(self, health: ServerHealth) -> None:
        while True:
            self._has_work.clear()
            # An empty batch is a probe, so health is known even when the fleet is dark.
            batch = Batch(pages=list(self._pages), notices=tuple(self._notices))
            self._pages.clear()
            self._notices.clear()
            self._is_writing = True
            while not await self._write(batch, health):
                await asyncio.sleep(RETRY_EVERY_S)
            self._is_writing = False
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), PROBE_EVERY_S)

    async def _write(self, batch: Batch, health: ServerHealth) -> bool:
        lane = self._lane
        try:
            if not self._has_resumed:
                earlier = await lane.worker.run(lambda: _earlier_presence(lane.store))
                self._presence.resume(*earlier, time.time())
                self._has_resumed = True
            await lane.worker.run(lambda: lane.commit(batch, time.time()))
        except StoreError as error:
            health.report("event feed", error)
            return False
        health.clear("event feed")
        return True


def _earlier_presence(store: Store) -> tuple[Silences, dict[str, float]]:
    heard = store.query(
        "SELECT device, stream FROM hellos JOIN streams USING (stream)"
        " WHERE fleet = ? AND stored_at_s > ?",
        store.fleet,
        time.time() - 2 * ROLL_CALL_EVERY_S,
    )
    return unended_silences(store), {device: store.live_period_s(key) for device, key in heard}


class Upkeep:
    def __init__(self, backend: Backend, presence: Presence, events: EventWriter) -> None:
        self._backend = backend
        self._presence = presence
        self._events = events
        self.shed_messages = 0
        self._called_roll_s = time.monotonic()
        self._owes_roll_call = False

    async def run(self) -> None:
        backend = self._backend
        while True:
            await asyncio.sleep(ROUND_EVERY_S)
            now_s = time.monotonic()
            for notice in self._presence.look(time.time()):
                facts = {key: value for key, value in notice.details.items() if key != "silent"}
                log.warning(notice.kind.replace("_", " "), extra=facts)
                self._events.keep_notice(notice)
            if shed := self._shed():
                if not self._owes_roll_call:
                    log.warning("too much is waiting; dropping messages, which devices will resend")
                self.shed_messages += shed
                self._owes_roll_call = True
            is_due = self._owes_roll_call or now_s - self._called_roll_s > ROLL_CALL_EVERY_S
            if is_due and backend.lag_s < PROBE_EVERY_S:
                self._owes_roll_call, self._called_roll_s = False, now_s
                backend.request_hellos()

    def _shed(self) -> int:
        """Nothing dropped has been acknowledged, and every live reading comes again in a block."""
        batch = self._backend.inbox.open_batch
        del batch.segments[:-MOST_WAITING_LIVE], batch.anchors[:-MOST_WAITING_LIVE]
        before = len(batch.live) + len(batch.set_aside)
        del batch.live[:-MOST_WAITING_LIVE], batch.set_aside[MOST_WAITING_SET_ASIDE:]
        return before - len(batch.live) - len(batch.set_aside) + _trim(self._backend.arrivals)


def _trim(arrivals: deque[Arrival]) -> int:
    """Drop the newest, so that what stays can move ack positions."""
    count = len(arrivals)
    size_bytes = sum([len(message[3]) for message in arrivals]) + count * _OVERHEAD_BYTES
    while size_bytes > MOST_WAITING_BYTES:
        size_bytes -= len(arrivals.pop()[3]) + _OVERHEAD_BYTES
    return count - len(arrivals)
