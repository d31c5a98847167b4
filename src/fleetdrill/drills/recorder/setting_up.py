"""Adapting a scenario to the recorder, and refusing what the recorder cannot play."""

from collections.abc import Callable

from fleetdrill.backend.capacity import Capacity
from fleetdrill.broker.transport import Transport
from fleetdrill.drills.outside.adapt_scenario import adapt_scenario
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.tables import outside_of
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.recorder.recorder import Recorder
from fleetdrill.drills.scenario.faults import BackendRestore, BackendSlow
from fleetdrill.drills.scenario.tables import BackendTable, Scenario
from fleetdrill.drills.world.receiver import NewReceiver
from fleetdrill.errors import BadInput

# What `{run}` stands for. No other run can hear this one, and one seed must give one result.
_RUN_ID = "0" * 12
_BACKEND_KEYS = ("kind", "tempo", "jitter")


def adapt_to_recorder(
    scenario: Scenario, name: str, plugins: Plugins
) -> tuple[Scenario, PayloadFormat, NewReceiver]:
    """Unless the scenario asks for the recorder itself, it stands in for the user's backend."""
    payload_format = PayloadFormat(outside_of(scenario, name), _RUN_ID, plugins.encoder)
    stands_in = scenario.backend.kind != "recorder"
    if not stands_in:
        _refuse_a_backend(scenario)
        if plugins.encoder and not plugins.decoder:
            raise BadInput("the recorder can read a plugin's encoding only if it has a decode too")
    if stands_in or not all(group.firmware.binary for group in scenario.all_groups):
        scenario = adapt_scenario(scenario, payload_format)

    def new_receiver(
        transport: Transport, utc_s: Callable[[], float], capacity: Capacity
    ) -> Recorder:
        limit = capacity if stands_in else None
        return Recorder(scenario, payload_format, plugins, transport, utc_s, limit)

    return scenario, payload_format, new_receiver


def _refuse_a_backend(scenario: Scenario) -> None:
    for number, fault in enumerate(scenario.faults):
        if isinstance(fault, BackendRestore | BackendSlow):
            raise BadInput(
                f"faults.{number}: the recorder is a perfect store, with no {fault.kind}"
            )
    usual = BackendTable()
    for key, value in scenario.backend:
        if key not in _BACKEND_KEYS and value != getattr(usual, key):
            raise BadInput(f"backend.{key} sets up our backend, and this drill has the recorder")
