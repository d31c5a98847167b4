"""What people are told of the backend's events. Only a page is titled "Temperature alarm"."""

from collections.abc import Sequence
from typing import Any

from fleetdrill.backend.events import ENDED_BY, Event, EventKind
from fleetdrill.schedule.messages import Message, Tone
from fleetdrill.tables.zones import show_time
from fleetdrill.units import show_duration
from fleetdrill.wire.channels import CELSIUS

_MOST_LINES = 20
_MOST_NAMES = 2000
_NAMES_IN_A_TITLE = 3

# The start of a title, and what the events mean to the reader.
_WORDING: dict[EventKind, tuple[str, str]] = {
    "old_reading": (
        "Late notice: an old reading is out of range",
        "It came late, or the device's clock is slow, so it paged nobody. Check the device.",
    ),
    "late_excursion": (
        "Late notice: an excursion in the history",
        "It came too late for an alarm, so nobody was paged. Check what was stored there.",
    ),
    "probe_failed": ("Device alert: probe failed", "A failed probe cannot raise an alarm."),
    "probe_back": ("Resolved: probe is back", "It gives readings again."),
    "clock_wrong": (
        "Device alert: clock is wrong",
        "If all devices are wrong by the same time, check the clock of the backend's host.",
    ),
    "clock_right": ("Resolved: clock is right", "It agrees with the backend's clock again."),
    "device_silent": ("Device alert: silent", "A silent device cannot raise an alarm."),
    "device_back": ("Resolved: no longer silent", "Live readings are arriving again."),
    "set_aside": (
        "Device alert: messages set aside",
        "They could not be used, so they raise no alarm. `fleetdrill status` shows the latest.",
    ),
    "gap": ("Data alert: readings lost", "These blocks will never arrive."),
    "conflict": (
        "Data alert: conflicting blocks",
        "One block came with two contents, and both are kept. Two devices may share an id.",
    ),
    "dying_buffer": (
        "Device alert: flash is failing",
        "Readings that are taken in an outage may be lost.",
    ),
    "mass_silence": (
        "Device alert: mass silence",
        "These devices cannot raise alarms. Check the network and the broker.",
    ),
    "fleet_back": ("Resolved: mass silence is over", "Live readings are arriving again."),
}


def _channel(details: dict[str, Any]) -> str:
    return f"channel {details.get('name', details['channel'])}"


def _value(details: dict[str, Any], field: str) -> str:
    unit = details.get("unit", CELSIUS)
    return f"{details[field]:g} {'°C' if unit == CELSIUS else unit}".strip()


def _time(utc_s: float | None) -> str:
    """A device's clock can give a time that no calendar holds."""
    return show_time(int(utc_s)) if utc_s and 0 < utc_s < 2**37 else "an unknown time"


def _facts(event: Event) -> str:
    d = event.details
    match event.kind:
        case "old_reading":
            return f"{_channel(d)} was at {_value(d, 'celsius')}, {show_duration(d['age_s'])} ago"
        case "late_excursion":
            values = f"{_value(d, 'lowest')} to {_value(d, 'highest')}"
            span = f"from {_time(d['start_s'])} until at least {_time(d['end_s'])}"
            return f"{_channel(d)} read {values}, {span}"
        case "probe_failed" | "probe_back":
            return f"{_channel(d)} failed at {_time(d['since_s'])}"
        case "clock_wrong":
            return f"{show_duration(abs(d['ahead_s']))} {'ahead' if d['ahead_s'] > 0 else 'behind'}"
        case "clock_right":
            return f"it had been wrong since {_time(d['since_s'])}"
        case "device_silent":
            return f"last heard at {_time(d['since_s'])}"
        case "device_back":
            return f"it had been silent since {_time(d['since_s'])}"
        case "set_aside":
            return f"a {d['stream']} message: {d['reason']}"
        case "gap":
            return f"{d['blocks']:,} block(s), {d['cause']}"
        case "conflict":
            return f"block {d['sequence']}"
        case "dying_buffer":
            return f"{d['bad_sectors']:,} bad sector(s), {d['failed_writes']:,} failed write(s)"
        case "mass_silence":
            return f"{d['devices']:,} of {d['fleet_size']:,} devices, since {_time(d['since_s'])}"
        case "fleet_back":
            back = f"{d['devices'] - d['still_silent']:,} of {d['devices']:,} devices"
            return f"{back} are back after {show_duration(d['dark_s'])}"
    raise ValueError(f"a {event.kind} has a message of its own")


def _tone(kind: EventKind) -> Tone:
    return "info" if kind in ENDED_BY.values() else "failure"


def summary(events: Sequence[Event], count: int) -> Message:
    """About `count` events of one kind, of which these are the first."""
    heading, meaning = _WORDING[events[0].kind]
    named = [[each.device] if each.device else each.details.get("silent", []) for each in events]
    devices = sorted(set().union(*named))
    if len(devices) > _NAMES_IN_A_TITLE:
        heading += f": {'over ' * (count > len(events))}{len(devices):,} devices"
    elif devices:
        heading += f": {', '.join(devices)}"
    lines = [meaning, ""]
    lines += [f"{each.device or 'The fleet'}: {_facts(each)}" for each in events[:_MOST_LINES]]
    if count > _MOST_LINES:
        lines.append(f"and {count - _MOST_LINES:,} more")
    if devices and (count > _MOST_LINES or not events[0].device):
        rest = f" and {len(devices) - _MOST_NAMES:,} more" * (len(devices) > _MOST_NAMES)
        lines += ["", f"Devices: {', '.join(devices[:_MOST_NAMES])}{rest}"]
    return Message(title=heading, body="\n".join(lines), tone=_tone(events[0].kind))


def about_event(trigger: str, text: str, event: dict[str, Any]) -> Message:
    """A page, or the message of a user's trigger."""
    kind, details = event["kind"], event["details"]
    subject = event["device"] or "the fleet"
    if kind == "page":
        reading = f"{_channel(details)} is at {_value(details, 'celsius')}"
        title = f"Temperature alarm: {subject} {reading}"
    else:
        heading = "Data alert" if kind in ("gap", "conflict") else "Event"
        title = f"{heading}: {kind.replace('_', ' ')} on {subject}"
    fields = [
        f"{key}: {', '.join(value[:_MOST_NAMES]) if isinstance(value, list) else value}"
        for key, value in details.items()
        if key != "paged_at_s"
    ]
    seen_at = show_time(details.get("paged_at_s", event["at_s"]))
    lines = [text, "", f"Seen at {seen_at} (trigger: {trigger})", *fields]
    return Message(title=title, body="\n".join(lines), tone=_tone(kind))
