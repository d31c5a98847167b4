"""What one boot tells of the boots next to it: its two ends, and its real-time clock."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetdrill.backend.ledger import LiveRow, Sighting, first_of_run
from fleetdrill.backend.timestamps import NEVER_SET_BEFORE_S, ClockPoint
from fleetdrill.wire.blocks import Block

# Many real-time clocks count whole seconds.
RTC_GRAIN_S = 1.0


class BootOutline(NamedTuple):
    """The two ends of a boot. Each part is the least or the greatest over the boot's messages."""

    # The counter, the wall clock and the time of storing, at the first sample.
    opening: Sequence[float] | None = None
    last_mono_ms: int | None = None
    # The sequence of a block; and the number, counter and wall clock of its first sample.
    first_block: Sequence[int] | None = None
    last_block: Sequence[int] | None = None
    # The least that a live message's arrival was ahead of its counter.
    seen_offset_s: float | None = None


class RtcReading(NamedTuple):
    """What the real-time clock read at a moment whose true time is known."""

    rtc_s: float
    earliest_s: float
    latest_s: float


class Boot(NamedTuple):
    outline: BootOutline
    # The points of its clock, or just the first and the last. Empty if it never synced.
    points: Sequence[ClockPoint]
    # Version 1 of the store kept no record of when a boot was heard.
    predates_sightings: bool = False

    @property
    def first_mono_ms(self) -> int:
        counts_ms = [point.mono_ms for point in self.points[:1]]
        return min(counts_ms + [int(ms) for ms in (self.outline.opening or ())[:1]])

    @property
    def last_mono_ms(self) -> int:
        return max(self.outline.last_mono_ms or 0, self.points[-1].mono_ms if self.points else 0)

    @property
    def began(self) -> tuple[float, float]:
        return self.points[0].window_at(self.first_mono_ms)

    @property
    def ended_after_s(self) -> float:
        return self.points[-1].window_at(self.last_mono_ms)[0]

    @property
    def counted_ms(self) -> int:
        return self.last_mono_ms - self.first_mono_ms

    @property
    def rtc_before_sync(self) -> RtcReading | None:
        """The clock as the boots before left it, if this boot's first block shows that."""
        if not self.outline.first_block:
            return None
        (_, sample, mono_ms, wall_ms), sync = self.outline.first_block, self.points[0]
        is_set_by_sync = wall_ms - mono_ms == round(sync.utc_s * 1000) - sync.mono_ms
        if sample or mono_ms > sync.mono_ms or is_set_by_sync:
            return None
        return RtcReading(wall_ms / 1000, *sync.window_at(mono_ms))


def outline_of(
    blocks: Sequence[tuple[Block, float]], live: Sequence[LiveRow], sightings: Sequence[Sighting]
) -> BootOutline:
    """Each block comes with the time of its storing."""
    openings = [(block.mono_ms, block.wall_ms, at_s) for block, at_s in blocks]
    openings += [first_of_run(row)[2:] for row in live]
    ends_ms = [b.mono_ms + (b.samples - 1) * b.period_ms for b, _ in blocks]
    heads = [(b.sequence, b.first_sample, b.mono_ms, b.wall_ms) for b, _ in blocks]
    offsets_s = [at_s - ms / 1000 for _, ms, at_s in sightings if at_s >= NEVER_SET_BEFORE_S]
    return BootOutline(
        min(openings, default=None),
        max(ends_ms + [row[2] for row in live], default=None),
        min(heads, default=None),
        max(heads, default=None),
        min(offsets_s, default=None),
    )
