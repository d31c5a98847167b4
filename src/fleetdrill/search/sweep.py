"""Every combination of some settings, on each of some seeds."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

from fleetdrill.checks.verdict import Verdict
from fleetdrill.errors import BadInput
from fleetdrill.search.keys import everywhere
from fleetdrill.search.ranges import (
    WHOLE,
    Between,
    Values,
    is_range,
    parse_between,
    parse_list,
)
from fleetdrill.search.result import SweepResult
from fleetdrill.search.session import Session

MAX_DRILLS = 20_000


def parse_seeds(text: str) -> list[int]:
    option = f"--seeds {text}"
    if is_range(text):
        first, last = parse_between(text, WHOLE, option).ends
        _refuse_too_many(last - first + 1)
        return list(range(first, last + 1))
    seeds = parse_list(text, option)
    if any(type(seed) is not int for seed in seeds):
        raise BadInput(f"{option}: seeds are whole numbers, as in 1..5 or 3,7,11")
    return seeds


def _refuse_too_many(drills: int) -> None:
    if drills > MAX_DRILLS:
        raise BadInput(f"the sweep has {drills:,} drills; the limit is {MAX_DRILLS:,}")


def sweep(
    session: Session, varied: Mapping[str, Values], steps: int, seeds: list[int] | None
) -> SweepResult:
    source, runner = session.source, session.runner
    seeds = seeds or [session.scenario.seed]
    axes: dict[str, list[Any]] = {
        key: values.steps(steps) if isinstance(values, Between) else values
        for key, values in varied.items()
    }
    _refuse_too_many(prod(map(len, axes.values())) * len(seeds))
    points = [
        everywhere(source, dict(zip(axes, at, strict=True))) for at in product(*axes.values())
    ]
    # A combination that cannot run is refused before any drill is spent.
    for point in points:
        source.with_settings(point).scenario()
    seeded = [source.with_settings({"seed": seed}) for seed in seeds]
    tickets = [runner.start(each, point) for point in points for each in seeded]
    attempts = [runner.result(ticket) for ticket in tickets]

    verdicts = {attempt.verdict for attempt in attempts}
    verdict: Verdict = (
        "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"
    )
    notes = [
        f"{key} would override a varied key, so it was varied with it."
        for key in points[0]
        if key not in axes
    ]
    return SweepResult(**session.heading(verdict, notes), varied=axes, seeds=seeds, trials=attempts)
