"""Who gets paged: only for a fresh live reading, and once an excursion."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fleetdrill.backend.events import Notice, old_reading_notice
from fleetdrill.backend.ledger import ExcursionSegment, Followed, Page
from fleetdrill.wire.channels import Channel
from fleetdrill.wire.excursions import apart_from_s, counts_from_s

Pager = Callable[[Page], None]

MOST_REMEMBERED = 200_000


class OutOfRange(NamedTuple):
    """One channel of a message."""

    device: str
    segment: ExcursionSegment
    # The counter when the excursion began, as far as the message says.
    since_ms: int
    described: Channel | None = None


class AlarmOutlets(NamedTuple):
    page: Pager
    tell: Callable[[Notice], None]
    # Stores an excursion's state, for the next backend and for the search for late ones.
    keep: Callable[[Followed], None]


class _Recent(OrderedDict[tuple[str, int], Followed]):
    """Each channel's last excursion. Forgets what has gone unseen for longest."""

    def note(self, followed: Followed) -> None:
        key = followed.device, followed.channel
        self[key] = followed
        self.move_to_end(key)
        if len(self) > MOST_REMEMBERED:
            self.popitem(last=False)

    def follow(self, out: OutOfRange, taken_s: float) -> Followed:
        """A reboot gives an excursion a new start, but does not make it a new excursion."""
        device, segment, since_ms, _ = out
        boot, mono_ms = (segment.generation, segment.boot), segment.last_mono_ms
        began_s, told_at_s = taken_s - (mono_ms - since_ms) / 1000, None
        apart_s = apart_from_s(segment.period_ms / 1000)
        if last := self.get((device, segment.channel)):
            if (last.generation, last.boot) == boot and since_ms >= last.since_ms:
                if (since_ms - last.last_mono_ms) / 1000 < apart_s:
                    since_ms, began_s, told_at_s = last.since_ms, last.began_s, last.told_at_s
            elif began_s - last.seen_s < apart_s:
                began_s, told_at_s = min(began_s, last.began_s), last.told_at_s
        return Followed(
            device, *boot, segment.channel, since_ms, mono_ms, began_s, taken_s, told_at_s
        )


class AlarmEngine:
    def __init__(
        self,
        fresh_within_s: float,
        pages: Iterable[Page],
        followed: Iterable[Followed],
        outlets: AlarmOutlets,
    ) -> None:
        """`pages` and `followed` are an earlier backend's, oldest first."""
        self._fresh_within_s = fresh_within_s
        self._outlets = outlets
        self._fresh, self._old = _Recent(), _Recent()
        for page in pages:
            at_s = page.paged_at_s
            self._fresh.note(Followed(*page[:5], page.since_mono_ms, at_s, at_s, at_s))
        paged_at_s = {key: each.told_at_s for key, each in self._fresh.items()}
        for each in followed:
            stored_s = paged_at_s.get((each.device, each.channel))
            if each.told_at_s == stored_s:
                self._fresh.note(each)
            elif not stored_s or each.began_s > stored_s:
                # Its page, if it had one, died with the backend.
                self._fresh.note(each._replace(told_at_s=None))

    def on_live(self, out: OutOfRange, age_s: float, now_s: float) -> None:
        if age_s <= self._fresh_within_s:
            followed, page = self._consider(self._fresh, out, now_s - age_s, now_s)
            self._outlets.keep(followed)
            if page:
                self._outlets.page(page)
        elif not self._fresh.follow(out, now_s - age_s).told_at_s:
            _, page = self._consider(self._old, out, now_s - age_s, now_s)
            if page:
                self._outlets.tell(old_reading_notice(page, round(age_s, 3), out.described))

    def on_history(self, out: OutOfRange, now_s: float) -> None:
        """History pages nobody. The store tells of an excursion that only history shows."""

    def _consider(
        self, recent: _Recent, out: OutOfRange, taken_s: float, now_s: float
    ) -> tuple[Followed, Page | None]:
        followed, segment, page = recent.follow(out, taken_s), out.segment, None
        lasted_s = max(
            taken_s - followed.began_s, (followed.last_mono_ms - followed.since_ms) / 1000
        )
        if followed.told_at_s is None and lasted_s >= counts_from_s(segment.alarm_after_s):
            followed = followed._replace(told_at_s=now_s)
            worst = max(segment.lowest_celsius, segment.highest_celsius, key=abs)
            page = Page(*followed[:5], segment.last_sample, worst, now_s, out.described)
        recent.note(followed)
        return followed, page


class PageEverything(AlarmEngine):
    """The broken design of `stale_alarms = "page"`: a reading pages however old it is."""

    def on_live(self, out: OutOfRange, age_s: float, now_s: float) -> None:
        super().on_live(out, 0.0, now_s)

    def on_history(self, out: OutOfRange, now_s: float) -> None:
        # History's own time is its counter, which starts again with each boot.
        key, segment = (out.device, out.segment.channel), out.segment
        if (last := self._old.get(key)) and last[1:3] != segment[:2]:
            del self._old[key]
        _, page = self._consider(self._old, out, segment.last_mono_ms / 1000, now_s)
        live = self._fresh.get(key)
        if page and not (live and live.told_at_s and live[:5] == page[:5]):
            self._outlets.page(page)
