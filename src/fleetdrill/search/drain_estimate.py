"""What arithmetic says of a drain. It steers a search; only drills give verdicts."""

from math import inf

from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.traffic import Traffic


class DrainEstimate:
    """Rates and backlogs are in messages."""

    def __init__(self, scenario: Scenario) -> None:
        plan, sla, backend = Plan(scenario), scenario.sla, scenario.backend
        by_group = {group.name: Traffic.of(group) for group in scenario.all_groups}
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
