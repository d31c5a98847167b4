"""What became of one attempt at a step, and of the run. Only proof makes a pass."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from fleetdrill.checks.verdict import EXIT_CODES, Clause
from fleetdrill.units import show_figure

# "fail" is a finding about the fleet; "error" is work that could not be done.
StepVerdict = Literal["pass", "fail", "inconclusive", "error"]
_WORST_FIRST: tuple[StepVerdict, ...] = ("fail", "error", "inconclusive", "pass")
_MOST_LINES = 20
_UNACCOUNTED = (
    *("gaps", "missing", "pending", "conflicts"),
    *("conflicting_readings", "missing_rows", "stray_rows"),
)


class Outcome(TypedDict):
    verdict: StepVerdict
    detail: str
    folder: NotRequired[str]


CANCELLED = Outcome(verdict="error", detail="cancelled")


def worst(outcomes: Iterable[Outcome]) -> StepVerdict:
    return min((each["verdict"] for each in outcomes), key=_WORST_FIRST.index, default="pass")


def outcome_of(command: str, exit_code: int, printed: bytes, last_error_line: str) -> Outcome:
    """A verdict counts only if the command's JSON and its exit code agree on it."""
    try:
        result = json.loads(printed)
        if command == "records" and exit_code == 0:
            return _of_records(result["series"])
        if EXIT_CODES[result["verdict"]] == exit_code:
            lines = _accounts(result) if command == "reconcile" else _findings(result)
            return Outcome(verdict=result["verdict"], detail=_listed(lines))
    except (ValueError, KeyError, TypeError):
        pass
    ending = f"killed by signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
    return Outcome(verdict="error", detail=f"no result ({ending}). {last_error_line}".strip())


def _findings(result: dict[str, Any]) -> list[str]:
    # A search that found nothing names the clause that held its best trial back.
    miss = result.get("nearest_miss")
    listed = [miss["binding"]["clause"]] if miss else result.get("clauses", [])
    clauses = msgspec.convert(listed, list[Clause])
    lines = [_clause_line(each) for each in clauses if each.verdict in ("fail", "inconclusive")]
    if unchecked := [each.name for each in clauses if each.verdict == "not_checked"]:
        lines.append(f"not checked: {', '.join(unchecked)}")
    if result.get("best"):
        lines.append("best: " + ", ".join(f"{k}={v}" for k, v in result["best"].items()))
    return lines


def _accounts(result: dict[str, Any]) -> list[str]:
    lines = ["there are no readings to account for"] if result["empty"] else []
    for account in result["devices"]:
        found = {key.replace("_", " "): account[key] for key in _UNACCOUNTED if account[key]}
        counts = [f"{key}: {len(n) if isinstance(n, list) else n}" for key, n in found.items()]
        if counts:
            lines.append(f"{account['device']}: {', '.join(counts)}")
    return lines


def _clause_line(clause: Clause) -> str:
    measured, limit = (show_figure(each, clause.unit) for each in (clause.measured, clause.limit))
    device = f", worst on {clause.worst_device}" if clause.worst_device else ""
    figures = f"{measured} against a limit of {limit}{device}"
    return f"{clause.name} {clause.verdict.upper()}: {figures}. {clause.detail}".strip()


def _of_records(series: list[dict[str, Any]]) -> Outcome:
    """`records` exits with 0 whatever it finds."""
    gaps, excursions = (
        [
            f"{each['name']}: {len(each[key])} {noun}, the first from {each[key][0]['start']}"
            for each in series
            if each[key]
        ]
        for key, noun in (("gaps", "gap(s)"), ("excursions", "excursion(s)"))
    )
    if gaps:
        return Outcome(verdict="fail", detail=_listed(gaps + excursions))
    if not series or any(each["gaps"] is None for each in series):
        return Outcome(verdict="inconclusive", detail="there are no timed readings to find gaps in")
    return Outcome(verdict="pass", detail=_listed([f"no gap in {len(series)} series", *excursions]))


def _listed(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES:,} more"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)
