"""What the backend tells others: a durable feed of events, read with `Store.events_after`.

An event is written in the transaction that causes it, and only once however often its cause
repeats. Ids rise in the order of commits, though not by ones, so a reader that keeps the last id
it handled misses none.

    kind            device  details
    page            yes     channel, name, unit, celsius, generation, boot, sample, paged_at_s
    old_reading     yes     channel, name, unit, celsius, generation, boot, since_mono_ms, age_s
    late_excursion  yes     channel, name, unit, lowest, highest, start_s, end_s
    probe_failed    yes     channel, name, since_s
    probe_back      yes     channel, name, since_s
    clock_wrong     yes     since_s, ahead_s (negative if it is behind)
    clock_right     yes     since_s
    device_silent   yes     since_s
    device_back     yes     since_s
    set_aside       yes     stream, reason, day
    gap             yes     generation, first, end, blocks (those not stored), cause
    conflict        yes     generation, sequence
    dying_buffer    yes     generation, bad_sectors, failed_writes, holds_s
    mass_silence    no      since_s, devices, fleet_size, silent (their ids)
    fleet_back      no      since_s, devices, still_silent, dark_s

An event that ends a fault has the `since_s` of the event that began it. `celsius` is in the
channel's `unit`.
"""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from msgspec import Struct

from fleetdrill.wire.channels import CELSIUS, Channel
from fleetdrill.wire.messages import Gap, Hello

if TYPE_CHECKING:
    from fleetdrill.backend.ledger import ExcursionSegment, Page

EventKind = Literal[
    "page",
    "old_reading",
    "late_excursion",
    "probe_failed",
    "probe_back",
    "clock_wrong",
    "clock_right",
    "device_silent",
    "device_back",
    "set_aside",
    "gap",
    "conflict",
    "dying_buffer",
    "mass_silence",
    "fleet_back",
]
EVENT_KINDS: tuple[EventKind, ...] = get_args(EventKind)
ENDED_BY: dict[EventKind, EventKind] = {
    "probe_failed": "probe_back",
    "clock_wrong": "clock_right",
    "device_silent": "device_back",
    "mass_silence": "fleet_back",
}
# The fleet's state of this name is the backend's heartbeat: its failing parts, with the causes.
HEARTBEAT = "heartbeat"
HEARTBEAT_EVERY_S = 2.0
_DAY_S = 86400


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


def _channel_details(number: int, described: Channel | None) -> dict[str, Any]:
    name, unit = (described.name, described.unit) if described else (str(number), CELSIUS)
    return {"channel": number, "name": name, "unit": unit}


def unended(events: Iterable[Event], kind: EventKind) -> list[Event]:
    """The faults of one kind that no later event has ended. `events` are oldest first."""
    begun: dict[tuple[object, ...], Event] = {}
    for event in events:
        fault = event.device, event.details.get("channel"), event.details.get("since_s")
        if event.kind == kind:
            begun[fault] = event
        elif event.kind == ENDED_BY[kind]:
            begun.pop(fault, None)
    return list(begun.values())


def page_notice(page: "Page", described: Channel | None = None) -> Notice:
    return _notice(
        "page",
        page.device,
        (page.generation, page.boot, page.channel, page.since_mono_ms),
        **_channel_details(page.channel, described),
        celsius=page.celsius,
        generation=page.generation,
        boot=page.boot,
        sample=page.sample,
        paged_at_s=page.paged_at_s,
    )


def old_reading_notice(page: "Page", age_s: float, described: Channel | None = None) -> Notice:
    """`page` is the alarm that the reading would have raised, had it been fresh."""
    return _notice(
        "old_reading",
        page.device,
        (page.generation, page.boot, page.channel, page.since_mono_ms),
        **_channel_details(page.channel, described),
        celsius=page.celsius,
        generation=page.generation,
        boot=page.boot,
        since_mono_ms=page.since_mono_ms,
        age_s=age_s,
    )


def late_excursion_notice(
    device: str,
    first: "ExcursionSegment",
    span_s: tuple[float, float] | None,
    extremes: tuple[float, float],
    described: Channel | None = None,
) -> Notice:
    """An excursion that paged nobody. Its first segment names it; its times may be unknown."""
    start_s, end_s = span_s or (None, None)
    return _notice(
        "late_excursion",
        device,
        (first.generation, first.boot, first.channel, first.first_sample),
        **_channel_details(first.channel, described),
        lowest=extremes[0],
        highest=extremes[1],
        start_s=start_s,
        end_s=end_s,
    )


def probe_failed_notice(
    device: str, channel: int, since_s: float, described: Channel | None = None
) -> Notice:
    details = _channel_details(channel, described)
    return _notice("probe_failed", device, (channel, since_s), **details, since_s=since_s)


def probe_back_notice(
    device: str, channel: int, since_s: float, described: Channel | None = None
) -> Notice:
    return probe_failed_notice(device, channel, since_s, described)._replace(kind="probe_back")


def clock_wrong_notice(device: str, since_s: float, ahead_s: float) -> Notice:
    return _notice("clock_wrong", device, (since_s,), since_s=since_s, ahead_s=ahead_s)


def clock_right_notice(device: str, since_s: float) -> Notice:
    return _notice("clock_right", device, (since_s,), since_s=since_s)


def device_silent_notice(device: str, since_s: float) -> Notice:
    return _notice("device_silent", device, (since_s,), since_s=since_s)


def device_back_notice(device: str, since_s: float) -> Notice:
    return _notice("device_back", device, (since_s,), since_s=since_s)


def set_aside_notice(device: str, stream: str, reason: str, now_s: float) -> Notice:
    """One a day for each of a device's topics, with the first reason."""
    day = int(now_s // _DAY_S)
    return _notice("set_aside", device, (stream, day), stream=stream, reason=reason, day=day)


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
