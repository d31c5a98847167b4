"""A fleet's parts, in tables: its groups, its customers and its devices."""

from collections.abc import Mapping
from math import inf

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.result import Outcome, Result
from fleetdrill.reports.clauses import clause_cell, unmet_cell
from fleetdrill.reports.figures import show_metric, shown_metrics
from fleetdrill.reports.page import MOST_ROWS, Cell, Section, tables
from fleetdrill.reports.scope import show_moment
from fleetdrill.units import counted, show_figure

_WAITS = "live_visible_s", "history_complete_s"
# Emulated devices are alike, so the worst few stand for the rest.
_MOST_EMULATED_DEVICES = 10


def groups_section(result: Result) -> Section:
    headers = ("Group", "Verdict", "Devices", "Live back", "History whole", "Lost")
    rows: list[list[Cell | str]] = [
        [
            Cell(group.name, unmet_cell(group.clauses).notes),
            Cell(verdict=group.verdict),
            f"{group.devices:,}",
            *(show_metric(n, shown_metrics(group.metrics)[n]) for n in (*_WAITS, "readings_lost")),
        ]
        for group in result.groups
    ]
    return Section("Groups", tables=tables(headers, rows, most_rows=None))


def customers_section(result: Result, documents: Mapping[str, str]) -> Section:
    rows: list[list[Cell | str]] = [
        [
            Cell(each.customer, [documents[each.customer]]),
            Cell(verdict=each.verdict),
            f"{each.devices:,}",
            unmet_cell([clause for clause in each.clauses if clause.verdict != "not_checked"]),
        ]
        for each in result.customers
    ]
    intro = "This page names every customer. Send each one only the file under its name."
    listed = tables(("Customer", "Verdict", "Devices", "Not passed"), rows, most_rows=None)
    return Section("Customers", intro if rows else "", tables=listed)


def problems_section(result: Result, most_rows: int | None = MOST_ROWS) -> Section:
    rows: list[list[Cell | str]] = [
        [
            problem.device,
            Cell(verdict=problem.verdict),
            show_figure(problem.measured, RULES[problem.clause].unit),
            clause_cell(problem.clause, problem.detail),
        ]
        for problem in sorted(result.problems, key=lambda problem: problem.verdict != "fail")
    ]
    listed = tables(("Device", "Verdict", "Measured", "Clause"), rows, most_rows=most_rows)
    return Section("Devices that did not pass", tables=listed)


def _badness(device: DeviceFigures) -> tuple[float, ...]:
    harm = device.lost + device.duplicated + device.altered + device.mistimed
    return harm, device.pending, device.history_complete_s or 0, device.live_visible_s or 0


def _device_row(device: DeviceFigures, is_real: bool) -> list[Cell | str]:
    outage = show_metric("longest_outage_s", round(device.longest_outage_s) or None)
    back_s = device.returned_at_s if is_real else None
    return [
        device.device,
        Cell(outage, [f"until {show_moment(back_s)} UTC"] if back_s and back_s < inf else []),
        *(show_metric(name, getattr(device, name)) for name in _WAITS),
        *(f"{count:,}" for count in (device.stored, device.lost, device.pending)),
    ]


def devices_section(outcome: Outcome, most_rows: int | None = MOST_ROWS) -> Section:
    result, details = outcome
    if not result.saw_its_store:
        return Section("The devices")
    is_real = result.kind == "sla"
    shown = sorted(details.devices, key=_badness, reverse=True)
    shown = shown[: most_rows if is_real else _MOST_EMULATED_DEVICES]
    intro = "The worst come first."
    if len(shown) < len(details.devices):
        whole = counted(len(details.devices), "device")
        intro = f"The worst {len(shown):,} of {whole}. details.json has them all."
    headers = ("Device", "Outage", "Live back", "History whole", "Stored", "Lost", "Awaited")
    rows = [_device_row(device, is_real) for device in shown]
    return Section("The devices", intro, tables=tables(headers, rows, is_grid=True, most_rows=None))
