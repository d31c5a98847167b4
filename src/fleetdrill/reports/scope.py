"""What a verdict covers and what it does not, in words."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.result import Outcome, Result
from fleetdrill.checks.verdict import overall
from fleetdrill.reports.clauses import names_with, unmet_cell
from fleetdrill.reports.findings import describe_channels
from fleetdrill.reports.page import Cell, Section, tables
from fleetdrill.units import counted, parse_duration, show_duration

_COMPLETENESS = {
    "sequence": "The export's sequence numbers and times show whether readings are missing.",
    "inferred": "The export has no sequence numbers. Missing readings are inferred from how "
    "often each channel samples.",
}
_MOST_FAULTS = 12


def kind_of(result: Result) -> str:
    if result.program:
        return "Drill of a gateway program"
    if result.kind == "run":
        if "outside" in result.scenario and result.transport == "virtual":
            return "Simulated drill, with no real backend"
        return "Drill of an outside backend" if "outside" in result.scenario else "Outage drill"
    return "Audit of a backend" if result.kind == "audit" else "Contract check of a real fleet"


def _devices(result: Result) -> str:
    if result.program:
        return f"{counted(result.devices, 'gateway')} running {result.program}"
    return counted(result.devices, "real device" if result.kind == "sla" else "emulated device")


def describe_fleet(result: Result) -> str:
    """A line that says what was judged."""
    outage_s = result.metrics.longest_outage_s
    parts = (
        result.devices and _devices(result),
        outage_s and f"longest outage {show_duration(round(outage_s))}",
    )
    return " · ".join(part for part in parts if part)


def show_moment(utc_s: float) -> str:
    return f"{datetime.fromtimestamp(round(utc_s), UTC):%Y-%m-%d %H:%M:%S}"


def _fault(fault: dict[str, Any]) -> str:
    """Of a fault as a scenario spells it."""
    at, lasts = (show_duration(parse_duration(fault[key])) for key in ("at", "lasts"))
    devices, group = fault.get("devices"), fault.get("group")
    if isinstance(devices, str):
        devices = f"{devices} of the devices"
    elif devices is not None:
        devices = counted(len(devices) if isinstance(devices, list) else devices, "device")
    parts = (
        f"After {at}: {fault['kind'].replace('_', ' ')}",
        f" of {lasts}" if parse_duration(fault["lasts"]) else "",
        f", {fault['times']:,} times" if fault["times"] > 1 else "",
        f", on {devices}" if devices else "",
        f", in the group {group}" if group else "",
    )
    return "".join(parts) + "."


def _what_was_played(result: Result) -> Iterator[str]:
    devices, lasted_s = _devices(result), result.metrics.duration_s
    lasted = f", for {show_duration(round(lasted_s))} on the drill's clock" if lasted_s else ""
    route = (
        "with a simulated broker"
        if result.transport == "virtual"
        else f"over MQTT ({result.transport})"
    )
    yield f"{devices}{lasted}, {route}."
    for group, channels in result.channels.items():
        whose = f" of the group {group}" if len(result.channels) > 1 else ""
        yield f"Channels{whose}: {describe_channels(channels)}."
    faults = sorted(result.scenario.get("faults", ()), key=lambda f: parse_duration(f["at"]))
    yield from map(_fault, faults[:_MOST_FAULTS])
    if len(faults) > _MOST_FAULTS:
        yield f"{counted(len(faults) - _MOST_FAULTS, 'more fault')}, listed with the settings."


def _what_happened(outcome: Outcome) -> Iterator[str]:
    result, details = outcome
    readings = counted(result.metrics.readings_stored or 0, "reading")
    yield f"{readings} of {_devices(result)}, from the backend's export."
    outages = {
        (device.returned_at_s - device.longest_outage_s, device.returned_at_s)
        for device in details.devices
        if device.returned_at_s is not None
    }
    if outages:
        from_s, to_s = min(outages)[0], max(back_s for _, back_s in outages)
        longest = show_duration(round(result.metrics.longest_outage_s))
        what = f"An outage of {longest}" if len(outages) == 1 else f"Outages of up to {longest}"
        yield f"{what}, between {show_moment(from_s)} and {show_moment(to_s)} UTC."
    if result.completeness:
        yield _COMPLETENESS[result.completeness]


def tested_section(outcome: Outcome) -> Section:
    result = outcome.result
    facts = [*(_what_happened(outcome) if result.kind == "sla" else _what_was_played(result))]
    if result.input and result.kind != "sla":
        rows = counted(result.input.rows, "row")
        facts.append(f"The backend's export ({rows}) was compared with what the sensors gave.")
    return Section("What was tested", bullets=facts)


def trials_section(result: Result) -> Section:
    rows: list[list[Cell | str]] = []
    for trial in result.trials:
        tested = [clause for clause in trial.clauses if clause.verdict != "not_checked"]
        passed = ", ".join(names_with("pass", tested))
        rows.append(
            [
                trial.name[:1].upper() + trial.name[1:],
                Cell(verdict=overall(tested) if tested else "not_checked"),
                f"{trial.devices:,}",
                Cell(notes=[*unmet_cell(tested).notes, *([f"passed: {passed}"] if passed else [])]),
            ]
        )
    intro = (
        "The contract covers more than one drill can play. So a few devices also went through "
        "these trials. Each clause has the worst verdict of the drill and the trials."
    )
    listed = tables(("Trial", "Verdict", "Devices", "Clauses"), rows)
    return Section("Trials", intro if rows else "", tables=listed)


def _limits_of_the_test(result: Result) -> Iterator[str]:
    outage_s, term = result.metrics.longest_outage_s, result.contract.get("no_loss_for", "off")
    term_s = 0.0 if term == "off" else parse_duration(term)
    is_our_backend = result.kind == "run" and "outside" not in result.scenario
    if 0 < round(outage_s) < term_s and not (is_our_backend and result.trials):
        what = "The backend in an" if result.trials else "An"
        yield (
            f"{what} outage of more than {show_duration(round(outage_s))}. "
            f"The contract covers outages of up to {show_duration(term_s)}."
        )
    if result.kind == "sla":
        yield "Whether the stored values are right. No record of what the sensors gave was at hand."
    else:
        yield "Real hardware and real mobile networks. Both were emulated."


def untested_section(result: Result) -> Section:
    facts = []
    for clause in result.clauses:
        if clause.verdict == "not_checked":
            why = "the contract leaves it out" if clause.limit is None else clause.detail
            promise = f"“{RULES[clause.name].promise}” ({clause.name})"
            facts.append(": ".join(filter(None, (promise, why))) + ".")
    return Section("What was not tested", bullets=[*facts, *_limits_of_the_test(result)])
