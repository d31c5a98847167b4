"""What a store is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from fleetdrill.backend.events import Event, Notice
from fleetdrill.backend.timestamps import MAX_DRIFT_PPM
from fleetdrill.errors import CouldNotRun
from fleetdrill.wire.blocks import Block, decode_block
from fleetdrill.wire.channels import Channel
from fleetdrill.wire.messages import Anchor, Gap, Hello, WireError

StreamId = tuple[str, int]  # a device and a generation
Acks = dict[StreamId, int]  # the next sequence wanted


class StoreError(CouldNotRun):
    """A read or a write failed. A failed write has changed nothing."""


class RefusedBatch(StoreError):
    """The store works, but not for something that this batch holds."""


class FleetSettings(Struct, frozen=True):
    """How a fleet's times are read. It is stored with the fleet, so every reader agrees."""

    timestamps: Literal["recomputed", "device", "arrival"] = "recomputed"
    max_drift_ppm: float = MAX_DRIFT_PPM
    # Device and arrival stamps come with no bound of their own, so they are held to this one.
    device_error_s: float = 60.0
    # A broken design: readings that are older than this on arrival are acknowledged, and not shown.
    max_age_s: float | None = None


class ExcursionSegment(NamedTuple):
    """Out-of-range samples of one channel in one message. Excursions are made of segments."""

    generation: int
    boot: int
    channel: int
    first_sample: int
    last_sample: int
    first_mono_ms: int
    period_ms: int
    lowest_celsius: float
    highest_celsius: float
    alarm_after_s: float

    @property
    def last_mono_ms(self) -> int:
        return self.first_mono_ms + (self.last_sample - self.first_sample) * self.period_ms


class Page(NamedTuple):
    """An alarm, and the reading that raised it."""

    device: str
    generation: int
    boot: int
    channel: int
    since_mono_ms: int
    sample: int
    celsius: float
    paged_at_s: float
    described: Channel | None = None  # not stored with the page


class Followed(NamedTuple):
    """An excursion as live messages have shown it so far."""

    device: str
    generation: int
    boot: int
    channel: int
    since_ms: int  # in this boot
    last_mono_ms: int
    began_s: float  # in this boot or an earlier one
    seen_s: float
    told_at_s: float | None


class SetAside(NamedTuple):
    device: str
    stream: str
    reason: str
    payload: bytes


# A run of live messages; most are runs of one. The newest message's boot, sample, mono_ms, wall_ms,
# time of arrival and values; the samples, counted ms and true seconds between messages; and the
# earlier messages' values. Values are little-endian doubles.
LiveRow = tuple[int, int, int, int, float, bytes, int, int, float, bytes]


def first_of_run(row: LiveRow) -> tuple[int, int, int, int, float]:
    """How many messages a run has; and its first one's sample, mono_ms, wall_ms and arrival."""
    _, sample, mono_ms, wall_ms, at_s, newest, stride, apart_ms, every_s, earlier = row
    back = len(earlier) // len(newest)
    back_ms = back * apart_ms
    return (
        back + 1,
        sample - back * stride,
        mono_ms - back_ms,
        wall_ms - back_ms,
        at_s - back * every_s,
    )


# The boot, counter, UTC and error of an anchor, and when it was stored, if that is known.
StoredAnchor = tuple[int, int, int, int, float | None]
# The boot and counter of a live message, and when it arrived.
Sighting = tuple[int, int, float]


class Batch(Struct):
    """Everything that one transaction writes."""

    # The sequence and payload of each block, in order of arrival.
    blocks: dict[StreamId, list[tuple[int, bytes]]] = {}
    live: list[tuple[str, int, LiveRow]] = []  # after the device and the generation
    anchors: list[tuple[StreamId, int, Anchor]] = []
    hellos: list[tuple[str, Hello]] = []
    gaps: list[tuple[str, Gap]] = []
    segments: list[tuple[str, ExcursionSegment]] = []
    pages: list[Page] = []
    set_aside: list[SetAside] = []
    # Events that no row of the ledger stands for.
    notices: list[Notice] = []
    channels: dict[str, tuple[Channel, ...]] = {}
    sightings: list[tuple[str, int, Sighting]] = []
    # Those of the segments that came in blocks.
    found: list[tuple[str, ExcursionSegment]] = []
    followed: dict[tuple[str, int, int, int, int], Followed] = {}


def readable_block(payload: bytes) -> Block | None:
    """None for a stored block that is kept raw, for a later version to read."""
    try:
        return decode_block(payload)
    except WireError:
        return None


class Recalled(NamedTuple):
    """What a backend that starts takes over from the one before it."""

    channels: Mapping[str, tuple[Channel, ...]] = {}
    followed: Sequence[Followed] = ()  # oldest first
    unended_faults: Sequence[Event] = ()


class StreamLedger(NamedTuple):
    """All that is stored for one generation of a device, both sides of a conflict included."""

    generation: int
    next_sequence: int
    # Sequence, time of storing, and payload.
    blocks: list[tuple[int, float, bytes]]
    live: list[LiveRow]
    anchors: list[tuple[int, Anchor]]
    gaps: list[Gap]
    segments: list[ExcursionSegment]
    hello: Hello | None
    # What the anchors are checked against: when each was stored, and when live messages came.
    anchors_stored_at_s: Sequence[float | None] = ()
    sightings: Sequence[Sighting] = ()
    numbered_from: int = 0
    pruned_end: int = 0  # the blocks before it have been removed on purpose
