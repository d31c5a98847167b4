"""Recording excursions: spells are found in each message, and merged into events when read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.ledger import Spell
from fleetdrill.backend.timestamps import BootId, Timeline
from fleetdrill.wire.blocks import Block, block_celsius
from fleetdrill.wire.excursions import Limits, apart_from_s, counts_from_s, split_excursions
from fleetdrill.wire.messages import Live

LimitsOf = Callable[[str], Limits]


@dataclass
class Excursion:
    """One event, from its first out-of-range sample to its last."""

    channel: int
    start_s: float
    end_s: float
    spells: list[Spell]

    @property
    def lowest_celsius(self) -> float:
        return min(spell.lowest_celsius for spell in self.spells)

    @property
    def highest_celsius(self) -> float:
        return max(spell.highest_celsius for spell in self.spells)


def spells_in_live(live: Live, limits: Limits) -> list[Spell]:
    return [
        Spell(
            live.generation,
            live.boot,
            channel,
            live.sample,
            live.sample,
            live.mono_ms,
            live.period_ms,
            celsius,
            celsius,
            limits.alarm_after_s,
        )
        for channel, celsius in enumerate(live.celsius)
        if not limits.low <= celsius <= limits.high
    ]


def spells_in_blocks(
    devices: Sequence[str], blocks: Sequence[Block], limits_of: LimitsOf
) -> Iterator[tuple[str, Spell]]:
    celsius = block_celsius(blocks)
    extremes = float(celsius.min()), float(celsius.max())
    if all(limits.contain(*extremes) for limits, _ in groupby(map(limits_of, devices))):
        return
    edges = list(accumulate([block.samples * block.channels for block in blocks], initial=0))
    starts = np.array(edges[:-1])
    lowest = np.minimum.reduceat(celsius, starts).tolist()
    highest = np.maximum.reduceat(celsius, starts).tolist()
    for at, limits in enumerate(map(limits_of, devices)):
        if not limits.contain(lowest[at], highest[at]):
            values = celsius[edges[at] : edges[at + 1]].reshape(blocks[at].samples, -1)
            for spell in _spells(blocks[at], values, limits):
                yield devices[at], spell


def _spells(block: Block, celsius: NDArray[np.float64], limits: Limits) -> Iterator[Spell]:
    period_s = block.period_ms / 1000
    for column, outside in enumerate(limits.outside(celsius).T):
        (rows,) = outside.nonzero()
        values = celsius[rows, column].tolist()
        for first, last in split_excursions(rows * period_s, period_s):
            yield Spell(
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


def merge_spells(spells: Iterable[Spell], lines: Mapping[BootId, Timeline]) -> list[Excursion]:
    """One device's excursions that lasted long enough to count, in order of channel and time."""
    by_boot: dict[BootId, list[Spell]] = {}
    for spell in spells:
        if (spell.generation, spell.boot) in lines:
            by_boot.setdefault((spell.generation, spell.boot), []).append(spell)
    timed: list[tuple[int, float, float, Spell]] = []
    for boot, of_boot in by_boot.items():
        mono_ms = np.array([(spell.first_mono_ms, spell.last_mono_ms) for spell in of_boot])
        times_s = lines[boot].times(mono_ms.ravel() / 1000)[0].reshape(-1, 2).tolist()
        timed += [
            (spell.channel, start_s, end_s, spell)
            for spell, (start_s, end_s) in zip(of_boot, times_s, strict=True)
        ]

    events: list[Excursion] = []
    for channel, start_s, end_s, spell in sorted(timed):
        last = events[-1] if events else None
        if (
            last
            and last.channel == channel
            and start_s - last.end_s < apart_from_s(spell.period_ms / 1000)
        ):
            last.end_s = max(last.end_s, end_s)
            last.spells.append(spell)
        else:
            events.append(Excursion(channel, start_s, end_s, [spell]))
    return [
        event
        for event in events
        if event.end_s - event.start_s >= counts_from_s(event.spells[-1].alarm_after_s)
    ]
