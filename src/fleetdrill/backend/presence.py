"""Who has gone quiet. Many at once are one event, and so is their return."""

from collections import deque
from dataclasses import dataclass

from fleetdrill.backend.events import Notice, fleet_back_notice, mass_silence_notice
from fleetdrill.backend.store import Store

SILENT_AFTER_S = 60.0
# Devices that fall silent within this time of each other have one cause.
GATHER_S = 300.0
BACK_SHARE = 0.9
_MOST_OPEN_SILENCES = 100

# The devices of each, by when it began.
Silences = dict[float, set[str]]


def silence_limit_s(silent_after_s: float, period_s: float) -> float:
    """How long a device may say nothing before it counts as dark."""
    return max(silent_after_s, 3 * period_s)


def mass_size(fleet_size: int) -> float:
    """Ten devices; in a small fleet half of them, and in a large one 2%."""
    return max(2, min(10, fleet_size / 2), fleet_size * 0.02)


def unended_silences(store: Store) -> Silences:
    unended: Silences = {}
    cursor = 0
    while events := store.events_after(cursor, kinds=("mass_silence", "fleet_back")):
        for event in events:
            if event.kind == "mass_silence":
                unended[event.details["since_s"]] = set(event.details["silent"])
            else:
                unended.pop(event.details["since_s"], None)
        cursor = events[-1].id
    return unended


@dataclass
class _Silence:
    since_s: float
    size: int
    missing: set[str]
    grew_at_s: float


class Presence:
    """It keeps only devices that are speaking, have just stopped, or are part of a silence."""

    def __init__(self, silent_after_s: float = SILENT_AFTER_S) -> None:
        self._silent_after_s = silent_after_s
        # When each was last heard, and when it will count as dark.
        self.speaking: dict[str, tuple[float, float]] = {}
        # Dark, but too few so far: when each was last heard, and when it was missed.
        self._strays: dict[str, tuple[float, float]] = {}
        self._mass_since_s: float | None = None
        self._silences: deque[_Silence] = deque(maxlen=_MOST_OPEN_SILENCES)

    @property
    def silent_count(self) -> int:
        return len(self._strays) + sum(len(silence.missing) for silence in self._silences)

    def hear(self, device: str, period_s: float, now_s: float) -> None:
        self.speaking[device] = now_s, now_s + silence_limit_s(self._silent_after_s, period_s)

    def resume(self, unended: Silences, periods_s: dict[str, float], now_s: float) -> None:
        """Carry on from an earlier run, given its silences and the devices that it heard lately."""
        for since_s, silent in unended.items():
            self._silences.append(_Silence(since_s, len(silent), silent, now_s))
        for device in set(periods_s).difference(self.speaking, *unended.values()):
            self.hear(device, periods_s[device], now_s)

    def look(self, now_s: float) -> list[Notice]:
        fallen = {d: heard_s for d, (heard_s, due_s) in self.speaking.items() if due_s < now_s}
        for device in fallen:
            del self.speaking[device]
        newest = self._silences[-1] if self._silences else None
        if fallen and newest and now_s - newest.grew_at_s < GATHER_S:
            newest.size += len(fallen.keys() - newest.missing)
            newest.missing.update(fallen)
            newest.grew_at_s = now_s
        else:
            self._strays |= {device: (heard_s, now_s) for device, heard_s in fallen.items()}
        return self._end_silences(now_s) + self._begin_silence(now_s)

    def _end_silences(self, now_s: float) -> list[Notice]:
        notices = []
        for silence in list(self._silences):
            silence.missing = missing = silence.missing.difference(self.speaking)
            if silence.size - len(missing) >= BACK_SHARE * silence.size:
                self._silences.remove(silence)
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
        # Devices do not speak in step, so a little patience gives the event its true size.
        if self.speaking and now_s - self._mass_since_s < self._silent_after_s / 3:
            return []
        since_s = min(heard_s for heard_s, _ in strays.values())
        self._silences.append(_Silence(since_s, len(strays), set(strays), now_s))
        self._strays, self._mass_since_s = {}, None
        return [mass_silence_notice(since_s, strays, fleet_size)]
