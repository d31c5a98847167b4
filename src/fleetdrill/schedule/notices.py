"""Telling people of events that are not alarms. Those of one kind at one time are one message."""

import hashlib
import threading
import time
from typing import TypedDict

import msgspec

from fleetdrill.backend.events import ENDED_BY, Event, EventKind
from fleetdrill.schedule import event_messages
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.state import State

_MARK = "notices"
_MOST_KEPT = 2000
_BEGUN_BY = {end: beginning for beginning, end in ENDED_BY.items()}


def _waits_s(kind: EventKind) -> tuple[float, float]:
    """A message goes when no event has come for the first time, or after the second at most."""
    if kind in ("device_silent", "mass_silence", "fleet_back"):
        return 1.0, 5.0  # the backend has gathered these
    if kind in ("late_excursion", "gap"):
        return 20.0, 1800.0  # a fleet's history takes long to drain
    return 20.0, 60.0  # devices commonly speak every 15 s


class _Gathered(TypedDict):
    first_s: float
    last_s: float
    events: list[Event]
    count: int


class Notices:
    """What is gathered is in the state folder, so a restart loses none of it."""

    def __init__(self, state: State, post: Post, to: list[str]) -> None:
        self._state, self._post, self._to = state, post, to
        self._gathered = msgspec.convert(state.mark(_MARK) or {}, dict[EventKind, _Gathered])
        self._lock = threading.Lock()

    def gather(self, events: list[Event]) -> None:
        if not (events and self._to):
            return
        with self._lock:
            now_s = time.time()
            for event in events:
                if self._withdraws_an_end(event):
                    continue
                blank = _Gathered(first_s=now_s, last_s=now_s, events=[], count=0)
                gathered = self._gathered.setdefault(event.kind, blank)
                # After a crash, the last events are read again.
                if event not in gathered["events"]:
                    gathered["last_s"] = now_s
                    gathered["count"] += 1
                    if gathered["count"] <= _MOST_KEPT:
                        gathered["events"].append(event)
            self._save()

    def _withdraws_an_end(self, event: Event) -> bool:
        """A fault that is back before its end was told has not ended, and is no news."""
        ending = ENDED_BY.get(event.kind)
        if not (event.device and ending and (ends := self._gathered.get(ending))):
            return False
        fault = event.device, event.details.get("channel")
        for end in ends["events"]:
            if (end.device, end.details.get("channel")) == fault and end.id < event.id:
                ends["events"].remove(end)
                ends["count"] -= 1
                if not ends["events"]:
                    del self._gathered[ending]
                return True
        return False

    def send_due(self, everything: bool = False) -> None:
        with self._lock:
            now_s = time.time()
            for kind, gathered in list(self._gathered.items()):
                quiet_s, longest_s = _waits_s(kind)
                is_quiet = abs(now_s - gathered["last_s"]) >= quiet_s
                if everything or is_quiet or now_s - gathered["first_s"] >= longest_s:
                    self._send(_BEGUN_BY.get(kind, kind))
                    self._send(kind)

    def _send(self, kind: EventKind) -> None:
        if gathered := self._gathered.pop(kind, None):
            events = gathered["events"]
            key = hashlib.sha256(msgspec.json.encode(events[0])).hexdigest()[:16]
            message = event_messages.summary(events, gathered["count"])
            self._post.post(f"notice/{key}", message, self._to)
            self._save()

    def _save(self) -> None:
        self._state.set_mark(_MARK, msgspec.to_builtins(self._gathered))
