"""How far one thing can be pushed before the contract breaks: stride outwards, then bisect."""

from collections.abc import Mapping
from math import sqrt

from fleetdrill.checks.verdict import Verdict
from fleetdrill.search.job import Method
from fleetdrill.search.limit_parameters import LimitParameter, parameter_for
from fleetdrill.search.long_outage import THOROUGH_BACKLOG, load_limits
from fleetdrill.search.margins import unkept
from fleetdrill.search.result import Attempt, Limit, LimitName, LimitsResult, Probe
from fleetdrill.search.runner import Ticket
from fleetdrill.search.session import Session
from fleetdrill.search.stopping import bounds_of
from fleetdrill.units import show_duration

STRIDE = 4
LAG_WORTH_A_WARNING_S = 60.0


class _Bracket:
    def __init__(self, parameter: LimitParameter, precision: float) -> None:
        self.parameter = parameter
        self._precision = precision
        self.limit = Limit(parameter.name, (parameter.low, parameter.high), None, None, [], [])

    def next_value(self) -> float | None:
        parameter, holds, fails = self.parameter, self.limit.holds_at, self.limit.fails_at
        harder = STRIDE if parameter.more_is_harder else 1 / STRIDE
        if holds is not None and fails is not None:
            if max(holds, fails) <= min(holds, fails) * (1 + self._precision):
                return None
            wanted = sqrt(holds * fails)
        elif holds is not None:
            wanted = holds * harder
        else:
            wanted = parameter.current if fails is None else fails / harder
        value = parameter.nearest(wanted)
        return None if value in (holds, fails) else value

    def learn(self, value: float, attempt: Attempt) -> None:
        self.limit.probes.append(Probe(value, attempt))
        if attempt.verdict == "pass":
            self.limit.holds_at = value
        else:
            self.limit.fails_at, self.limit.binding = value, unkept(attempt)


def _lag_warning(limit: Limit) -> str:
    """A backend that is slowly drowning can last out one drill."""
    held = (probe.trial.metrics for probe in limit.probes if probe.value == limit.holds_at)
    lag_s = max((metrics.peak_lag_s or 0.0 for metrics in held if metrics), default=0.0)
    if lag_s <= LAG_WORTH_A_WARNING_S:
        return ""
    return (
        f"At the {limit.name} limit the backend falls {show_duration(lag_s)} behind, which no "
        "clause forbids. Set sla.peak_lag for a limit that it can keep up with."
    )


def find_limits(
    session: Session, ranges: Mapping[LimitName, str | None], precision: float
) -> LimitsResult:
    """Each limit depends on its own drills alone, so they are searched side by side."""
    source, runner, bounds = session.source, session.runner, bounds_of(session.scenario.sla)
    brackets = [
        _Bracket(parameter_for(name, source, text), precision) for name, text in ranges.items()
    ]
    as_it_stands = runner.start(source, {}, Method(bounds))
    method = Method(
        bounds, long_backlog=THOROUGH_BACKLOG if load_limits(session.scenario) else None
    )
    under_way: dict[_Bracket, tuple[float, Ticket]] = {}

    def advance(bracket: _Bracket) -> None:
        if (value := bracket.next_value()) is not None:
            under_way[bracket] = (
                value,
                runner.start(source, bracket.parameter.settings(value), method),
            )

    for bracket in brackets:
        advance(bracket)
    while under_way:
        ready = runner.first_ready(ticket for _, ticket in under_way.values())
        bracket = next(each for each, (_, ticket) in under_way.items() if ticket is ready)
        bracket.learn(under_way.pop(bracket)[0], runner.result(ready))
        advance(bracket)

    standing = runner.result(as_it_stands)
    verdict: Verdict = "fail" if standing.verdict == "stopped" else standing.verdict
    notes = [
        f"Each limit moves one thing, on seed {standing.seed}, and takes it that whatever is "
        "easier than a value that holds also holds."
    ]
    if verdict != "pass":
        notes.append(f"As it stands, the scenario does not keep {', '.join(unkept(standing))}.")
    limits = [bracket.limit for bracket in brackets]
    if session.scenario.sla.peak_lag is None:
        notes += filter(None, map(_lag_warning, limits))
    return LimitsResult(**session.heading(verdict, notes), limits=limits)
