"""Following the backend's events, and acting once on each."""

import hashlib
import threading
import time
from contextlib import closing
from typing import Any, TypedDict

import msgspec
from dbos import DBOS, SetWorkflowID

from fleetdrill.backend.events import Event
from fleetdrill.backend.store import Store
from fleetdrill.drills.schedule import messages
from fleetdrill.drills.schedule.conditions import meets
from fleetdrill.drills.schedule.deliveries import Post
from fleetdrill.drills.schedule.jobs import Backend, JobsFile, Trigger
from fleetdrill.drills.schedule.orders import FIRING, Order, order_for, run_options
from fleetdrill.drills.schedule.state import State, logger
from fleetdrill.drills.stores import open_store
from fleetdrill.errors import FleetdrillError

_MARK = "events"
_POLLING_S = 0.1
_RETRY_S = 0.5
# An open SQLite file goes on answering after another has been put in its place.
_REOPEN_S = 5.0
ALERT_AFTER_S = 60.0


class Firing(TypedDict):
    id: str
    trigger: str
    event: dict[str, Any]
    order: Order | None
    text: str | None
    to: list[str]


class Triggers:
    def __init__(self, file: JobsFile, backend: Backend, state: State, post: Post) -> None:
        self._file, self._backend, self._state, self._post = file, backend, state, post
        self._triggers = file.all_triggers()
        self._down_since_s: float | None = None
        self.has_looked = threading.Event()

        @DBOS.workflow(name=FIRING, max_recovery_attempts=None)
        def fire(firing: Firing) -> None:
            event = firing["event"]
            if firing["text"]:
                message = messages.about_event(firing["trigger"], firing["text"], event)
                post.post(firing["id"], message, firing["to"], urgent=event["kind"] == "page")
            if order := firing["order"]:
                DBOS.enqueue_workflow_with_options(run_options(order), order)

        self._fire = fire

    def follow(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with closing(open_store(self._backend.store, self._backend.fleet)) as store:
                    reopen_s = time.monotonic() + _REOPEN_S
                    while time.monotonic() < reopen_s and not stop.is_set():
                        if not self._take_events(store):
                            self.has_looked.set()
                            stop.wait(_POLLING_S)
            except FleetdrillError as error:
                self._note_outage(error)
                self.has_looked.set()
                stop.wait(_RETRY_S)

    def _take_events(self, store: Store) -> bool:
        """The mark is the id and the time of the last event handled."""
        mark = self._state.mark(_MARK)
        if mark is None:
            # What happened before the first start is history, and pages nobody.
            last = store.events_after(store.last_event_id() - 1, limit=1)
            mark = [last[0].id, last[0].at_s] if last else [0, 0]
            self._state.set_mark(_MARK, mark)
        events = _events_since(store, *mark)
        if self._down_since_s is not None:
            logger.info("the backend's store can be read")
            self._down_since_s = None
        for event in events:
            for name, trigger in self._triggers.items():
                if trigger.on == event.kind and meets(event, trigger.when):
                    self._act(name, trigger, event)
        if events:
            self._state.set_mark(_MARK, [events[-1].id, events[-1].at_s])
        return bool(events)

    def _act(self, name: str, trigger: Trigger, event: Event) -> None:
        payload = msgspec.json.encode(event)
        tag = hashlib.sha256(name.encode() + payload).hexdigest()[:16]
        order = None
        if trigger.start:
            cause = f"trigger {name}"
            order = order_for(self._file, trigger.start, cause, event.at_s, tag, event.device)
        to = self._file.audience(trigger.to)
        firing = Firing(
            id=f"event/{tag}",
            trigger=name,
            event=msgspec.json.decode(payload),
            order=order,
            text=trigger.notify,
            to=to,
        )
        logger.info("trigger %s: %s", name, payload.decode())
        with SetWorkflowID(firing["id"]):
            self._fire(firing)

    def _note_outage(self, error: FleetdrillError) -> None:
        if self._state.mark(_MARK) is None:
            # Everything in a store that appears later is new, and nothing older is.
            self._state.set_mark(_MARK, [None, time.time()])
        if self._down_since_s is None:
            self._down_since_s = time.time()
            logger.warning("cannot read the backend's events, and will keep trying: %s", error)
        if time.time() - self._down_since_s >= ALERT_AFTER_S:
            key, to = f"feed/{self._down_since_s}", self._file.audience(self._backend.job_alerts)
            self._post.post(key, messages.feed_is_down(self._down_since_s), to)


def _events_since(store: Store, last_id: int | None, last_s: float) -> list[Event]:
    if last_id == 0:
        return store.events_after(0)
    if last_id is not None:
        events = store.events_after(last_id - 1)
        if events and (events[0].id, events[0].at_s) == (last_id, last_s):
            return events[1:]
    # The store is new, or was restored and gives out its ids again: only times can be trusted.
    read_id = 0
    while events := store.events_after(read_id):
        for index, event in enumerate(events):
            if event.at_s > last_s:
                return events[index:]
        read_id = events[-1].id
    return []
