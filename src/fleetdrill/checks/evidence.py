"""What is known of one device, as plain data. All times are UTC seconds.

A drill makes it by identity, `audit` by aligning rows with the truth, and `sla` by inferring from
a series' steps. The judge cannot tell which.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.notes import Note

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Span = tuple[float, float]

# The `sample` of a row that stands for no reading.
NO_SAMPLE = -1


class Fact(Flag):
    """The kinds of fact that evidence may have or lack."""

    TRUTH = auto()  # true times and values, and the power cuts
    ARRIVALS = auto()
    BOUNDS = auto()  # each stored time states how wrong it can be
    PAGES = auto()
    METERS = auto()  # messages, bytes and flash writes
    LAG = auto()


class Rows(NamedTuple):
    """What a receiver holds of a series. A row is one reading, or all the readings of a sample."""

    sample: Indices
    first_channel: Indices
    values: Floats | None  # row, channel
    stated_s: Floats | None
    bound_s: Floats | None
    arrived_s: Floats | None
    # Where each row is in the user's file.
    numbers: NDArray[np.integer] | None = None
    # Paired by its value alone, so it could as well be a copy that hides a loss.
    is_displaced: Flags | None = None

    def at(self, picked: Indices | Flags) -> "Rows":
        return Rows._make(None if column is None else column[picked] for column in self)


NO_ROWS = Rows(np.empty(0, np.int64), np.empty(0, np.int64), None, None, None, None)


@dataclass
class Series:
    """Samples in the order they were taken, and the rows that stand for them."""

    channels: Sequence[int | str]
    period_s: float
    # Without the truth: the nearest time to the stated one that can be right.
    taken_s: Floats
    # By sample and channel. NaN is a failed probe.
    true_values: Floats | None
    rows: Rows
    ends_in_power_cut: bool = False
    # Power failed while the last sample was being written, so no design could have kept it.
    ends_in_write: bool = False
    notes: Sequence[Note] = ()


class Return(NamedTuple):
    """A device is back, or the service is, and it stays so until `until_s`."""

    away_from_s: float
    at_s: float
    until_s: float


class Alarm(NamedTuple):
    """A page or a recorded excursion, with the true time of the reading behind it."""

    channel: int
    taken_s: float
    raised_s: float = inf


@dataclass
class Evidence:
    device: str
    known: Fact
    series: list[Series]
    # When it had no network or no power.
    absences: list[Span]
    group: str = ""
    # When the broker or the backend was down.
    interruptions: Sequence[Span] = ()
    # When rows came that a restore then erased.
    erased: Sequence[Span] = ()
    # What had not arrived by then may still come.
    observed_until_s: float = inf
    limits: Limits | None = None
    pages: Sequence[Alarm] = ()
    # None where the receiver keeps no record of excursions.
    recorded: Sequence[Alarm] | None = None
    live_latency_s: float | None = None
    # How far a stored value may be from the true one.
    tolerance: float = 0.0
    row_word: str = "row"
    # The export's names for channel numbers that the device does not have.
    stray_channels: Mapping[int, str] = field(default_factory=dict)
    # No channel keeps a period, so silence after a return need not be lateness.
    is_event_driven: bool = False
    # For a clause's name, why this evidence cannot show that it was kept.
    doubts: Mapping[str, str] = field(default_factory=dict)

    @property
    def presences(self) -> list[Span]:
        return between(self.absences)

    @property
    def returns(self) -> list[Return]:
        return returns_of(self.absences, self.interruptions)


def merged(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start_s, end_s in sorted(spans):
        if joined and start_s <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end_s, joined[-1][1])
        else:
            joined.append((start_s, end_s))
    return joined


def between(spans: Sequence[Span]) -> list[Span]:
    """The time from 0 on that is in none of these merged spans."""
    edges_s = [0.0, *(edge_s for span in spans for edge_s in span), inf]
    return list(zip(edges_s[::2], edges_s[1::2], strict=True))


def returns_of(absences: Sequence[Span], interruptions: Sequence[Span]) -> list[Return]:
    """Each moment from which the contract's clocks run.

    A service that is still down when the network returns is no excuse, so the two kinds of
    return are never merged.
    """
    ends = [*absences] + [
        (start_s, end_s)
        for start_s, end_s in interruptions
        if not any(away_s <= end_s <= back_s for away_s, back_s in absences)
    ]
    ends.sort(key=lambda span: span[1])
    departures = iter([*(start_s for start_s, _ in absences), inf])
    returns, until_s = [], -inf
    for start_s, end_s in ends:
        while until_s <= end_s:
            until_s = next(departures)
        returns.append(Return(start_s, end_s, until_s))
    return returns
