"""What the backend tells others: a durable feed of events, read with `Store.events_after`.

An event is written in the transaction that causes it, and only once however often its cause
repeats. Ids rise in the order of commits, though not by ones, so a reader that keeps the last id
it handled misses none.

    kind          device  details
    page          yes     channel, celsius, generation, boot, sample
    gap           yes     generation, first, end, blocks (those not stored), cause
    conflict      yes     generation, sequence
    dying_buffer  yes     generation, bad_sectors, failed_writes, holds_s
    mass_silence  no      since_s, devices, fleet_size, silent (their ids)
    fleet_back    no      since_s, devices, still_silent, dark_s
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from msgspec import Struct

from fleetdrill.wire.messages import Gap, Hello

if TYPE_CHECKING:
    from fleetdrill.backend.ledger import Page

EventKind = Literal["page", "gap", "conflict", "dying_buffer", "mass_silence", "fleet_back"]
EVENT_KINDS: tuple[EventKind, ...] = get_args(EventKind)


class Event(Struct, frozen=True):
    id: int
    kind: EventKind
    device: str | None
    at_s: float  # UTC, when it was stored
    details: dict[str, Any]


class Notice(NamedTuple):
    """An event before it is stored. Two with the same kind and key are one event."""

    kind: EventKind
    key: str
    device: str | None
    details: dict[str, Any]


def _notice(kind: EventKind, device: str | None, key: tuple[object, ...], **details: Any) -> Notice:
    return Notice(kind, "/".join(map(str, (device or "", *key))), device, details)


def page_notice(page: "Page") -> Notice:
    return _notice(
        "page",
        page.device,
        (page.generation, page.boot, page.channel, page.since_mono_ms),
        channel=page.channel,
        celsius=page.celsius,
        generation=page.generation,
        boot=page.boot,
        sample=page.sample,
    )


def gap_notice(device: str, gap: Gap, lost_blocks: int) -> Notice:
    return _notice(
        "gap",
        device,
        (gap.generation, gap.first, gap.end),
        generation=gap.generation,
        first=gap.first,
        end=gap.end,
        blocks=lost_blocks,
        cause=gap.cause,
    )


def conflict_notice(device: str, generation: int, sequence: int) -> Notice:
    key = generation, sequence
    return _notice("conflict", device, key, generation=generation, sequence=sequence)


def buffer_state(hello: Hello) -> Literal["good", "worn", "failing"]:
    if hello.failed_writes or hello.holds_s == 0:
        return "failing"
    return "worn" if hello.bad_sectors else "good"


def dying_buffer_notice(device: str, hello: Hello) -> Notice:
    """One when a flash first has a bad sector, and one more when it first loses a write."""
    return _notice(
        "dying_buffer",
        device,
        (hello.generation, buffer_state(hello)),
        generation=hello.generation,
        bad_sectors=hello.bad_sectors,
        failed_writes=hello.failed_writes,
        holds_s=hello.holds_s,
    )


def mass_silence_notice(since_s: float, silent: Collection[str], fleet_size: int) -> Notice:
    return _notice(
        "mass_silence",
        None,
        (since_s,),
        since_s=since_s,
        devices=len(silent),
        fleet_size=fleet_size,
        silent=sorted(silent),
    )


def fleet_back_notice(since_s: float, devices: int, still_silent: int, now_s: float) -> Notice:
    return _notice(
        "fleet_back",
        None,
        (since_s,),
        since_s=since_s,
        devices=devices,
        still_silent=still_silent,
        dark_s=now_s - since_s,
    )
