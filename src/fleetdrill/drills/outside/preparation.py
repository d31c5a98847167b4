"""From a scenario with an `[outside]` table to a drill that is ready to play."""

from dataclasses import dataclass

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.drills.outside.adapt_scenario import adapt_scenario, check_names, plan_from_the_past
from fleetdrill.drills.outside.external_transport import ExternalTransport
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.roster import Roster, roster_of
from fleetdrill.drills.outside.tables import outside_of
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.simulation import new_run_id


@dataclass(frozen=True)
class OutsideDrill:
    name: str
    scenario: Scenario
    plan: Plan
    # The moment of the plan at which the drill's clock meets the real one.
    now_s: float
    payload_format: PayloadFormat
    roster: Roster
    broker: BrokerAddress
    parts: Parts
    plugins: Plugins

    @property
    def run_id(self) -> str:
        return self.payload_format.run_id

    def transport(self) -> ExternalTransport:
        keepalive_s = min(group.firmware.keepalive for group in self.scenario.all_groups)
        return ExternalTransport(self.broker, self.payload_format, self.roster, keepalive_s)


def prepare(source: Source, broker: BrokerAddress, plugins: Plugins, parts: Parts) -> OutsideDrill:
    written, run_id = source.scenario(), new_run_id()
    table = outside_of(written, source.name)
    payload_format = PayloadFormat(table, run_id, plugins.encoder)
    scenario = adapt_scenario(written, payload_format)
    roster = roster_of(table, scenario.device_count, run_id, source.folder)
    plan, now_s = plan_from_the_past(scenario)
    plan.ids = roster.ids
    check_names(payload_format, plan)
    return OutsideDrill(
        source.name, scenario, plan, now_s, payload_format, roster, broker, parts, plugins
    )
