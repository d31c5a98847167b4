"""Choosing a trial's devices, and writing the scenario that they play."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from fleetdrill.drills.scenario.faults import DeviceFault
from fleetdrill.drills.scenario.plan import Hit, Plan, members
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.firmware_sim.default.config import id_fraction


@dataclass(frozen=True)
class Member:
    """One device of a trial, and what happens to it."""

    id: str
    faults: Sequence[DeviceFault]
    is_unlucky: bool = True
    starts_s: float = 0.0


Cast = Sequence[tuple[Group, Sequence[Member]]]


def ids_for(scenario: Scenario, plan: Plan, group: Group, wanted: int) -> list[str]:
    """First the device that waits longest for its jitter, then others spread evenly below it."""
    own = sorted(
        (plan.ids[at] for at in members(scenario)[group.name]), key=id_fraction, reverse=True
    )
    if len(own) >= wanted:
        return [own[at * len(own) // wanted] for at in range(wanted)]
    stand_ins = (f"{own[0][:50]}.{number}" for number in count(2))
    no_later = (name for name in stand_ins if id_fraction(name) <= max(0.05, id_fraction(own[0])))
    return own + list(islice(no_later, wanted - len(own)))


def staged(scenario: Scenario, cast: Cast, changes: Mapping[str, Any]) -> tuple[Scenario, Plan]:
    groups = [group.model_copy(update={"devices": len(own)}) for group, own in cast]
    update = {"groups": groups, "faults": [], "at_least": 0.0, "outside": None, **changes}
    trial = scenario.model_copy(update=update)
    plan, everyone = Plan(trial), [member for _, own in cast for member in own]
    plan.ids = [member.id for member in everyone]
    plan.unlucky = {index for index, member in enumerate(everyone) if member.is_unlucky}
    plan.late_starts_s = {index: member.starts_s for index, member in enumerate(everyone)}
    for hit in _hits(everyone):
        plan.add(hit)
    return trial, plan


def _hits(everyone: Sequence[Member]) -> Iterator[Hit]:
    for index, member in enumerate(everyone):
        for fault in member.faults:
            yield Hit(fault, index, fault.at, fault.at + fault.lasts)
