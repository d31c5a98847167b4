"""A fraction of a fleet, against that fraction of its limits."""

from math import ceil

from fleetdrill.drills.scenario.faults import DeviceFault
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.search.keys import CAPACITY_KEYS, look_up
from fleetdrill.search.result import Settings

SCREENED_DEVICES = 100
_SHARED_RATES = (
    *CAPACITY_KEYS,
    "cloud.connects_per_s",
    "sla.peak_messages_per_s",
)


def devices_screened(scenario: Scenario) -> int:
    """All of a small fleet, and of one whose groups a fraction cannot keep in proportion."""
    count, fraction = scenario.device_count, sum(_sizes(scenario))
    return fraction if fraction <= min(count / 2, 1.1 * SCREENED_DEVICES) else count


def _sizes(scenario: Scenario) -> list[int]:
    share = min(1, SCREENED_DEVICES / scenario.device_count)
    return [max(1, round(group.devices * share)) for group in scenario.all_groups]


def fraction_of(source: Source) -> tuple[Source, float]:
    """Also its share of the fleet."""
    scenario = source.scenario()
    sizes, table = _sizes(scenario), scenario.as_table()
    share = sum(sizes) / scenario.device_count
    settings = resized(source, sizes)
    for key in _SHARED_RATES:
        has_no_limit = key in CAPACITY_KEYS and scenario.backend.kind == "recorder"
        if isinstance(rate := look_up(table, key), float | int) and not has_no_limit:
            settings[key] = rate * share
    if isinstance(listed := look_up(table, "outside.devices"), list):
        settings["outside.devices"] = listed[: sum(sizes)]
    for number, fault in enumerate(scenario.faults):
        if isinstance(fault, DeviceFault) and isinstance(hit := fault.devices, int | list):
            pool = sum(g.devices for g in scenario.all_groups if fault.group in (None, g.name))
            count = hit if isinstance(hit, int) else len(set(hit))
            settings[f"faults.{number}.devices"] = f"{ceil(1e4 * count / pool) / 100}%"
    return source.with_settings(settings), share


def resized(source: Source, sizes: list[int]) -> Settings:
    """The settings that give each group so many devices."""
    settings: Settings = {f"groups.{number}.devices": size for number, size in enumerate(sizes)}
    return settings if source.table.get("groups") else {"fleet.devices": sizes[0]}
