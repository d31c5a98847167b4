"""The audit of one device: every reading that its sensors gave, against what users would query."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.readings import DeviceHistory, Indices, Readings, Samples
from fleetdrill.checks.result import DeviceFigures, Finding, FindingKind
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.drills.judging.causes import causes_of_loss, still_to_send
from fleetdrill.drills.judging.matching import Match, flawless_match, match
from fleetdrill.drills.judging.paging import audit_alarms
from fleetdrill.drills.scenario.tables import DAY_S
from fleetdrill.drills.world.device import Boot
from fleetdrill.drills.world.simulation import Ending, World
from fleetdrill.firmware_sim.flash import ENDURANCE_ERASES
from fleetdrill.firmware_sim.link import MESSAGE_OVERHEAD_BYTES, PACKET_BYTES

_USUAL_LIVE_WITHIN_S = 60.0


def truth_of(world: World, index: int) -> DeviceTruth:
    """The count of samples comes from the world's clock, not from the firmware."""
    device, start_s = world.devices[index], world.scenario.start.timestamp()
    boots = []
    for boot in device.boots:
        sampler, log, taken = boot.sampler, boot.firmware.log, boot.sampler.last_end
        boots.append(
            BootTruth(
                log.generation,
                log.boot,
                start_s + sampler.first_s,
                sampler.true_period_s,
                sampler.counts_per_degree,
                boot.firmware.recorder.sealed if boot.ended_by == "power_cut" else taken,
                sampler.counts(0, taken),
            )
        )
    absences = [(start_s + away, start_s + back) for away, back in world.plan.absences(index)]
    return DeviceTruth(device.id, device.design.group.name, absences, boots)


