"""Who has gone quiet, and who is back. Many at once are one event, and so is their return."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fleetdrill.backend.events import (
    ENDED_BY,
    Event,
    EventKind,
    Notice,
    device_back_notice,
    device_silent_notice,
    fleet_back_notice,
    mass_silence_notice,
    unended,
)
from fleetdrill.backend.store import Store

SILENT_AFTER_S = 60.0
# Devices that fall silent within this time of each other have one cause.
GATHER_S = 300.0
BACK_SHARE = 0.9
_MOST_OPEN_SILENCES = 100
_LONGEST_USUAL_PAUSE_S = 3600.0

# The devices of each, by when it began.
Silences = dict[float, set[str]]


def silence_limit_s(silent_after_s: float, period_s: float) -> float:
    """How long a device may say nothing before it counts as dark."""
    return max(silent_after_s, 3 * period_s)


def mass_size(fleet_size: int) -> float:
    """Ten devices; in a small fleet half of them, and in a large one 2%."""
    return max(2, min(10, fleet_size / 2), fleet_size * 0.02)


def unended_in(store: Store, kind: EventKind) -> list[Event]:
    def feed() -> Iterator[Event]:
        cursor = 0
        while events := store.events_after(cursor, kinds=(kind, ENDED_BY[kind])):
            yield from events
            cursor = events[-1].id

    return unended(feed(), kind)


def unended_silences(store: Store) -> Silences:
    events = unended_in(store, "mass_silence")
    return {event.details["since_s"]: set(event.details["silent"]) for event in events}


class EarlierPresence(NamedTuple):
    silences: Silences
    # Since when each device that has an event of its own has been silent.
    silent_since_s: dict[str, float]
    periods_s: dict[str, float]


def recall_presence(store: Store) -> EarlierPresence:
    """Every device that has sent live data is expected to, unless it is known to be silent."""
    newest = store.query(
        "SELECT device, max(stream) FROM streams WHERE fleet = ?"
        " AND EXISTS (SELECT 1 FROM live WHERE live.stream = streams.stream) GROUP BY device",
        store.fleet,
    )
    return EarlierPresence(
        unended_silences(store),
        {str(each.device): each.details["since_s"] for each in unended_in(store, "device_silent")},
        {device: store.live_period_s(key) for device, key in newest},
    )


@dataclass
class _Silence:
    since_s: float
    size: int
    missing: set[str]
    grew_at_s: float


class Presence:
    def __init__(self, silent_after_s: float = SILENT_AFTER_S) -> None:
        self._silent_after_s = silent_after_s
        # Devices do not speak in step, so those that stop together are missed over a while.
        self._gather_s = silent_after_s / 3
        # When each was last heard, and when it will count as dark.
        self.speaking: dict[str, tuple[float, float]] = {}
        # When each was last heard, and how long after the time before.
        self._pauses_s: dict[str, tuple[float, float]] = {}
        # Dark, but too few so far: when each was last heard, and when it was missed.
        self._strays: dict[str, tuple[float, float]] = {}
        # Dark, and named by no event yet: when each was last heard, and when it is to be named.
        self._unreported: dict[str, tuple[float, float]] = {}
        # Those with an event of their own, and when each was last heard.
        self._reported: dict[str, float] = {}
        self._mass_since_s: float | None = None
        self._silences: deque[_Silence] = deque(maxlen=_MOST_OPEN_SILENCES)

    @property
    def silent_count(self) -> int:
        in_silences = (silence.missing for silence in self._silences)
        return len({*self._unreported, *self._reported}.union(*in_silences))

    def hear(self, device: str, period_s: float, now_s: float) -> None:
        # A device may send live data less often than it samples. One long pause is no habit.
        heard_s, last_pause_s = self._pauses_s.get(device, (now_s, 0.0))
        self._pauses_s[device] = now_s, now_s - heard_s
        usual_s = max(period_s, min(now_s - heard_s, last_pause_s, _LONGEST_USUAL_PAUSE_S))
        self.speaking[device] = now_s, now_s + silence_limit_s(self._silent_after_s, usual_s)

    def resume(self, earlier: EarlierPresence, now_s: float) -> None:
        """Carry on from an earlier run."""
        known_s = {silence.since_s for silence in self._silences}
        for since_s, silent in earlier.silences.items():
            if since_s not in known_s:
                self._silences.append(_Silence(since_s, len(silent), silent, now_s))
        self._reported |= earlier.silent_since_s
        known = {*self.speaking, *self._unreported, *self._reported}
        for device in set(earlier.periods_s).difference(known, *earlier.silences.values()):
            self.hear(device, earlier.periods_s[device], now_s)
            self._pauses_s[device] = 0.0, earlier.periods_s[device]

    def look(self, now_s: float) -> list[Notice]:
        fallen = {d: heard_s for d, (heard_s, due_s) in self.speaking.items() if due_s < now_s}
        for device, heard_s in fallen.items():
            del self.speaking[device]
            self._unreported[device] = heard_s, now_s + self._gather_s
        newest = self._silences[-1] if self._silences else None
        if fallen and newest and now_s - newest.grew_at_s < GATHER_S:
            newest.size += len(fallen.keys() - newest.missing)
            newest.missing.update(fallen)
            newest.grew_at_s = now_s
        else:
            self._strays |= {device: (heard_s, now_s) for device, heard_s in fallen.items()}
        return self._end_silences(now_s) + self._begin_silence(now_s) + self._one_by_one(now_s)

    def _one_by_one(self, now_s: float) -> list[Notice]:
        back = self._reported.keys() & self.speaking.keys()
        notices = [device_back_notice(device, self._reported.pop(device)) for device in back]
        self._unreported = unreported = {
            device: times_s
            for device, times_s in self._unreported.items()
            if device not in self.speaking and device not in self._reported
        }
        if self._mass_since_s is None and any(due_s <= now_s for _, due_s in unreported.values()):
            for device, (heard_s, _) in unreported.items():
                self._reported[device] = heard_s
                notices.append(device_silent_notice(device, heard_s))
            unreported.clear()
        return notices

    def _end_silences(self, now_s: float) -> list[Notice]:
        notices = []
        for silence in list(self._silences):
            silence.missing = missing = silence.missing.difference(self.speaking)
            if silence.size - len(missing) >= BACK_SHARE * silence.size:
                self._silences.remove(silence)
                # The last few may be slow to return, or may have a fault of their own.
                for device in missing:
                    self._unreported[device] = silence.since_s, now_s + self._silent_after_s
                notices.append(
                    fleet_back_notice(silence.since_s, silence.size, len(missing), now_s)
                )
        return notices

    def _begin_silence(self, now_s: float) -> list[Notice]:
        self._strays = strays = {
            device: times_s
            for device, times_s in self._strays.items()
            if device not in self.speaking and (self._mass_since_s or now_s - times_s[1] < GATHER_S)
        }
        fleet_size = len(self.speaking) + len(strays)
        if len(strays) < mass_size(fleet_size):
            self._mass_since_s = None
            return []
        self._mass_since_s = self._mass_since_s or now_s
        if self.speaking and now_s - self._mass_since_s < self._gather_s:
            return []
        since_s = min(heard_s for heard_s, _ in strays.values())
        self._silences.append(_Silence(since_s, len(strays), set(strays), now_s))
        self._strays, self._mass_since_s = {}, None
        for device in strays:
            self._unreported.pop(device, None)
        return [mass_silence_notice(since_s, strays, fleet_size)]
