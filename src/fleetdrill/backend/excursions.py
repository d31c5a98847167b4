"""Recording excursions: segments are found in each message, and merged into events when read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.ledger import ExcursionSegment
from fleetdrill.backend.timestamps import BootClock, BootId
from fleetdrill.wire.blocks import Block, block_values
from fleetdrill.wire.excursions import Limits, apart_from_s, counts_from_s, split_excursions
from fleetdrill.wire.messages import Live

LimitsOf = Callable[[str], Limits]


@dataclass
class StoredExcursion:
    """One event, from its first out-of-range sample to its last."""

    channel: int
    start_s: float
    end_s: float
    segments: list[ExcursionSegment]

    @property
    def lowest_celsius(self) -> float:
        return min(segment.lowest_celsius for segment in self.segments)

    @property
    def highest_celsius(self) -> float:
        return max(segment.highest_celsius for segment in self.segments)


def segments_in_live(live: Live, readings: list[float], limits: Limits) -> list[ExcursionSegment]:
    ranges = limits.ranges
    return [
        ExcursionSegment(
            live.generation,
            live.boot,
            channel,
            live.sample,
            live.sample,
            live.mono_ms,
            live.period_ms,
            value,
            value,
            limits.alarm_after_s,
        )
        for channel, value in enumerate(readings)
        if value < ranges[channel][0] or value > ranges[channel][1]
    ]


def segments_in_blocks(
    devices: Sequence[str], blocks: Sequence[Block], limits_of: LimitsOf
) -> Iterator[tuple[str, ExcursionSegment]]:
    values = block_values(blocks)
    # Unlike min and max, these pass over a failed probe.
    extremes = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if all(limits.contain(*extremes) for limits, _ in groupby(map(limits_of, devices))):
        return
    edges = list(accumulate([block.samples * block.channels for block in blocks], initial=0))
    starts = np.array(edges[:-1])
    lowest = np.fmin.reduceat(values, starts).tolist()
    highest = np.fmax.reduceat(values, starts).tolist()
    for at, limits in enumerate(map(limits_of, devices)):
        if not limits.contain(lowest[at], highest[at]):
            of_block = values[edges[at] : edges[at + 1]].reshape(blocks[at].samples, -1)
            for segment in _segments(blocks[at], of_block, limits):
                yield devices[at], segment


def _segments(
    block: Block, of_block: NDArray[np.float64], limits: Limits
) -> Iterator[ExcursionSegment]:
    period_s = block.period_ms / 1000
    outside = limits.outside(of_block, block.first_channel)
    for column in np.flatnonzero(outside.any(axis=0)).tolist():
        (rows,) = outside[:, column].nonzero()
        values = of_block[rows, column].tolist()
        for first, last in split_excursions(np.multiply(rows, period_s), period_s):
            yield ExcursionSegment(
                block.generation,
                block.boot,
                block.first_channel + column,
                block.first_sample + int(rows[first]),
                block.first_sample + int(rows[last]),
                block.mono_ms + int(rows[first]) * block.period_ms,
                block.period_ms,
                min(values[first : last + 1]),
                max(values[first : last + 1]),
                limits.alarm_after_s,
            )


def merge_segments(
    segments: Iterable[ExcursionSegment], lines: Mapping[BootId, BootClock]
) -> list[StoredExcursion]:
    """One device's excursions that lasted long enough to count, in order of channel and time."""
    by_boot: dict[BootId, list[ExcursionSegment]] = {}
    for segment in segments:
        if (segment.generation, segment.boot) in lines:
            by_boot.setdefault((segment.generation, segment.boot), []).append(segment)
    timed: list[tuple[int, float, float, ExcursionSegment]] = []
    for boot, of_boot in by_boot.items():
        mono_ms = np.array([(segment.first_mono_ms, segment.last_mono_ms) for segment in of_boot])
        times_s = lines[boot].times(mono_ms.ravel() / 1000)[0].reshape(-1, 2).tolist()
        timed += [
            (segment.channel, start_s, end_s, segment)
            for segment, (start_s, end_s) in zip(of_boot, times_s, strict=True)
        ]

    events: list[StoredExcursion] = []
    for channel, start_s, end_s, segment in sorted(timed):
        last = events[-1] if events else None
        if (
            last
            and last.channel == channel
            and start_s - last.end_s < apart_from_s(segment.period_ms / 1000)
        ):
            last.end_s = max(last.end_s, end_s)
            last.segments.append(segment)
        else:
            events.append(StoredExcursion(channel, start_s, end_s, [segment]))
    return [
        event
        for event in events
        if event.end_s - event.start_s >= counts_from_s(event.segments[-1].alarm_after_s)
    ]
