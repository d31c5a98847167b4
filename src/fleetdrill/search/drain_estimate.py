"""What arithmetic says of a drain. It steers a search; only drills give verdicts."""

from dataclasses import dataclass
from math import inf

from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.world.device import Design
from fleetdrill.firmware_sim.encodings import ENCODINGS
from fleetdrill.firmware_sim.live import live_stride
from fleetdrill.wire.topics import Topics


@dataclass(frozen=True)
class _Traffic:
    """One device's."""

    live_per_s: float
    history_per_s: float
    readings_per_s: float
    live_readings_per_s: float

    @classmethod
    def of(cls, group: Group) -> "_Traffic":
        config, period_s = Design.of(group, Topics("plan"), None).config, group.sample_every
        period_ms = round(period_s * 1000)
        encoding = ENCODINGS[config.encoding](config, group.probes, period_ms)
        most_readings = config.readings_per_message or encoding.default_readings
        readings = min(most_readings, encoding.samples_per_block * group.probes)
        readings_per_s = group.probes / period_s
        live_per_s = 1 / (live_stride(config, period_ms) * period_s)
        return cls(live_per_s, readings_per_s / readings, readings_per_s, live_per_s * group.probes)

    def backlog(self, dark_s: float) -> float:
        """The one more is the block that was open when the network went."""
        return dark_s * self.history_per_s + 1


class DrainEstimate:
    """Rates and backlogs are in messages."""

    def __init__(self, scenario: Scenario) -> None:
        plan, sla, backend = Plan(scenario), scenario.sla, scenario.backend
        by_group = {group.name: _Traffic.of(group) for group in scenario.all_groups}
        fleet = [by_group[group.name] for group in plan.groups]
        backlogs = [
            traffic.backlog(max(back.at_s - back.away_from_s for back in returns))
            for index, traffic in enumerate(fleet)
            if (returns := plan.returns(index))
        ]
        self.live_per_s = sum(traffic.live_per_s for traffic in fleet)
        self.backlog = sum(backlogs)
        self.mean_backlog = self.backlog / max(1, len(backlogs))
        self.largest_backlog = max(backlogs, default=0.0)
        self.largest_long_backlog = max(t.backlog(sla.no_loss_for or 0) for t in by_group.values())

        per_message = sum(t.readings_per_s for t in fleet) / sum(t.history_per_s for t in fleet)
        spare_readings = backend.readings_per_s - sum(t.live_readings_per_s for t in fleet)
        pipes = (sla.peak_messages_per_s, scenario.cloud.messages_per_s, backend.messages_per_s)
        narrowest = min(rate or inf for rate in pipes)
        spare_per_s = min(narrowest - self.live_per_s, spare_readings / per_message)
        # None when live messages alone fill the pipe.
        self.shortest_drain_s = self.backlog / spare_per_s if spare_per_s > 0 else None
