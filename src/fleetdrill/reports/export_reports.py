"""The reports of `sla` and `audit`, which judge an export."""

from collections.abc import Sequence
from pathlib import Path

from fleetdrill.exports.audit.fleet import AuditResult
from fleetdrill.exports.sla.fleet import SlaResult
from fleetdrill.reports.clauses import contract_section, unmet_cell, verdict_banner
from fleetdrill.reports.figures import figures_of
from fleetdrill.reports.inputs import input_section
from fleetdrill.reports.junit import Suite, write_junit
from fleetdrill.reports.page import Cell, HtmlPage, Section, counted, tables, write_page
from fleetdrill.units import show_figure

_COMPLETENESS = {
    "sequence": "Completeness is shown by the export's sequence numbers.",
    "inferred": "The export has no sequence numbers, so completeness is inferred from each "
    "series' period, not proved.",
}
_UNSEEN = "A clause that is off, or that an export cannot show, is not checked."


def write_sla_report(result: SlaResult, folder: Path) -> None:
    """Write report.html and junit.xml."""
    name = result.input.name
    sections = [
        contract_section(result.clauses, f"{_COMPLETENESS[result.completeness]} {_UNSEEN}"),
        _customers(result),
        _problems(result),
    ]
    outages = result.outages_input
    appendix = [input_section(outages, "The list of outages")] if outages else []
    subtitle = f"{counted(result.devices, 'device')} judged from the fleet's own export"
    _write_page(result, "Contract check", subtitle, sections, appendix, folder)
    customers = [Suite(f"{name}.{c.customer}", c.verdict, c.clauses) for c in result.customers]
    write_junit([Suite(name, result.verdict, result.clauses), *customers], folder)


def write_audit_report(result: AuditResult, folder: Path) -> None:
    """Write report.html and junit.xml."""
    sections = [contract_section(result.clauses, _UNSEEN), _discrepancies(result)]
    subtitle = f"A backend's export against what the sensors gave in run {result.run_id}"
    _write_page(result, "Audit", subtitle, sections, [], folder)
    write_junit([Suite(result.input.name, result.verdict, result.clauses)], folder)


def _write_page(
    result: SlaResult | AuditResult,
    kind: str,
    subtitle: str,
    sections: Sequence[Section],
    appendix: Sequence[Section],
    folder: Path,
) -> None:
    figures = Section("Figures", figures=figures_of(result.metrics))
    sections = [*sections, figures, input_section(result.input), *appendix]
    banner = verdict_banner(result.verdict, result.clauses)
    write_page(HtmlPage(kind, result.input.name, subtitle, [banner], sections), folder)


def _customers(result: SlaResult) -> Section:
    rows: list[list[Cell | str]] = [
        [each.customer, Cell(verdict=each.verdict), f"{each.devices:,}", unmet_cell(each.clauses)]
        for each in result.customers
    ]
    headers = ("Customer", "Verdict", "Devices", "Not passed")
    return Section("Customers", tables=tables(headers, rows, most_rows=None))


def _problems(result: SlaResult) -> Section:
    units = {clause.name: clause.unit for clause in result.clauses}
    rows: list[list[Cell | str]] = [
        [
            problem.device,
            Cell(verdict=problem.verdict),
            show_figure(problem.measured, units[problem.clause]),
            Cell(problem.clause, [problem.detail] if problem.detail else []),
        ]
        for problem in sorted(result.problems, key=lambda problem: problem.verdict != "fail")
    ]
    headers = ("Device", "Verdict", "Measured", "Clause")
    return Section("Devices that did not pass", tables=tables(headers, rows))


def _reading(celsius: float | None, *details: str | None) -> Cell:
    return Cell("" if celsius is None else f"{celsius:g} °C", list(filter(None, details)))


def _discrepancies(result: AuditResult) -> Section:
    rows: list[list[Cell | str]] = [
        [
            f"{each.device}/{each.channel}",
            each.kind.replace("_", " "),
            _reading(each.celsius, each.time),
            _reading(each.exported_celsius, each.exported_time, each.row),
        ]
        for each in result.findings
    ]
    listed = tables(("Probe", "Finding", "The truth", "The export"), rows, most_rows=None)
    intro = "The first findings of each kind; the figures below count them all."
    return Section("Findings", intro if rows else "", tables=listed)
