"""A drill's evidence on one device: what its sensors gave, against what users would query."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

import numpy as np

from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.checks.evidence import HELD, IN_RAM, Alarm, Evidence, Fact, Note, Rows, Span
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.drills.judging.causes import causes_of_loss, still_to_send
from fleetdrill.drills.judging.identity import pair_boots
from fleetdrill.drills.world.simulation import World
from fleetdrill.wire.channels import numbered_probes

OF_OUR_BACKEND = Fact.ARRIVALS | Fact.BOUNDS | Fact.PAGES | Fact.METERS | Fact.LAG


def truth_of(world: World, index: int) -> DeviceTruth:
    """The count of samples comes from the world's clock, not from the firmware."""
    device, plan, start_s = world.devices[index], world.plan, world.scenario.start.timestamp()
    group, scale = device.design.group, device.fridge.counts_per_degree

    def in_utc(spans: Sequence[Span]) -> list[Span]:
        return [(start_s + from_s, start_s + to_s) for from_s, to_s in spans]

    boots = [
        BootTruth(
            boot.firmware.log.generation,
            boot.firmware.log.boot,
            start_s + boot.sampler.first_s,
            boot.sampler.true_period_s,
            boot.sampler.period_ms / 1000,
            ((1, scale),) * group.probes,
            boot.sampler.counts(0, boot.sampler.last_end),
            boot.ended_by == "power_cut",
        )
        for boot in device.boots
    ]
    return DeviceTruth(
        device.id,
        group.name,
        in_utc(plan.absences(index)),
        boots,
        numbered_probes(group.probes, group.low, group.high, 1 / scale),
        group.alarm_after,
        in_utc(plan.interruptions),
        in_utc(plan.erased),
    )


def evidence_of(
    world: World, index: int, truth: DeviceTruth, history: DeviceHistory, known: Fact
) -> Evidence:
    """Also adds the firmware's notes to the truth, so that an audit has them too."""
    device, start_s = world.devices[index], world.scenario.start.timestamp()
    watch = world.observer.watches[device.id]
    rows, never_were = pair_boots(truth, history.samples)
    _ask_for_notes(world, index, truth, rows, history)
    by_name = {(boot.generation, boot.boot): boot for boot in truth.boots}

    def taken_s(generation: int, boot: int, sample: int) -> float:
        named = by_name.get((generation, boot))
        return named.first_s + sample * named.period_s if named else -inf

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
        live_latency_s=inf if watch.returns and watch.awaited_s < inf else watch.latency_s,
    )
    evidence.series += never_were
    return evidence


def _ask_for_notes(
    world: World, index: int, truth: DeviceTruth, rows: Sequence[Rows], history: DeviceHistory
) -> None:
    device, held = world.devices[index], None
    for boot, of_boot, stored in zip(device.boots, truth.boots, rows, strict=True):
        size, probes = of_boot.counts.size, of_boot.counts.shape[1]
        if stored.values is not None and stored.values.size == size:
            continue
        held = held or {r[:2]: r for r in still_to_send(device)}
        cells = np.arange(size)
        causes = causes_of_loss(device, boot, cells, history.ledgers).astype(object)
        if of_boot.ends_in_power_cut:
            causes[boot.firmware.recorder.sealed * probes :] = IN_RAM
        if own := held.get((of_boot.generation, of_boot.boot)):
            causes[own.sample * probes + own.channel] = HELD
        edges = [0, *(np.flatnonzero(causes[1:] != causes[:-1]) + 1).tolist(), size]
        of_boot.notes = [Note(a, b, str(causes[a])) for a, b in pairwise(edges)]
