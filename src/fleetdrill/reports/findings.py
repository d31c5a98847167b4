"""The readings that went wrong, with each value in its channel's unit."""

from collections import defaultdict
from collections.abc import Iterable

from fleetdrill.checks.findings import Finding
from fleetdrill.checks.result import Result
from fleetdrill.reports.page import Cell, Section, tables
from fleetdrill.units import counted
from fleetdrill.wire.channels import CELSIUS, Channel


def show_unit(unit: str) -> str:
    return "°C" if unit == CELSIUS else unit


def show_value(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:.7g} {show_unit(unit)}".rstrip()


def _unit_and_range(channel: Channel) -> str:
    low, high = (show_value(limit, "") for limit in (channel.low, channel.high))
    allowed = f"{low} to {high}" if low and high else f"from {low}" if low else f"up to {high}"
    return ", ".join(
        filter(None, (show_unit(channel.unit), (low or high) and f"allowed {allowed}"))
    )


def describe_channels(channels: Iterable[Channel]) -> str:
    """As in "air, product (°C, allowed 2 to 8); door"."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for channel in channels:
        alike[_unit_and_range(channel)].append(channel.name)
    return "; ".join(
        ", ".join(names) + (f" ({about})" if about else "") for about, names in alike.items()
    )


def _unit(finding: Finding, result: Result) -> str:
    """None is shown if groups give the channel's name different units."""
    channels = (channel for own in result.channels.values() for channel in own)
    units = {channel.unit for channel in channels if channel.name == str(finding.channel)}
    return units.pop() if len(units) == 1 else ""


def _first_reading(finding: Finding, result: Result) -> tuple[str, str]:
    """As it was taken, and as it was stored."""
    unit = _unit(finding, result)
    taken = " at ".join(filter(None, (show_value(finding.value, unit), finding.time)))
    stored = filter(None, (show_value(finding.exported_value, unit), finding.exported_time))
    return taken, ", ".join(filter(None, (" at ".join(stored), finding.row)))


def _kind(finding: Finding) -> str:
    return finding.kind.replace("_", " ")


def describe_finding(finding: Finding, result: Result) -> str:
    taken, stored = _first_reading(finding, result)
    cause = f" ({finding.cause})" if finding.cause else ""
    parts = (
        f"{finding.device}: {counted(finding.readings, 'reading')} {_kind(finding)}{cause}",
        ": ".join(filter(None, (f"first on channel {finding.channel}", taken))),
        stored and f"stored as {stored}",
    )
    return "; ".join(filter(None, parts))


def findings_section(result: Result) -> Section:
    rows: list[list[Cell | str]] = []
    for finding in result.findings:
        taken, stored = _first_reading(finding, result)
        rows.append(
            [
                finding.device,
                Cell(_kind(finding), [finding.cause] if finding.cause else []),
                f"{finding.readings:,}",
                str(finding.channel),
                Cell(taken, [f"stored as {stored}"] if stored else []),
            ]
        )
    headers = ("Device", "Finding", "Readings", "Channel", "The first of them")
    intro = "These are the first findings of each kind. The figures below count them all."
    return Section("Findings", intro if rows else "", tables=tables(headers, rows, most_rows=None))
