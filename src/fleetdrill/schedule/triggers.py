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
from fleetdrill.backend.unstored import read_unstored
from fleetdrill.backend.urls import open_store
from fleetdrill.errors import FleetdrillError
from fleetdrill.schedule.backend_watch import BackendWatch
from fleetdrill.schedule.conditions import meets
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.event_messages import about_event
from fleetdrill.schedule.faults import Faults
from fleetdrill.schedule.jobs import Backend, JobsFile, Trigger
from fleetdrill.schedule.notices import Notices
from fleetdrill.schedule.run_requests import FIRING, Order, order_for, run_options
from fleetdrill.schedule.state import State, logger

_MARK = "events"
_POLLING_S = 0.1
_RETRY_S = 0.5
# An open SQLite file goes on answering after another has been put in its place.
_REOPEN_S = 5.0


class Firing(TypedDict):
    id: str
    trigger: str
    event: dict[str, Any]
    order: Order | None
    text: str | None
    to: list[str]


class Triggers:
    def __init__(
        self, file: JobsFile, backend: Backend, state: State, post: Post, faults: Faults
    ) -> None:
        self._file, self._backend, self._state = file, backend, state
        self._triggers = file.all_triggers()
        # The id and the time of the last event handled.
        self._mark = state.mark(_MARK)
        self._is_down = False
        self._unstored_keys: set[str] = set()
        # The two threads can meet the same page at the same moment.
        self._acting = threading.Lock()
        self.notices = Notices(state, post, file.audience(backend.notices))
        self.watch = BackendWatch(faults, backend, file.audience(backend.job_alerts))
        self.has_caught_up = threading.Event()

        @DBOS.workflow(name=FIRING, max_recovery_attempts=None)
        def fire(firing: Firing) -> None:
            event = firing["event"]
            if firing["text"]:
                message = about_event(firing["trigger"], firing["text"], event)
                post.post(firing["id"], message, firing["to"], urgent=event["kind"] == "page")
            if order := firing["order"]:
                DBOS.enqueue_workflow_with_options(run_options(order), order)

        self._fire = fire

    def begin_at(self, time_s: float) -> None:
        """On the first start, only events after this time are news."""
        if self._mark is None:
            self._mark = [None, time_s]
            self._state.set_mark(_MARK, self._mark)

    def look(self) -> None:
        """All that needs no store, since `follow` may hang on it."""
        unstored = read_unstored(self._backend.store, self._backend.fleet).notices
        pages = {notice.key: notice for notice in unstored if notice.kind == "page"}
        for key, (kind, _, device, details) in pages.items():
            if key not in self._unstored_keys:
                self._handle(Event(0, kind, device, details["paged_at_s"], details))
        self._unstored_keys = set(pages)
        self.notices.send_due()

    def follow(self) -> None:
        while True:
            try:
                with closing(open_store(self._backend.store, self._backend.fleet)) as store:
                    reopen_s = time.monotonic() + _REOPEN_S
                    while time.monotonic() < reopen_s:
                        if not self._take_events(store):
                            self.has_caught_up.set()
                            time.sleep(_POLLING_S)
            except FleetdrillError as error:
                self._note_outage(error)
                self.has_caught_up.set()
                time.sleep(_RETRY_S)

    def _take_events(self, store: Store) -> bool:
        if self._mark is None:
            # What happened before the first start is history, and pages nobody.
            self._move_to(*store.events_after(store.last_event_id() - 1, limit=1))
        events = self._unread(store)
        self.watch.read(store)
        if self._is_down:
            logger.info("the backend's store can be read")
            self._is_down = False
        untold = [event for event in events if not self._handle(event)]
        self.notices.gather([event for event in untold if event.kind != "page"])
        if events:
            self._move_to(events[-1])
        return bool(events)

    def _handle(self, event: Event) -> bool:
        """Whether a trigger tells people of it."""
        is_told = False
        for name, trigger in self._triggers.items():
            if trigger.on == event.kind and meets(event, trigger.when):
                self._act(name, trigger, event)
                is_told |= bool(trigger.notify)
        return is_told

    def _move_to(self, last: Event | None = None) -> None:
        self._mark = [last.id, last.at_s] if last else [0, 0]
        self._state.set_mark(_MARK, self._mark)

    def _unread(self, store: Store) -> list[Event]:
        last_id, last_s = self._mark
        if last_id == 0:
            return store.events_after(0)
        if last_id is not None:
            events = store.events_after(last_id - 1)
            if events and (events[0].id, events[0].at_s) == (last_id, last_s):
                return events[1:]
        # The store is new, or was restored and gives out its ids again: only times still hold.
        self._move_to(_last_until(store, last_s))
        return store.events_after(self._mark[0])

    def _act(self, name: str, trigger: Trigger, event: Event) -> None:
        payload = msgspec.json.encode(event)
        # A page may be read twice: from the backend's file of unstored events, and from the store.
        identity = payload
        if paged_at_s := event.details.get("paged_at_s"):
            identity = msgspec.json.encode([event.device, event.details["channel"], paged_at_s])
        tag = hashlib.sha256(name.encode() + identity).hexdigest()[:16]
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
        with self._acting, SetWorkflowID(firing["id"]):
            self._fire(firing)

    def _note_outage(self, error: FleetdrillError) -> None:
        # Everything in a store that appears later is new, and nothing older is.
        self.begin_at(time.time())
        self.watch.note_failure(error)
        if not self._is_down:
            self._is_down = True
            logger.warning("cannot read the backend's events, and will keep trying: %s", error)


def _last_until(store: Store, time_s: float) -> Event | None:
    """The event before the first that is later than `time_s`."""
    last = None
    while events := store.events_after(last.id if last else 0):
        for event in events:
            if event.at_s > time_s:
                return last
            last = event
    return last
