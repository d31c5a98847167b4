"""The load of a whole fleet after `no_loss_for`, which a trial's few devices cannot show."""

from math import ceil, inf, sqrt

from fleetdrill.checks.clauses import PEAK_WINDOW_S, RULES
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.units import spell_duration

# The backlogs, in messages, that are played whole: for each attempt, and for an answer.
QUICK_BACKLOG, THOROUGH_BACKLOG = 2_500, 100_000
_ALL_DRAINING_S = 300.0


def load_limits(scenario: Scenario) -> list[str]:
    rules = (rule for rule in RULES.values() if rule.of_load)
    return [rule.name for rule in rules if rule.limit(scenario.sla) is not None]


def peak_noise_per_s(devices: int) -> float:
    """Chance moves about one message of each device in or out of the worst minute."""
    return sqrt(devices) / PEAK_WINDOW_S


def whole_fleet_dark(source: Source, dark_s: float) -> Source:
    return source.with_settings({"faults": [{"kind": "outage", "lasts": spell_duration(dark_s)}]})


def dark_for_s(scenario: Scenario, backlog: float, has_own_policy: bool) -> float:
    """The term; or less, if that is over `backlog` and less gives the same load.

    Under a tempo, load is highest while every device is draining. A longer outage only makes
    that last longer.
    """
    backend, groups = scenario.backend, scenario.all_groups
    fleet = [(group, Traffic.of(group).history_per_s) for group in groups]
    dark_s = backlog / sum(group.devices * per_s for group, per_s in fleet)
    if load_limits(scenario):
        is_paced = not has_own_policy and not any(group.firmware.binary for group in groups)
        tempo = backend.tempo if is_paced and backend.tempo else inf
        last_start_s = scenario.device_count / (scenario.cloud.connects_per_s or inf) + max(
            g.firmware.reconnect_max + max(g.firmware.jitter, backend.jitter or 0) for g in groups
        )
        messages = tempo * (last_start_s + _ALL_DRAINING_S)
        dark_s = max(dark_s, messages / min(per_s for _, per_s in fleet))
    return ceil(min(dark_s, scenario.sla.no_loss_for or 0))
