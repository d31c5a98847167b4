"""History's way round through a shared queue: from the broker into it, and from it to the inbox."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from fleetdrill.backend.inbox import Arrival, Inbox
from fleetdrill.backend.server_health import ServerHealth
from fleetdrill.backend.worker import RunBlocking
from fleetdrill.errors import CouldNotRun

if TYPE_CHECKING:
    from fleetdrill.backend.redis_queue import RedisQueue

MESSAGES_A_TURN = 1000
TURN_EVERY_S = 0.05
POLL_EVERY_S = 0.25
RETRY_EVERY_S = 1.0


class QueueError(CouldNotRun):
    """The queue could not be reached, or refused."""


class Taken(NamedTuple):
    messages: list[tuple[bytes, Arrival]]  # each after its entry's id
    # Of all that no writer has committed.
    oldest_arrival_s: float
    depth: int
    was_wiped: bool = False


@dataclass(frozen=True)
class SharedQueue:
    redis: "RedisQueue"
    run: RunBlocking
    # Whether other processes use it too, so that it can change with no word from this one.
    has_others: bool


class Relay:
    def __init__(
        self,
        queue: SharedQueue,
        inbox: Inbox,
        utc_s: Callable[[], float],
        health: ServerHealth,
        on_loss: Callable[[], None],
    ) -> None:
        self._queue = queue
        self._inbox = inbox
        self._utc_s = utc_s
        self._health = health
        self._on_loss = on_loss
        self._loop = asyncio.get_running_loop()
        self.arrivals: deque[Arrival] = deque()
        self.has_work = asyncio.Event()
        self.depth = 0
        self.is_taking = True
        self._read_ahead = MESSAGES_A_TURN
        self._oldest_queued_s = inf
        # The entry of each message in the inbox or being written, in order.
        self._held: deque[bytes] = deque()
        self._committed: list[bytes] = []

    @property
    def oldest_arrival_s(self) -> float:
        return min(self._oldest_queued_s, self.arrivals[0][0] if self.arrivals else inf)

    @property
    def is_settled(self) -> bool:
        return not (self.arrivals or self._held or self._committed)

    def settle(self, messages: int) -> None:
        """The next so many messages that it gave the inbox are committed."""
        if messages:
            # Small messages need large batches; large ones must not be held until reclaimed.
            self._read_ahead = max(MESSAGES_A_TURN, 2 * messages)
            self._committed += [self._held.popleft() for _ in range(messages)]
            self.has_work.set()

    async def run(self) -> None:
        await self._queue.run(self._queue.redis.rewind)
        while True:
            self.has_work.clear()
            # A queue that is too full to add to must still be emptied.
            failures = [await _failure(step) for step in (self._add, self._exchange)]
            if failure := failures[0] or failures[1]:
                self._health.report("queue", failure)
                await asyncio.sleep(RETRY_EVERY_S)
                continue
            if self._health.clear("queue"):
                self._on_loss()
            await asyncio.sleep(TURN_EVERY_S)
            if not self.arrivals:
                may_change = self._queue.has_others or self.depth > len(self._held)
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self.has_work.wait(), POLL_EVERY_S if may_change else None
                    )

    async def _add(self) -> None:
        arrivals, to_utc_s = self.arrivals, self._utc_s() - self._loop.time()
        sending = [arrivals.popleft() for _ in range(min(len(arrivals), MESSAGES_A_TURN))]
        if not sending:
            return
        self._oldest_queued_s = min(self._oldest_queued_s, sending[0][0])
        stamped = [(message[0] + to_utc_s, *message[1:]) for message in sending]
        try:
            await self._queue.run(partial(self._queue.redis.add, stamped))
        except QueueError:
            arrivals.extendleft((each[0] - to_utc_s, *each[1:]) for each in reversed(stamped))
            raise

    async def _exchange(self) -> None:
        committed = self._committed[:]
        room = self._read_ahead - len(self._inbox.queue) if self.is_taking else 0
        wanted = max(0, min(room, MESSAGES_A_TURN))
        taken = await self._queue.run(partial(self._queue.redis.exchange, committed, wanted))
        del self._committed[: len(committed)]
        to_utc_s = self._utc_s() - self._loop.time()
        self._oldest_queued_s, self.depth = taken.oldest_arrival_s - to_utc_s, taken.depth
        # While the store is slow, this writer reclaims entries from itself.
        known = {*self._held, *self._committed} if taken.messages else ()
        now_s = self._loop.time()
        for entry, (at_s, device, stream, payload) in taken.messages:
            if entry not in known:
                self._held.append(entry)
                # Another machine's clock may be ahead.
                self._inbox.queue.append((min(at_s - to_utc_s, now_s), device, stream, payload))
                self._inbox.has_work.set()
        if taken.was_wiped:
            self._on_loss()


async def _failure(step: Callable[[], Awaitable[None]]) -> QueueError | None:
    try:
        await step()
    except QueueError as error:
        return error
    return None