def _worst(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


class DeviceAudit:
    def __init__(
        self, world: World, ending: Ending, index: int, truth: DeviceTruth, history: DeviceHistory
    ) -> None:
        self._device = device = world.devices[index]
        self._watch = world.observer.watches[device.id]
        self._contract = world.scenario.sla
        self._start_s = world.scenario.start.timestamp()
        self._history = history
        self.figures = DeviceFigures(device.id, truth.group)
        self.findings: list[Finding] = []

        stored = {(of_boot.generation, of_boot.boot): of_boot for of_boot in history.samples}
        whole_at_s = [
            self._audit_boot(boot, of_boot, stored.pop(of_boot[:2], None))
            for boot, of_boot in zip(device.boots, truth.boots, strict=True)
        ]
        for readings in map(Samples.readings, stored.values()):
            self._invented(readings, np.arange(len(readings.sample)))
        # For each sample: when it was taken, and when all of it was stored, from the drill's start.
        self.taken_s = np.concatenate([boot.times_s for boot in truth.boots]) - self._start_s
        self.whole_at_s = np.concatenate(whole_at_s) - self._start_s
        self._time_returns()
        self._audit_alarms(truth, world.plan.presences(index))
        self._read_meters(ending.at_s, ending.flash_writes[index], ending.data_bytes[index])

    def _audit_boot(
        self, boot: Boot, truth: BootTruth, stored: Samples | None
    ) -> NDArray[np.float64]:
        figures = self.figures
        found = flawless_match(truth, stored) if stored else None
        found = found or match(truth, stored.readings() if stored else None)
        figures.taken += truth.counts.size
        figures.stored += truth.counts.size - len(found.missing)
        figures.duplicated += self._name("duplicated", truth, found.duplicated)
        figures.altered += self._name("altered", truth, found.altered)
        figures.mistimed += self._name("mistimed", truth, found.mistimed)
        figures.time_error_s = _worst((figures.time_error_s, found.time_error_s))
        figures.time_bound_s = _worst((figures.time_bound_s, found.time_bound_s))
        if stored is not None and len(found.invented):
            self._invented(stored.readings(), found.invented)
        if len(found.missing):
            self._explain_missing(boot, truth, found)
        by_channel = found.stored_at_s.reshape(len(truth.counts), -1).T
        whole_at_s: NDArray[np.float64] = np.ascontiguousarray(by_channel).max(axis=0)
        return whole_at_s

    @cached_property
    def _in_flash(self) -> dict[tuple[int, int], Readings]:
        return {(held.generation, held.boot): held for held in still_to_send(self._device)}

    def _explain_missing(self, boot: Boot, truth: BootTruth, found: Match) -> None:
        figures, probes, missing = self.figures, truth.counts.shape[1], found.missing
        held = np.isfinite(match(truth, self._in_flash.get(truth[:2])).stored_at_s)[missing]
        figures.pending += self._name("pending", truth, missing[held])
        gone = missing[~held]

        in_ram = gone[gone >= truth.died_in_ram_from * probes]
        figures.lost_to_power_cuts += self._name("lost_to_power_cut", truth, in_ram)
        figures.power_cut_loss_s += (
            len(set((in_ram // probes).tolist())) * boot.sampler.period_ms / 1000
        )
        limits = self._device.design.config.limits
        figures.alarm_readings_lost += int(limits.outside(truth.values).ravel()[in_ram].sum())
        found.stored_at_s[in_ram] = -inf  # history does not wait for them

        lost = gone[gone < truth.died_in_ram_from * probes]
        if len(lost):
            causes = causes_of_loss(self._device, boot, lost, self._history.ledgers)
            for cause in np.unique(causes).tolist():
                count = self._name("lost", truth, lost[causes == cause], cause)
                figures.lost_by_cause[cause] = figures.lost_by_cause.get(cause, 0) + count
            figures.lost += len(lost)

    def _name(self, kind: FindingKind, truth: BootTruth, cells: Indices, cause: str = "") -> int:
        if len(cells):
            sample, channel = divmod(int(cells[0]), truth.counts.shape[1])
            time = iso_time(truth.first_s + sample * truth.period_s)
            self.findings.append(Finding(kind, self._device.id, channel, time, len(cells), cause))
        return len(cells)

    def _invented(self, stored: Readings, at: Indices) -> None:
        channel, time = int(stored.channel[at[0]]), iso_time(stored.time_s[at[0]])
        cause = "stored under an identity that the sensors never gave"
        self.findings.append(Finding("duplicated", self._device.id, channel, time, len(at), cause))
        self.figures.duplicated += len(at)

    @property
    def _live_within_s(self) -> float:
        within_s = self._contract.live_within
        return _USUAL_LIVE_WITHIN_S if within_s is None else within_s

    def _time_returns(self) -> None:
        figures, watch = self.figures, self._watch
        all_stored_s = np.maximum.accumulate(self.whole_at_s)
        visible_s, complete_s = [], []
        for turn, (away_s, back_s, until_s) in enumerate(watch.returns):
            seen_s = watch.seen_s[turn] if turn < len(watch.seen_s) else inf
            # A network that went again before the limit has not tested the clause.
            if seen_s <= until_s or until_s - back_s >= self._live_within_s:
                visible_s.append(seen_s - back_s)
            first, end = self.taken_s.searchsorted((away_s, back_s))
            complete_s.append(max(0.0, float(all_stored_s[end - 1]) - back_s) if end else 0.0)
            waiting = int(end - first) * self._device.fridge.probes
            figures.backlog_readings = max(figures.backlog_readings, waiting)
            figures.longest_outage_s = max(figures.longest_outage_s, back_s - away_s)
        figures.live_visible_s, figures.history_complete_s = _worst(visible_s), _worst(complete_s)
        figures.live_latency_s = watch.latency_s
        if watch.returns and watch.awaited_s < inf:
            figures.live_latency_s = inf

    def _audit_alarms(self, truth: DeviceTruth, presences: list[tuple[float, float]]) -> None:
        figures, design, start_s = self.figures, self._device.design, self._start_s
        figures.alarms = len(self._watch.pages)
        figures.excursions, figures.stale_alarms, figures.missed_alarms = audit_alarms(
            truth.boots,
            design.config.limits,
            design.group.sample_every,
            [(start_s + back_s, start_s + gone_s) for back_s, gone_s in presences],
            [(start_s + at_s, page) for at_s, page in self._watch.pages],
            self._history.excursions,
            self._contract.fresh_within,
            self._live_within_s,
        )

    def _read_meters(self, ran_s: float, flash_writes: int, data_bytes: int) -> None:
        figures, flash, days = self.figures, self._device.flash, ran_s / DAY_S
        figures.block_bytes = self._history.block_bytes
        figures.block_readings = self._history.block_readings
        # Mounting writes a record too, but once a boot and not once a day.
        figures.flash_writes_per_day = max(0, flash_writes - len(self._device.boots)) / days
        if flash.erases:
            # Until the ring has turned, the worst sector's one erase overstates its pace.
            erases = max(max(flash.erases.values()) - 1, sum(flash.erases.values()) / flash.sectors)
            figures.flash_life_years = ENDURANCE_ERASES / erases * days / 365.25
        said_dead = any(
            ledger.hello and ledger.hello.holds_s == 0 for ledger in self._history.ledgers
        )
        figures.dead_buffer = said_dead or len(flash.worn) >= flash.sectors - 1

        # History and its acks cost the same with or without an outage; the rest stops in one.
        blocks = sum(len(ledger.blocks) for ledger in self._history.ledgers)
        history_bytes = figures.block_bytes + blocks * (MESSAGE_OVERHEAD_BYTES + PACKET_BYTES)
        history_bytes = min(data_bytes, history_bytes + self._device.modem.received_bytes)
        online_s = ran_s - sum(back.at_s - back.away_from_s for back in self._watch.returns)
        bytes_per_s = history_bytes / ran_s + (data_bytes - history_bytes) / max(1.0, online_s)
        figures.data_bytes_per_month = bytes_per_s * 30 * DAY_S


def iso_time(utc_s: float) -> str:
    return datetime.fromtimestamp(round(utc_s, 3), UTC).isoformat("T", "milliseconds")[:-6] + "Z"
