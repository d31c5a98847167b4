"""From a scenario with an `[outside]` table to a drill that is ready to play."""

from collections.abc import Callable

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.drills.outside.adapt_scenario import adapt_scenario, plan_from_the_past
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.play import Script
from fleetdrill.drills.outside.roster import roster_of
from fleetdrill.drills.outside.tables import Outside
from fleetdrill.drills.plugins import Encoder
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.simulation import World, new_run_id
from fleetdrill.settings import validated


def script_of(
    source: Source,
    broker: BrokerAddress,
    encoder: Encoder | None,
    parts: Parts,
    prepare: Callable[[World], object] | None,
) -> Script:
    written, run_id = source.scenario(), new_run_id()
    table = validated(Outside, written.outside, f"{source.name}: outside")
    payload_format = PayloadFormat(table, run_id, encoder)
    scenario = adapt_scenario(written, payload_format)
    roster = roster_of(table, scenario.device_count, run_id, source.folder)
    plan, now_s = plan_from_the_past(scenario)
    plan.ids = roster.ids
    return Script(scenario, plan, now_s, payload_format, roster, broker, parts, prepare)
