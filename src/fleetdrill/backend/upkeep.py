"""What a backend needs in order to run for days: a watch for silence, and bounded memory."""

import asyncio
import logging
import time
from collections import deque

from fleetdrill.backend.backend import Backend
from fleetdrill.backend.event_writer import EventWriter
from fleetdrill.backend.events import Notice
from fleetdrill.backend.inbox import Arrival
from fleetdrill.backend.presence import Presence

MOST_WAITING_BYTES = 64 * 2**20
MOST_WAITING_LIVE = 50_000
MOST_WAITING_SET_ASIDE = 5000
# What Python adds to each waiting message's payload.
_OVERHEAD_BYTES = 150
ROUND_EVERY_S = 0.5
CAUGHT_UP_BELOW_S = 2.0
# A device learns how long its buffer lasts only once it has filled a block, and tells in a hello.
ROLL_CALL_EVERY_S = 1200.0

log = logging.getLogger(__name__)


def log_notice(notice: Notice) -> None:
    # A log record has a `name` of its own.
    facts = {key: value for key, value in notice.details.items() if key not in ("silent", "name")}
    named = {"device": notice.device} if notice.device else {}
    log.warning(notice.kind.replace("_", " "), extra=named | facts)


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
                log_notice(notice)
                self._events.keep_notice(notice)
            if shed := self._shed():
                if not self._owes_roll_call:
                    log.warning("too much is waiting; dropping messages, which devices will resend")
                self.shed_messages += shed
                self._owes_roll_call = True
            is_due = self._owes_roll_call or now_s - self._called_roll_s > ROLL_CALL_EVERY_S
            if is_due and backend.lag_s < CAUGHT_UP_BELOW_S:
                self._owes_roll_call, self._called_roll_s = False, now_s
                backend.request_hellos()

    def _shed(self) -> int:
        """Nothing dropped has been acknowledged, and every live reading comes again in a block."""
        batch = self._backend.inbox.open_batch
        del batch.segments[:-MOST_WAITING_LIVE], batch.anchors[:-MOST_WAITING_LIVE]
        del batch.sightings[:-MOST_WAITING_LIVE], batch.notices[:-MOST_WAITING_LIVE]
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
