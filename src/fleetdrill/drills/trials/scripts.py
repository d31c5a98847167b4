"""What happens to the devices of each trial."""

from collections.abc import Sequence
from dataclasses import replace

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.recovery import live_within_s
from fleetdrill.drills.scenario.faults import Blackhole, DeviceFault, Excursion, Outage, PowerCut
from fleetdrill.drills.scenario.plan import Plan, members
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.trials.cast import Member
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.firmware_sim.default.live import live_stride
from fleetdrill.firmware_sim.hardware.signals import counts_in_range
from fleetdrill.wire.channels import MAX_COUNT
from fleetdrill.wire.excursions import apart_from_s

FULL_TERM_DEVICES = 4
POWER_CUT_S = 10.0
# A quarter of an hour in 72.
_LEAST_WARM_SHARE = 1 / 288
_BLOCKS_IN_A_BACKLOG = 8
_ONLINE_EXCURSIONS = 3


def excursion(group: Group, at_s: float, lasts_s: float) -> list[DeviceFault]:
    """A step past a limit of the first channel that has one; nothing if none has."""
    for probe, channel in enumerate(group.all_channels):
        low, high = counts_in_range(channel)
        if high < MAX_COUNT or low > -MAX_COUNT:
            value = (high + 1 if high < MAX_COUNT else low - 1) * channel.step
            return [Excursion.model_construct(at=at_s, lasts=lasts_s, value=value, probe=probe)]
    return []


def _own_excursions(
    scenario: Scenario, plan: Plan, group: Group, dark: Outage
) -> list[DeviceFault]:
    """Those of the group's device that is out of range for longest, moved into the dark.

    They take flash, so a scenario with none to speak of gets one.
    """
    hits = max(
        (
            [hit for hit in plan.hits_on(index) if isinstance(hit.fault, Excursion)]
            for index in members(scenario)[group.name]
        ),
        key=lambda own: sum(hit.end_s - hit.start_s for hit in own),
    )
    first_s = min((hit.start_s for hit in hits), default=0.0)
    own: list[DeviceFault] = [
        hit.fault.model_copy(update={"at": dark.at + hit.start_s - first_s})
        for hit in hits
        if isinstance(hit.fault, Excursion)
    ]
    lacking_s = dark.lasts * _LEAST_WARM_SHARE - sum(fault.lasts for fault in own)
    return own + (excursion(group, dark.at + dark.lasts / 2, lacking_s) if lacking_s > 0 else [])


def _cut_s(term_s: float) -> float:
    return min(POWER_CUT_S, term_s / 8)


def full_term(
    scenario: Scenario,
    plan: Plan,
    group: Group,
    ids: Sequence[str],
    from_s: float,
    term_s: float,
    refused_s: float = 0.0,
) -> list[Member]:
    """One keeps its power. The others lose it early, late, and in the write of a full block.

    The cloud keeps the first one out for `refused_s` after the outage.
    """
    period_s, dark = Moments(group).period_s, Outage.model_construct(at=from_s, lasts=term_s)
    cut_s = _cut_s(term_s)

    def cut(after_s: float, during: str | None = None) -> PowerCut:
        return PowerCut.model_construct(at=from_s + after_s, lasts=cut_s, during=during)

    # The early one has a sample out of range that is not yet in any block.
    early_s = min(2 * period_s + 1, term_s / 4)
    particular: list[list[DeviceFault]] = [
        _own_excursions(scenario, plan, group, dark),
        [cut(early_s), *excursion(group, from_s, min(period_s, early_s))],
        [cut(term_s - 2 * cut_s)],
        [cut(term_s / 2, "write")],
    ]
    cast = [
        Member(name, [dark, *particular[at]])
        if at < len(particular)
        else Member(name, [dark], False)
        for at, name in enumerate(ids)
    ]
    starts_s = Moments(group).worst_start_s(from_s, term_s + refused_s, scenario.sla.fresh_within)
    return [replace(cast[0], starts_s=starts_s), *cast[1:]]


def common_power_cut(ids: Sequence[str], from_s: float, term_s: float) -> list[Member]:
    """All boot together just before the return, so that their crystals cannot drift apart."""
    dark, cut_s = Outage.model_construct(at=from_s, lasts=term_s), _cut_s(term_s)
    cut = PowerCut.model_construct(at=from_s + term_s - 2 * cut_s, lasts=cut_s)
    return [Member(name, [dark, cut], False) for name in ids]


def excursions(contract: Contract, group: Group, ids: Sequence[str]) -> list[Member]:
    """One excursion in the dark, one that outlasts the dark, and some online.

    The first of those online begins just after a live message.
    """
    moments, (in_the_dark, at_the_return, online) = Moments(group), ids
    period_s, within_s = moments.period_s, live_within_s(contract)
    lasts_s = group.alarm_after + within_s + 3 * period_s
    dark_s = lasts_s + 2 * contract.fresh_within + 3 * period_s
    stride = live_stride(group.firmware.live_every, round(group.sample_every * 1000))
    # The sample that went out on connecting, and every stride from it, are the live ones.
    counts_after = -int(-group.alarm_after // group.sample_every)
    live = moments.sample_at(moments.online_s)
    earliest = moments.sample_at(moments.settled_s) + 1
    gap = int((lasts_s + apart_from_s(period_s)) // period_s) + 2 + stride
    warm: list[DeviceFault] = []
    for turn in range(_ONLINE_EXCURSIONS):
        first = earliest + turn * (gap + stride)
        first += (live + 1 + turn * stride // _ONLINE_EXCURSIONS - counts_after - first) % stride
        warm += excursion(
            group, moments.of_sample_s(first) - period_s / 2, lasts_s + stride * period_s
        )
    dark = Outage.model_construct(at=moments.settled_s, lasts=dark_s)
    still_warm = excursion(group, dark.at + period_s, dark_s + within_s + stride * period_s)
    # Stale by more than any backend can mistake.
    stale_s = contract.fresh_within + 2 * group.link.round_trip + 1
    starts_s = moments.worst_start_s(0.0, dark.over_at_s, stale_s) % period_s
    return [
        Member(at_the_return, [dark, *still_warm], starts_s=starts_s),
        Member(in_the_dark, [dark, *excursion(group, moments.settled_s + period_s, lasts_s)]),
        Member(online, warm),
    ]


def blackhole(term_s: float, group: Group, ids: Sequence[str]) -> list[Member]:
    """The link dies silently in mid-drain, for long enough that the connection does too."""
    from_s, firmware = Moments(group).settled_s, group.firmware
    dark_s = min(term_s / 2, _BLOCKS_IN_A_BACKLOG * max(firmware.block_every, group.sample_every))
    lasts_s = min(term_s / 4, 2 * firmware.keepalive)
    faults = [
        Outage.model_construct(at=from_s, lasts=dark_s),
        Blackhole.model_construct(
            at=from_s + dark_s, lasts=lasts_s, during="drain", ending="reset"
        ),
    ]
    return [Member(name, faults) for name in ids]
