"""Conditions on an event's fields. They are plain data, so there is nothing in them to run."""

from collections.abc import Mapping
from math import inf
from typing import Any, get_args

from fleetdrill.backend.events import Event, EventKind
from fleetdrill.settings import suggestion
from fleetdrill.wire.messages import GapCause

FIELDS: dict[EventKind, list[str]] = {
    "page": ["device", "channel", "celsius"],
    "old_reading": ["device", "channel", "celsius", "age_s"],
    "late_excursion": ["device", "channel", "lowest", "highest"],
    "probe_failed": ["device", "channel"],
    "probe_back": ["device", "channel"],
    "clock_wrong": ["device", "ahead_s"],
    "clock_right": ["device"],
    "device_silent": ["device"],
    "device_back": ["device"],
    "set_aside": ["device"],
    "gap": ["device", "blocks", "cause"],
    "conflict": ["device", "sequence"],
    "dying_buffer": ["device", "bad_sectors", "failed_writes", "holds_s"],
    "mass_silence": ["devices", "fleet_size"],
    "fleet_back": ["devices", "still_silent", "dark_s"],
}
_TEXT_FIELDS = ("device", "cause")


def check_conditions(kind: EventKind, when: Mapping[str, Any]) -> None:
    """A condition that no event could meet would silence its trigger, so it is refused."""
    for field, wanted in when.items():
        if field not in FIELDS[kind]:
            raise ValueError(f"a {kind} has no {field!r}; {suggestion(field, FIELDS[kind])}")
        values = _choices(wanted)
        if field in _TEXT_FIELDS:
            if not values or not all(isinstance(value, str) for value in values):
                raise ValueError(f"when.{field} is a text, or a list of texts")
            if field == "cause" and not set(values) <= set(get_args(GapCause)):
                raise ValueError(f"when.cause is one of {', '.join(get_args(GapCause))}")
            continue
        is_range = isinstance(wanted, dict) and set(wanted) <= {"at_least", "at_most"}
        values = list(wanted.values()) if is_range else values
        if not values or not all(type(v) in (int, float) and -inf < v < inf for v in values):
            raise ValueError(
                f"when.{field} is a number, a list of numbers, or {{ at_least = 1, at_most = 9 }}"
            )
        if is_range and wanted.get("at_least", -inf) > wanted.get("at_most", inf):
            raise ValueError(f"when.{field}: at_least is above at_most")


def meets(event: Event, when: Mapping[str, Any]) -> bool:
    fields = {**event.details, "device": event.device}
    return all(_holds(fields.get(field), wanted) for field, wanted in when.items())


def _choices(wanted: Any) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]


def _holds(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        lowest, highest = wanted.get("at_least", -inf), wanted.get("at_most", inf)
        return value is not None and bool(lowest <= value <= highest)
    return value in _choices(wanted)
