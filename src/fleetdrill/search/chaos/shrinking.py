"""Making a failing scenario as small as it will go while it still fails in the same way."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from fleetdrill.search.chaos.scenarios import Table
from fleetdrill.units import parse_duration, spell_duration

MOST_TRIES = 300
_KEPT = ("kind", "name", "at", "lasts", "seed", "sla", "faults", "groups")

_Path = tuple[str | int, ...]


def shrink(table: Table, still_fails: Callable[[Table], bool], keeps_fleet: bool = False) -> Table:
    """With `keeps_fleet`, only the faults and the number of devices change."""
    tries, changed = 0, True
    while changed:
        changed = False
        for smaller in _smaller(table, keeps_fleet):
            tries += 1
            if tries > MOST_TRIES:
                return table
            if still_fails(smaller):
                table, changed = smaller, True
                break
    return table


def _smaller(table: Table, keeps_fleet: bool) -> Iterator[Table]:
    """Each differs from `table` in one way; the largest steps come first."""
    for key in ("faults",) if keeps_fleet else ("faults", "groups"):
        for at in range(len(table[key]) if len(table[key]) > 1 else 0):
            yield _changed(table, (key, at), None)
    groups: dict[_Path, Table] = {("groups", n): g for n, g in enumerate(table.get("groups", ()))}
    for path, group in (groups or {("fleet",): table["fleet"]}).items():
        for devices in sorted({1, group["devices"] // 2} - {0, group["devices"]}):
            yield _changed(table, (*path, "devices"), devices)
    for at, fault in enumerate(table["faults"]):
        if "every" in fault:
            yield _changed(
                _changed(table, ("faults", at, "every"), None), ("faults", at, "times"), None
            )
    for path in _optional(table, ()):
        if not keeps_fleet or path[0] == "faults" or path[-1] == "uptime":
            yield _changed(table, path, None)
    for at, fault in enumerate(table["faults"]):
        for key in ("lasts", "at"):
            if (seconds := parse_duration(fault[key])) >= 120:
                yield _changed(table, ("faults", at, key), spell_duration(seconds // 2))


def _optional(inner: Any, path: _Path) -> Iterator[_Path]:
    """The keys that can go back to their defaults."""
    for key, value in inner.items() if isinstance(inner, dict) else enumerate(inner):
        is_count = key == "devices" and path[0] == "groups"
        if isinstance(key, str) and key not in _KEPT and not is_count:
            yield (*path, key)
        if isinstance(value, dict | list) and key != "sla":
            yield from _optional(value, (*path, key))


def _changed(table: Table, path: _Path, value: object) -> Table:
    """A copy with the value at `path` replaced, or with None removed."""
    table = copy.deepcopy(table)
    inner: Any = table
    for key in path[:-1]:
        inner = inner[key]
    if value is None:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return table
