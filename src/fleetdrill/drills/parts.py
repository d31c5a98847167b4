"""From a scenario and its files to what its drill is built from."""

from dataclasses import replace

from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.designs import load_designs
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.signals import load_replays
from fleetdrill.errors import BadInput


def prepared(source: Source, plugins: Plugins | None = None) -> tuple[Scenario, Parts]:
    """The scenario as it will be played, with its traces, its firmware and its receiver."""
    scenario, plugins = source.scenario(), plugins or Plugins()
    designs = load_designs(scenario, source.folder, plugins.drain_policy)
    parts = Parts(load_replays(scenario, source.folder), designs)
    if scenario.backend.kind == "recorder" or scenario.outside is not None:
        from fleetdrill.drills.recorder import setting_up  # only these runs pay for the import

        scenario, payload_format, new_receiver = setting_up.adapt_to_recorder(
            scenario, source.name, plugins
        )
        return scenario, replace(
            parts,
            firmware_of=replace(designs, client_id=payload_format.client_id),
            new_receiver=new_receiver,
        )
    if plugins.encoder:
        raise BadInput(
            "our backend cannot read a plugin's encoding; "
            "describe your own backend in an [outside] table"
        )
    if plugins.decoder or plugins.replier:
        raise BadInput('decode and reply are for the recorder: set backend.kind = "recorder"')
    return scenario, parts
