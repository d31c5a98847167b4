"""Which devices each fault hits and when, and the checks that need the whole scenario."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from random import Random

from msgspec import Struct

from fleetdrill.checks.evidence import Return, Span, between, merged, returns_of
from fleetdrill.drills.scenario.channels import count_of
from fleetdrill.drills.scenario.faults import (
    Absence,
    BackendRestore,
    BitRot,
    BrokerRestart,
    DeviceFault,
    Excursion,
    Fault,
    Interruption,
    ProbeFailure,
)
from fleetdrill.drills.scenario.tables import DAY_S, MAX_DEVICES, Group, Scenario
from fleetdrill.errors import BadInput
from fleetdrill.settings import suggestion
from fleetdrill.wire.channels import CELSIUS, FAILED_COUNT

MAX_DAYS = 366
MAX_READINGS_A_DEVICE = 20_000_000
MAX_READINGS = 2_000_000_000
MAX_HITS = 5_000_000


class Hit(Struct, gc=False):
    """One turn of a fault, on one device or, with None, on the service.

    One that waits for its moment is moved there when it strikes.
    """

    fault: Fault
    device: int | None
    start_s: float
    end_s: float


def device_id(index: int) -> str:
    return f"dev-{index + 1:06d}"


def members(scenario: Scenario) -> dict[str, range]:
    """The device indices of each group."""
    indices, first = {}, 0
    for group in scenario.all_groups:
        indices[group.name] = range(first, first + group.devices)
        first += group.devices
    return indices


def check(scenario: Scenario) -> None:
    """Refuse what no table can see by itself."""
    groups = scenario.all_groups
    if len({group.name for group in groups}) < len(groups):
        raise BadInput("groups: two have the same name")
    if scenario.device_count > MAX_DEVICES:
        raise BadInput(f"groups: {scenario.device_count:,} devices; the limit is {MAX_DEVICES:,}")
    length_s = max(scenario.faults_over_s, scenario.at_least) + scenario.longest_wait_s
    longest_s = max(length_s, scenario.sla.no_loss_for or 0)
    if longest_s > MAX_DAYS * DAY_S:
        raise BadInput(
            f"the drill could last {longest_s / DAY_S:,.0f} days; the limit is {MAX_DAYS}"
        )
    a_device = max(group.probes / group.sample_every for group in groups) * longest_s
    in_all = sum(group.devices * group.probes / group.sample_every for group in groups) * length_s
    for readings, limit, whose in (
        (a_device, MAX_READINGS_A_DEVICE, "a device"),
        (in_all, MAX_READINGS, "the fleet"),
    ):
        if readings > limit:
            raise BadInput(f"{whose} could take {readings:,.0f} readings; the limit is {limit:,}")
    hits = sum(
        fault.times
        * (fault.bits if isinstance(fault, BitRot) else 1)
        * len(_targets(scenario, number, fault))
        for number, fault in enumerate(scenario.faults)
    )
    if hits > MAX_HITS:
        raise BadInput(f"faults: they strike {hits:,} times; the limit is {MAX_HITS:,}")


def _listed_ids(scenario: Scenario, pool: range) -> dict[str, int]:
    listed = (scenario.outside or {}).get("devices")
    names = listed if isinstance(listed, list) else []
    return {str(name): index for index, name in enumerate(names) if index in pool}


def _targets(scenario: Scenario, number: int, fault: Fault) -> list[int] | list[None]:
    if not isinstance(fault, DeviceFault):
        return [None]
    groups = members(scenario)
    if fault.group is not None and fault.group not in groups:
        hint = suggestion(fault.group, list(groups))
        raise BadInput(f"faults.{number}.group: there is no group {fault.group!r}; {hint}")
    pool = range(scenario.device_count) if fault.group is None else groups[fault.group]
    where = f"{'the fleet' if fault.group is None else 'its group'} of {len(pool):,}"
    wanted = fault.devices
    if isinstance(wanted, list):
        index_of = {device_id(index): index for index in pool} | _listed_ids(scenario, pool)
        if unknown := [name for name in wanted if name not in index_of]:
            raise BadInput(f"faults.{number}.devices: {unknown[0]!r} is not in {where}")
        chosen = sorted({index_of[name] for name in wanted})
    elif wanted is None:
        chosen = list(pool)
    else:
        count = (
            wanted if isinstance(wanted, int) else ceil(float(wanted[:-1]) * len(pool) / 100 - 1e-9)
        )
        if count > len(pool):
            raise BadInput(f"faults.{number}.devices: {count:,} is more than {where}")
        chosen = sorted(Random(f"{scenario.seed}/fault/{number}").sample(pool, max(1, count)))
    if isinstance(fault, Excursion | ProbeFailure):
        for group in scenario.all_groups:
            at = bisect_left(chosen, groups[group.name].start)
            if at < len(chosen) and chosen[at] in groups[group.name]:
                try:
                    overridden(fault, group)
                except ValueError as error:
                    raise BadInput(f"faults.{number}{error}") from None
    return chosen


def overridden(fault: Excursion | ProbeFailure, group: Group) -> dict[int, int]:
    """The count that each channel reads during the fault."""
    channels = group.all_channels
    names = [channel.name for channel in channels]
    if isinstance(fault.probe, str) and fault.probe not in names:
        raise ValueError(
            f".probe: {group.name} has no {fault.probe!r}; {suggestion(fault.probe, names)}"
        )
    if isinstance(fault.probe, int) and fault.probe >= len(names):
        raise ValueError(f".probe: {group.name} has probes 0 to {len(names) - 1}")
    chosen: Sequence[int] = range(len(names))
    if fault.probe is not None:
        chosen = [names.index(fault.probe) if isinstance(fault.probe, str) else fault.probe]
    if isinstance(fault, ProbeFailure):
        return dict.fromkeys(chosen, FAILED_COUNT)
    if fault.probe is None and not (
        chosen := [at for at in chosen if channels[at].unit == CELSIUS]
    ):
        raise ValueError(f": {group.name} has no temperature; name a probe, and give it a value")
    counts, value = {}, fault.celsius if fault.value is None else fault.value
    for at in chosen:
        try:
            counts[at] = count_of(channels[at], value)
        except ValueError as error:
            raise ValueError(f": the channel {names[at]!r} {error}") from None
    return counts


class Plan:
    def __init__(self, scenario: Scenario) -> None:
        self.hits: list[Hit] = []
        for number, fault in enumerate(scenario.faults):
            targets = _targets(scenario, number, fault)
            if fault.spread_s:
                Random(f"{scenario.seed}/return/{number}").shuffle(targets)
            step_s = fault.spread_s / max(1, len(targets) - 1)
            self.hits += [
                Hit(fault, device, start_s, start_s + fault.lasts + turn * step_s)
                for start_s in fault.starts_s
                for turn, device in enumerate(targets)
            ]
        self.groups: list[Group] = [g for g in scenario.all_groups for _ in range(g.devices)]
        self.ids = [device_id(index) for index in range(len(self.groups))]
        # When each device that does not start with the drill does.
        self.late_starts_s: dict[int, float] = {}
        # Devices that get the worst of every chance.
        self.unlucky: set[int] = set()
        self._by_device: defaultdict[int | None, list[Hit]] = defaultdict(list)
        for hit in self.hits:
            self._by_device[hit.device].append(hit)
        self.interruptions = merged(self.spans(None, Interruption))
        self.broker_restarts = merged(self.spans(None, BrokerRestart))
        self.erased = [
            (hit.start_s - hit.fault.backup_age, hit.start_s)
            for hit in self.hits_on(None)
            if isinstance(hit.fault, BackendRestore)
        ]

    def add(self, hit: Hit) -> None:
        self.hits.append(hit)
        self._by_device[hit.device].append(hit)

    def hits_on(self, device: int | None) -> list[Hit]:
        return self._by_device.get(device, [])

    def spans(self, device: int | None, kind: type[Fault]) -> list[Span]:
        return [
            (hit.start_s, hit.end_s) for hit in self.hits_on(device) if isinstance(hit.fault, kind)
        ]

    def absences(self, device: int) -> list[Span]:
        """When the device had no network or no power."""
        return merged(self.spans(device, Absence))

    def presences(self, device: int) -> list[Span]:
        return between(self.absences(device))

    def returns(self, device: int) -> list[Return]:
        return returns_of(self.absences(device), self.interruptions)
