"""What each device shows about a clause, and the clause that they add up to."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fleetdrill.checks.verdict import Clause, Verdict
from fleetdrill.units import Unit, show_duration

_SEVERITY: dict[Verdict, int] = {"pass": 0, "inconclusive": 1, "fail": 2}


class Finding(NamedTuple):
    device: str
    verdict: Verdict
    measured: float | None
    detail: str = ""


def timed(device: str, limit_s: float | None, measured_s: float, detail: str = "") -> Finding:
    measured_s = round(float(measured_s), 3)
    is_late = limit_s is not None and measured_s > limit_s
    return Finding(device, "fail" if is_late else "pass", measured_s, detail)


def awaited(device: str, limit_s: float | None, waited_s: float, what: str) -> Finding:
    """Something that the export does not hold: late, unless the export ends before it was due."""
    if limit_s is not None and waited_s >= limit_s:
        return Finding(device, "fail", None, what)
    ends = f"{show_duration(waited_s)} after" if waited_s > 0 else "before"
    detail = f"{what}, but the export ends {ends} the network's return, too early to tell"
    return Finding(device, "inconclusive", None, detail)


def severity(finding: Finding) -> tuple[int, float]:
    """What never happened is worse than any figure."""
    figure = float("inf") if finding.measured is None else finding.measured
    return _SEVERITY[finding.verdict], figure


def clause_of(
    name: str,
    limit: float | None,
    findings: Sequence[Finding],
    combine: Literal["worst", "sum"] = "worst",
) -> Clause:
    unit: Unit = "count" if combine == "sum" else "seconds"
    if not findings:
        return Clause(name, "not_checked", limit, None, unit=unit)
    worst = max(findings, key=severity)
    measured, detail = worst.measured, worst.detail
    if combine == "sum" and measured is not None:
        measured = sum(finding.measured or 0 for finding in findings)
    alike = {finding.device for finding in findings if finding.verdict == worst.verdict}
    if worst.verdict != "pass" and len(alike) > 1:
        detail = "; ".join(filter(None, (detail, f"{len(alike):,} devices in all")))
    device = None if worst.verdict == "pass" and not measured else worst.device or None
    verdict = "not_checked" if limit is None else worst.verdict
    return Clause(name, verdict, limit, measured, device, unit, detail)
