"""Judging from the heartbeat in its store whether the backend can raise alarms."""

import time
from dataclasses import dataclass

from fleetdrill.backend.events import HEARTBEAT, HEARTBEAT_EVERY_S
from fleetdrill.backend.store import Store
from fleetdrill.schedule.faults import Faults
from fleetdrill.schedule.jobs import Backend
from fleetdrill.tables.zones import show_time

_STALE_AFTER_S = 3 * HEARTBEAT_EVERY_S


@dataclass(frozen=True)
class _Reading:
    """Its times are on this process's monotonic clock, since the backend's clock may be wrong."""

    read_s: float
    changed_s: float
    heartbeat: tuple[dict[str, str], float] | None = None
    has_changed: bool = False
    failure: str | None = None


class BackendWatch:
    """One thread reads the store, and may hang on it. Another calls `look`."""

    def __init__(self, faults: Faults, backend: Backend, to: list[str]) -> None:
        self._faults, self._after_s, self._to = faults, backend.unreadable_for, to
        # Then another process sends the backend's messages, and tells of what the backend knows.
        self._only_watches = backend.temperature_alarms == backend.notices == []
        self._last: _Reading | None = None
        self._started_s = time.monotonic()
        self._suspects: set[str] = set()

    def read(self, store: Store) -> None:
        heartbeat, last, now_s = store.get_state(HEARTBEAT), self._last, time.monotonic()
        if last is None or last.failure or now_s - last.read_s > _STALE_AFTER_S:
            self._last = _Reading(now_s, now_s, heartbeat)
        elif heartbeat and heartbeat != last.heartbeat:
            self._last = _Reading(now_s, now_s, heartbeat, has_changed=True)
        else:
            self._last = _Reading(now_s, last.changed_s, heartbeat, last.has_changed)

    def note_failure(self, error: Exception) -> None:
        self._last = _Reading(time.monotonic(), time.monotonic(), failure=str(error))

    def note_death(self) -> None:
        self._faults.observe("backend", "It was killed, or it crashed", 0, self._to)

    def look(self) -> None:
        last, now_s = self._last, time.monotonic()
        if now_s - (last.read_s if last else self._started_s) > _STALE_AFTER_S:
            return self._observe("event feed", "It does not answer; it may be locked")
        if last is None:
            return
        self._observe("event feed", last.failure)
        if last.failure:
            return
        if now_s - last.changed_s > _STALE_AFTER_S:
            since = f"since {show_time(int(last.heartbeat[1]))}" if last.heartbeat else "so far"
            self._observe(
                "backend",
                f"It has written no heartbeat {since}. It is not running, or its store is "
                "locked, full or out of its reach",
            )
        elif last.heartbeat and last.has_changed:
            problems = last.heartbeat[0]
            if self._only_watches:
                problems = {part: text for part, text in problems.items() if part == "notifier"}
            own = [part for part in self._faults.told if not part.startswith("channel ")]
            for part in {"backend", *problems, *own, *self._suspects}:
                self._observe(part, problems.get(part))
            self._suspects = set(problems)

    def _observe(self, part: str, problem: str | None) -> None:
        self._faults.observe(part, problem, self._after_s, self._to)
