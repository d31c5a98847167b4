"""Who gets paged: only for a fresh live reading, and once an excursion."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from math import inf

from fleetdrill.backend.ledger import ExcursionSegment, Page
from fleetdrill.backend.timestamps import worst_drift
from fleetdrill.wire.excursions import apart_from_s, counts_from_s
from fleetdrill.wire.messages import Live

Pager = Callable[[Page], None]

MOST_REMEMBERED = 200_000


class _Recent(OrderedDict[tuple[object, ...], float]):
    """Forgets what has gone unseen for longest. An excursion under way is seen all the time."""

    def note(self, key: tuple[object, ...], seen_s: float) -> None:
        self[key] = seen_s
        self.move_to_end(key)
        if len(self) > MOST_REMEMBERED:
            self.popitem(last=False)


class AlarmEngine:
    def __init__(
        self, fresh_within_s: float, max_drift_ppm: float, earlier: Iterable[Page], pager: Pager
    ) -> None:
        self._fresh_within_ms = fresh_within_s * 1000
        self._drift = worst_drift(max_drift_ppm)
        self._pager = pager
        self._paged = _Recent((page[:5], page.paged_at_s) for page in earlier)
        # For each device and channel, when the excursion last paged for was last seen.
        self._last_seen_s = _Recent()

    def is_fresh(self, live: Live, now_s: float) -> bool:
        """Whether the reading is fresh even if its time is as wrong as it can be."""
        if not (anchor := live.anchor):
            return True
        since_sync_ms = live.mono_ms - anchor.mono_ms
        error_ms = anchor.error_ms + abs(since_sync_ms) * self._drift
        return abs(now_s * 1000 - anchor.utc_ms - since_sync_ms) + error_ms <= self._fresh_within_ms

    def on_live(self, device: str, live: Live, segment: ExcursionSegment, now_s: float) -> None:
        """Consider one out-of-range channel of a live message."""
        if not self.is_fresh(live, now_s):
            return
        since_ms = (live.out_since_ms or {}).get(segment.channel, live.mono_ms)
        began_s = now_s - (live.mono_ms - since_ms) / 1000
        last_seen_s = self._last_seen_s.get((device, segment.channel), -inf)
        # A reboot gives an excursion a new start, but does not make it a new excursion.
        if began_s - last_seen_s < apart_from_s(live.period_ms / 1000):
            self._paged.note(
                (device, segment.generation, segment.boot, segment.channel, since_ms), now_s
            )
        elif not self._page_once(device, segment, since_ms, now_s):
            return
        self._last_seen_s.note((device, segment.channel), now_s)

    def on_history(self, device: str, segment: ExcursionSegment, now_s: float) -> None:
        """History is recorded, and pages nobody."""

    def _page_once(
        self, device: str, segment: ExcursionSegment, since_ms: int, now_s: float
    ) -> bool:
        """False if the excursion has not yet lasted long enough to count."""
        if (segment.last_mono_ms - since_ms) / 1000 < counts_from_s(segment.alarm_after_s):
            return False
        excursion = device, segment.generation, segment.boot, segment.channel, since_ms
        is_new = excursion not in self._paged
        self._paged.note(excursion, now_s)
        if is_new:
            worst = max(segment.lowest_celsius, segment.highest_celsius, key=abs)
            self._pager(Page(*excursion, segment.last_sample, worst, now_s))
        return True


class PageEverything(AlarmEngine):
    """The broken design of `stale_alarms = "page"`: a reading pages however old it is."""

    def __init__(
        self, fresh_within_s: float, max_drift_ppm: float, earlier: Iterable[Page], pager: Pager
    ) -> None:
        super().__init__(fresh_within_s, max_drift_ppm, earlier, pager)
        self._in_history: dict[tuple[str, int, int, int], tuple[int, int]] = {}

    def is_fresh(self, live: Live, now_s: float) -> bool:
        return True

    def on_history(self, device: str, segment: ExcursionSegment, now_s: float) -> None:
        channel = device, segment.generation, segment.boot, segment.channel
        since_ms, last_ms = self._in_history.get(channel, (segment.first_mono_ms,) * 2)
        if (segment.first_mono_ms - last_ms) / 1000 >= apart_from_s(segment.period_ms / 1000):
            since_ms = segment.first_mono_ms
        self._in_history[channel] = since_ms, max(last_ms, segment.last_mono_ms)
        self._page_once(device, segment, since_ms, now_s)
