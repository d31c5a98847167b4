"""A drill's evidence on one device: what its sensors gave, against what users would query."""

from collections.abc import Sequence
from math import inf
from typing import Protocol

from fleetdrill.backend.readings import DeviceHistory, device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.evidence import Alarm, Evidence, Fact, Rows, Span
from fleetdrill.checks.figures import measure
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.drills.judging.identity import UNNAMED, pair_boots
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.receiver import Receiver
from fleetdrill.drills.world.simulation import FleetWorld, World
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.wire.channels import step_of

OF_OUR_BACKEND = Fact.ARRIVALS | Fact.BOUNDS | Fact.PAGES | Fact.METERS | Fact.LAG


class PlayedFleet(Protocol):
    @property
    def scenario(self) -> Scenario: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def devices(self) -> list[Device]: ...


def truth_of(fleet: PlayedFleet, index: int, cut_off_s: float | None = None) -> DeviceTruth:
    """It comes from the sensors and the world's clock, not from the firmware."""
    device, plan, start_s = fleet.devices[index], fleet.plan, fleet.scenario.start.timestamp()
    group, channels = plan.groups[index], device.signals.channels
    steps = tuple(step_of(channel.step) for channel in channels)

    def in_utc(spans: Sequence[Span]) -> list[Span]:
        return [(start_s + from_s, start_s + to_s) for from_s, to_s in spans]

    boots, ran_on = [], False
    for number, boot in enumerate(device.boots):
        sampler = boot.sampler
        taken = sampler.end if cut_off_s is None else max(0, sampler.taken_by(cut_off_s))
        ran_on |= taken < sampler.end
        boots.append(
            BootTruth(
                *(boot.firmware.boot_name or (UNNAMED, number)),
                start_s + sampler.first_s,
                sampler.true_period_s,
                sampler.period_ms / 1000,
                steps,
                sampler.counts(0, taken),
                boot.ends_in_power_cut and taken == sampler.end,
                boot.ends_in_write and taken == sampler.end,
            )
        )
    return DeviceTruth(
        device.id,
        group.name,
        in_utc(plan.absences(index)),
        boots,
        channels,
        group.alarm_after,
        in_utc(plan.interruptions),
        in_utc(plan.erased),
        start_s + cut_off_s if ran_on and cut_off_s is not None else None,
    )


def evidence_of(
    world: FleetWorld, index: int, truth: DeviceTruth, history: DeviceHistory, known: Fact
) -> Evidence:
    """Also adds the firmware's notes to the truth, so that an audit has them too."""
    device, start_s = world.devices[index], world.scenario.start.timestamp()
    watch = world.observer.watches[device.id]
    rows, never_were = pair_boots(truth, history.samples)
    _ask_for_notes(device, truth, rows)
    by_name = {(boot.generation, boot.boot): boot for boot in truth.boots}

    def taken_s(generation: int, boot: int, sample: int) -> float:
        named = by_name.get((generation, boot))
        return named.first_s + sample * named.period_s if named else -inf

    is_unseen = world.scenario.sla.live_latency is not None and device.id in world.observer.awaited
    evidence = truth.evidence(
        rows,
        known,
        pages=[
            Alarm(page.channel, taken_s(page.generation, page.boot, page.sample), start_s + at_s)
            for at_s, page in watch.pages
        ],
        recorded=[
            Alarm(each.channel, taken_s(each.generation, each.boot, each.first_sample))
            for excursion in history.excursions
            for each in excursion.segments
        ],
        live_latency_s=inf if is_unseen else watch.latency_s,
    )
    evidence.series += never_were
    return evidence


def _ask_for_notes(device: Device, truth: DeviceTruth, rows: Sequence[Rows]) -> None:
    wanted = [
        at
        for at, (boot, stored) in enumerate(zip(truth.boots, rows, strict=True))
        if stored.values is None or stored.values.size != boot.counts.size
    ]
    if wanted:
        firmwares = [boot.firmware for boot in device.boots]
        for at, notes in zip(wanted, firmwares[-1].notes_on(firmwares, wanted), strict=True):
            truth.boots[at].notes = notes


def received_by(
    receiver: Receiver, device: Device, truth: DeviceTruth
) -> tuple[Evidence, DeviceHistory]:
    evidence, history = receiver.evidence(truth)
    _ask_for_notes(device, truth, [series.rows for series in evidence.series])
    for series, boot in zip(evidence.series, truth.boots, strict=True):
        series.notes = boot.notes
    return evidence, history


def received(
    world: World, store: Store, index: int, truth: DeviceTruth
) -> tuple[Evidence, DeviceHistory]:
    """By what the drill's receiver holds now: our backend, or the one in its place."""
    if world.receiver:
        return received_by(world.receiver, world.devices[index], truth)
    history = device_history(store.ledgers(truth.device), store.settings)
    return evidence_of(world, index, truth, history, OF_OUR_BACKEND), history


def has_arrived(world: World, index: int, before_s: float, and_live: bool) -> bool:
    """Whether the receiver, in a drill under way, holds all that it is owed from before then."""
    if not world.devices[index].boots:
        return False
    truth = truth_of(world, index, world.loop.time())
    evidence, _ = received(world, world.service.store, index, truth)
    return holds_all_before(world, evidence, before_s, and_live)


def holds_all_before(
    world: FleetWorld, evidence: Evidence, before_s: float, and_live: bool
) -> bool:
    scenario, now_s = world.scenario, world.loop.time()
    measured, start_s = measure(evidence, scenario.sla), scenario.start.timestamp()
    taken_s, whole_s, figures = (
        measured.arrivals.taken_s,
        measured.arrivals.whole_s,
        measured.figures,
    )
    is_missing = whole_s[: taken_s.searchsorted(start_s + before_s)] == inf
    if (overdue_s := now_s - scenario.longest_wait_s) > world.injector.over_s:
        return not is_missing[taken_s.searchsorted(start_s + overdue_s) :].any()
    # A backlog that has yet to come looks like a loss to the power cut that followed it.
    allowed_s = scenario.sla.power_cut_loss or 0.0
    is_excused = (figures.power_cut_loss_s or 0) <= allowed_s and not figures.alarm_readings_lost
    is_unseen = and_live and measured.unseen and measured.unseen[-1][1] == inf
    return is_excused and not is_missing.any() and not is_unseen
