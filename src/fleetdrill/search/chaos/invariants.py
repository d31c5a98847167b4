"""What must hold in every drill of a safe design, whatever its faults."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

from fleetdrill.broker.transport import BrokerError
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.faults import BrokerRestart
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.simulation import World
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.default import notes as causes
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES
from fleetdrill.search.chaos.scenarios import CAN_CAUSE_LOSS, HARMS_FLASH
from fleetdrill.wire.messages import Ack, decode_ack
from fleetdrill.wire.topics import ACK

# The watcher reads the tables itself, so that it does not share a mistake with the store.
_STORED_SPANS = """
SELECT first, end FROM streams JOIN (
    SELECT stream, sequence AS first, sequence + 1 AS end FROM blocks WHERE sequence >= ?1
    UNION ALL SELECT stream, first_sequence, end_sequence FROM gaps
) USING (stream) WHERE device = ?2 AND generation = ?3 ORDER BY first
"""


class Violation(NamedTuple):
    invariant: str
    detail: str


def violations(source: Source, plugins: Plugins | None = None) -> list[Violation]:
    """Run the scenario on the virtual clock."""
    watcher = AckWatcher()
    try:
        options = Options(on_world=watcher.watch, plugins=plugins, trials=False)
        details = run_drill(source, options).details
    except Exception as error:
        if isinstance(error, BadInput) or not hasattr(watcher, "world"):
            raise
        return [Violation("crash", repr(error))]
    found = watcher.violations[:1]
    for index, figures in enumerate(details.devices):
        found += _of_device(watcher.world, index, figures)
    return found


class AckWatcher:
    """Checks each ack, as it is published, against what the store holds at that moment."""

    world: World

    def __init__(self) -> None:
        self.violations: list[Violation] = []
        self._checked: dict[tuple[str, int], int] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def watch(self, world: World) -> None:
        self.world = world
        if world.scenario.backend.kind == "recorder":
            return
        for at_s in (0.0, *(end_s for _, end_s in world.plan.spans(None, BrokerRestart))):
            world.loop.call_at(
                at_s, lambda: self._tasks.append(asyncio.create_task(self._listen()))
            )

    async def _listen(self) -> None:
        with suppress(BrokerError):  # another restart overlaps, and its end brings us back
            transport = self.world.network.transport
            connection = await transport.connect("ack-watcher", self._check, lambda: None)
            await connection.subscribe(self.world.topics.of("+", ACK))

    def _check(self, topic: str, payload: bytes) -> None:
        ack, (device, _) = decode_ack(payload), self.world.topics.split(topic)
        assert isinstance(ack, Ack)
        covered = self._checked.get((device, ack.generation), 0)
        self._checked[device, ack.generation] = ack.next
        stream = covered, device, ack.generation
        for first, end in self.world.service.store.db.execute(_STORED_SPANS, stream):
            if first <= covered:
                covered = max(covered, end)
        if covered < ack.next:
            detail = f"{device}: block {covered} was acknowledged before it was stored"
            self.violations.append(Violation("acknowledged means stored", detail))


def _excuses(world: World, index: int) -> set[str]:
    """The causes of loss that this device's hardware, settings and faults really give."""
    device = world.devices[index]
    group = world.plan.groups[index]
    flash, firmware = device.flash, group.firmware
    kinds = {hit.fault.kind for hit in (*world.plan.hits_on(index), *world.plan.hits_on(None))}
    ran_out = bool(flash.worn) or len(flash.erases) == flash.sectors
    # A reading packs into 2 bytes at worst, and one sector is always kept free.
    block_bytes = 2 * group.probes * Traffic.of(group).samples_per_block
    may_not_fit = block_bytes > (flash.sectors - 1) * SECTOR_BYTES
    reasons = {
        "corrupt": "bit_rot" in kinds or bool(flash.worn),
        "overwritten": ran_out,
        "expired": firmware.max_age is not None,
        causes.FULL: ran_out or firmware.bytes_per_reading is not None or may_not_fit,
        causes.FLASH_FAILED: bool(flash.worn),
        causes.WIPED: "flash_wipe" in kinds,
        # Both copies gone: the store's to a restore, and then the device's.
        causes.RELEASED: "backend_restore" in kinds and (ran_out or bool(kinds & HARMS_FLASH)),
    }
    reasons["unknown"] = bool(firmware.binary) and _could_cause_loss(world, index, kinds)
    return {cause for cause, possible in reasons.items() if possible}


def _could_cause_loss(world: World, index: int, kinds: set[str]) -> bool:
    """For firmware that does not say why it lost a reading.

    A full flash is no excuse within the contract's term, nor is a broken link or server.
    """
    term_s, max_age_s = world.scenario.sla.no_loss_for, world.plan.groups[index].firmware.max_age
    held_s = max(hit.end_s for hit in world.plan.hits) if world.plan.hits else 0.0
    is_too_long = held_s > min(term_s or 0.0, max_age_s or inf)
    return bool(kinds & CAN_CAUSE_LOSS) or is_too_long


def _of_device(world: World, index: int, figures: DeviceFigures) -> Iterator[Violation]:
    device, excuses = world.devices[index], _excuses(world, index)
    group = world.plan.groups[index]
    cuts = sum(boot.ends_in_power_cut for boot in device.boots)
    unexcused = {c: count for c, count in figures.lost_by_cause.items() if c not in excuses}
    hindered = group.firmware.live_every or group.alarm_after or world.plan.hits_on(None)
    hindered = hindered or any(
        hit.fault.kind == "message_loss" for hit in world.plan.hits_on(index)
    )
    cut_costs_s = group.firmware.block_every
    is_unheard, spares_alarms = device.id in world.observer.awaited, not excuses
    if group.firmware.binary:
        # The user's firmware promises only what its contract does.
        cut_costs_s = world.scenario.sla.power_cut_loss or inf
        is_unheard = figures.live_visible_s == inf
        spares_alarms &= world.scenario.sla.power_cut_loss is not None
    broken: dict[str, object] = {
        "the firmware never crashes or hangs": figures.crashes and figures.first_crash,
        "nothing is lost without a cause": unexcused,
        "nothing is stored twice": figures.duplicated + figures.unmatched,
        "nothing is stored wrong": figures.altered,
        "every time is inside its bound": figures.mistimed,
        "no page is stale": figures.stale_alarms,
        "a power cut costs one block at most": cuts
        and "unknown" not in excuses
        and max(0.0, (figures.power_cut_loss_s or 0) - cuts * cut_costs_s),
        "alarm samples survive power cuts": spares_alarms and figures.alarm_readings_lost,
        "excursions are recorded and paged": 0
        if excuses or hindered or world.cloud.refused_connects or world.cloud.limited_messages
        else figures.missed_alarms - figures.late_alarms,
        "history drains once faults heal": figures.pending,
        "live data resumes once faults heal": is_unheard,
    }
    for invariant, amount in broken.items():
        if amount:
            yield Violation(invariant, f"{device.id}: {amount}")
