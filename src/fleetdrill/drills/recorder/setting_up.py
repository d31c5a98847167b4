"""Adapting a scenario to the recorder, and refusing what the recorder cannot play."""

from fleetdrill.drills.outside.adapt_scenario import adapt_scenario
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.tables import Outside
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.recorder.recorder import Recorder
from fleetdrill.drills.scenario.faults import BackendRestore, BackendSlow
from fleetdrill.drills.scenario.tables import BackendTable, Scenario
from fleetdrill.errors import BadInput
from fleetdrill.settings import validated

__all__ = ["Recorder", "adapt_to_recorder"]

# What `{run}` stands for. No other run can hear this one, and one seed must give one result.
_RUN_ID = "0" * 12
_BACKEND_KEYS = ("kind", "tempo", "jitter")


def adapt_to_recorder(
    scenario: Scenario, name: str, plugins: Plugins
) -> tuple[Scenario, PayloadFormat]:
    _refuse_a_backend(scenario)
    if plugins.encoder and not plugins.decoder:
        raise BadInput("the recorder can read a plugin's encoding only if it has a decode too")
    table = validated(Outside, scenario.outside or {}, f"{name}: outside")
    payload_format = PayloadFormat(table, _RUN_ID, plugins.encoder)
    if all(group.firmware.binary for group in scenario.all_groups):
        return scenario, payload_format
    adapted = adapt_scenario(
        scenario.model_copy(update={"backend": BackendTable()}), payload_format
    )
    return adapted.model_copy(update={"backend": scenario.backend}), payload_format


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
