"""The three things that `limits` turns: the outage, the fleet and the backend's capacity."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import sqrt

from fleetdrill.drills.scenario.faults import Absence, Blackhole, Outage
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.errors import BadInput
from fleetdrill.search.drain_estimate import DrainEstimate
from fleetdrill.search.ranges import DURATION, NUMBER, WHOLE, parse_between, significant
from fleetdrill.search.result import LimitName, Settings
from fleetdrill.units import spell_duration

# Unless told otherwise, no drill is much larger than the built-in contract-72h.
MOST_READINGS = 100_000_000
SHORTEST_OUTAGE_S = 60.0
CAPACITY_REACH = 16


@dataclass
class LimitParameter:
    name: LimitName
    current: float
    low: float
    high: float
    settings: Callable[[float], Settings]
    rounded: Callable[[float], float]
    more_is_harder: bool = True

    def nearest(self, value: float) -> float:
        rounded = value if value == self.current else self.rounded(value)
        return min(max(rounded, self.low), self.high)


def _readings_per_s(scenario: Scenario) -> float:
    return sum(group.devices * group.probes / group.sample_every for group in scenario.all_groups)


def _outage(scenario: Scenario) -> LimitParameter:
    outages: dict[int, Absence] = {
        number: fault
        for number, fault in enumerate(scenario.faults)
        if isinstance(fault, Outage | Blackhole)
    }
    if not outages:
        raise BadInput("the scenario has no outage to lengthen; add one, or choose with --only")
    number = max(outages, key=lambda number: outages[number].lasts)
    lasts_s = outages[number].lasts

    keys = [f"faults.{number}.lasts", *["sla.no_loss_for"] * (scenario.sla.no_loss_for is not None)]

    def rounded(seconds: float) -> float:
        step_s = 60 if seconds > 3600 else 1
        return max(1, round(seconds / step_s)) * step_s

    return LimitParameter(
        "outage",
        lasts_s,
        min(lasts_s, SHORTEST_OUTAGE_S),
        rounded(max(2 * lasts_s, MOST_READINGS / _readings_per_s(scenario))),
        lambda seconds: dict.fromkeys(keys, spell_duration(seconds)),
        rounded,
    )


def _devices(scenario: Scenario) -> LimitParameter:
    count, sizes = scenario.device_count, [group.devices for group in scenario.groups]

    def settings(devices: float) -> Settings:
        if not sizes:
            return {"fleet.devices": round(devices)}
        edges = [round(edge * devices / count) for edge in accumulate(sizes, initial=0)]
        return {
            f"groups.{n}.devices": end - first for n, (first, end) in enumerate(pairwise(edges))
        }

    readings = _readings_per_s(scenario) * max(scenario.faults_over_s, scenario.at_least, 1)
    return LimitParameter(
        "devices", count, 1, round(count * max(2, MOST_READINGS / readings)), settings, round
    )


def _capacity(scenario: Scenario) -> LimitParameter:
    """Both of the backend's rates move together, as on a faster or a slower machine."""
    if scenario.backend.kind == "recorder":
        raise BadInput("the recorder has no capacity to search; choose other limits with --only")
    messages, readings = scenario.backend.messages_per_s, scenario.backend.readings_per_s

    def settings(messages_per_s: float) -> Settings:
        return {
            "backend.messages_per_s": messages_per_s,
            "backend.readings_per_s": significant(readings * messages_per_s / messages, 6),
        }

    ends = messages, DrainEstimate(scenario).live_per_s
    low, high = significant(min(ends) / CAPACITY_REACH), significant(max(ends) * CAPACITY_REACH)
    return LimitParameter(
        "capacity", messages, low, high, settings, significant, more_is_harder=False
    )


_PARAMETERS = {
    "outage": (_outage, DURATION),
    "devices": (_devices, WHOLE),
    "capacity": (_capacity, NUMBER),
}


def parameter_for(name: LimitName, source: Source, range_text: str | None) -> LimitParameter:
    build, scale = _PARAMETERS[name]
    parameter = build(source.scenario())
    if range_text is None:
        parameter.low, parameter.high = (
            _furthest_valid(parameter, source, end) for end in (parameter.low, parameter.high)
        )
        return parameter
    option = f"--{name} {range_text}"
    between = parse_between(range_text, scale, option)
    for end in (between.low, between.high):
        if refusal := _refusal(parameter, source, end):
            raise BadInput(f"{option}: {refusal}")
    parameter.low, parameter.high = between.low, between.high
    return parameter


def _refusal(parameter: LimitParameter, source: Source, value: float) -> str:
    if value <= 0:
        return "the range must start above 0"
    try:
        source.with_settings(parameter.settings(value)).scenario()
    except BadInput as error:
        return str(error)
    return ""


def _furthest_valid(parameter: LimitParameter, source: Source, end: float) -> float:
    """A fault that names three devices rules out a fleet of two, and so on."""
    if not _refusal(parameter, source, end):
        return end
    valid = parameter.current
    while (middle := parameter.rounded(sqrt(valid * end))) not in (valid, end):
        valid, end = (valid, middle) if _refusal(parameter, source, middle) else (middle, end)
    return valid
