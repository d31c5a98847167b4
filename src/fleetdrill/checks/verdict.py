"""Clauses, and the verdict that they add up to."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from fleetdrill.units import Unit

Verdict = Literal["pass", "fail", "inconclusive"]
ClauseVerdict = Literal["pass", "fail", "inconclusive", "not_checked"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}

SEVERITY: dict[ClauseVerdict, int] = {"not_checked": 0, "pass": 1, "inconclusive": 2, "fail": 3}


class Clause(Struct):
    name: str
    verdict: ClauseVerdict
    limit: float | None
    measured: float | None
    worst_device: str | None = None
    unit: Unit = "seconds"
    detail: str = ""
    # What decided it, such as "8 h drill" or "72 h trial".
    tested_by: str = ""


def overall(clauses: Iterable[Clause]) -> Verdict:
    """Fail outranks inconclusive, and a contract with nothing checked has not passed."""
    verdicts = {clause.verdict for clause in clauses}
    if "fail" in verdicts:
        return "fail"
    return "pass" if "pass" in verdicts and "inconclusive" not in verdicts else "inconclusive"
