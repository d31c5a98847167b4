"""Reading a dotted key, and setting it so that it takes effect."""

from collections.abc import Mapping
from typing import Any

from fleetdrill.drills.scenario.source import Source
from fleetdrill.search.result import Settings

CAPACITY_KEYS = ("backend.messages_per_s", "backend.readings_per_s")


def look_up(table: Any, key: str) -> Any:
    """None if the table does not have it."""
    for part in key.split("."):
        if isinstance(table, list) and part.isdecimal() and int(part) < len(table):
            table = table[int(part)]
        elif isinstance(table, dict):
            table = table.get(part)
        else:
            return None
    return table


def _overriding(source: Source, key: str) -> list[str]:
    keys = ["backend.jitter"] if key == "firmware.jitter" else []
    if key.startswith(("fleet.", "firmware.")):
        groups = range(len(source.table.get("groups", [])))
        keys += [f"groups.{number}.{key.removeprefix('fleet.')}" for number in groups]
    return [other for other in keys if look_up(source.table, other) is not None]


def everywhere(source: Source, settings: Mapping[str, Any]) -> Settings:
    """The settings, and the same values for each key of the scenario that would override them."""
    return dict(settings) | {
        other: value
        for key, value in settings.items()
        for other in _overriding(source, key)
        if other not in settings
    }
