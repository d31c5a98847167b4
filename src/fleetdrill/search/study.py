"""Choosing the attempts of a `tune`: an opening from arithmetic, then corrections and Optuna's TPE.

Attempt n is chosen from the results of those up to n − AT_ONCE, taken in order. So neither the
number of workers nor the order in which they finish can change the search.
"""

from collections import deque
from math import inf
from typing import NamedTuple

import optuna
from optuna.trial import TrialState

from fleetdrill.search.job import Method
from fleetdrill.search.long_outage import QUICK_BACKLOG, peak_noise_per_s
from fleetdrill.search.margins import HISTORY, PEAK, drain_of, peak_of, unkept
from fleetdrill.search.ranking import Ranking
from fleetdrill.search.result import Attempt, Settings
from fleetdrill.search.runner import Ticket
from fleetdrill.search.session import Session
from fleetdrill.search.space import Point, Space
from fleetdrill.search.stopping import Bounds, bounds_of

AT_ONCE = 4
# (stretch, shape). The first leaves room to spare, so that even a very short search has an answer.
_UNDER_A_PEAK_LIMIT = ((1.3, 0.2), (1.03, 0.1), (1.15, 60), (1.03, 0.15), (1.03, 0.07))
_UNDER_CAPACITY_ALONE = ((1.3, 0.2), (0.01, 0.01), (1.0, 0.01), (1.15, 60), (4.0, 0.2))
_GENTLEST = ((0.25, 1.0), (1.0, 0.25), (1.0, 4.0))
_TRADE_OFF = {
    "fastest": (2, 0.5, 4, 0.7, 1.4, 0.25, 3, 0.12),
    "gentlest": (0.5, 0.12, 0.03, 0.25, 0.06, 0.7, 0.015, 0.35),
}
_WORTHWHILE_GAIN = 0.002
_WORTH_A_DRILL, _CLEARANCE = 0.99, 1.5
_RETREATS = (1.06, 1.2)
_FULL_SHARE = 0.75
_UNMEASURED = 1e12


class _Asked(NamedTuple):
    ticket: Ticket
    # None for the scenario's own settings, which need not lie in the space.
    proposal: optuna.Trial | None


class Study:
    def __init__(self, session: Session, space: Space, ranking: Ranking, is_screened: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = session.scenario.seed % 2**32
        # One axis at a time, because the ranges narrow as the search goes on.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2, multivariate=False)
        self._study = optuna.create_study(sampler=sampler)
        self._session, self._space, self._ranking = session, space, ranking
        self._is_screened = is_screened
        self._has_peak_limit = session.scenario.sla.peak_messages_per_s is not None
        opening = (
            _GENTLEST
            if space.goal == "gentlest"
            else _UNDER_A_PEAK_LIMIT
            if self._has_peak_limit
            else _UNDER_CAPACITY_ALONE
        )
        self._opening: deque[Point | None] = deque(space.opening_point(*at) for at in opening)
        if space.present_settings() is not None:
            self._opening.insert(3, None)
        self._under_way: deque[_Asked] = deque()
        self._points: list[tuple[Point, Attempt]] = []
        self._corrected: set[tuple[int, float]] = set()
        self._may_correct = True
        self.asked = 0

    def advance(self, attempts: int) -> None:
        self._may_correct = True
        for _ in range(attempts):
            if len(self._under_way) == AT_ONCE:
                self._learn()
            self._ask()
        self.finish()

    def retreat(self, rejected: Attempt, attempts: int, slower: bool) -> None:
        """Try the same shape a little way back. Under a peak limit, a correction does it better."""
        point = self._point_of(rejected)
        if point and not (slower and set(self._ranking.ceilings) == {PEAK}):
            for factor in _RETREATS[:attempts]:
                stretch = factor if slower else 1 / factor
                self._opening.append(self._space.moved(point, "stretch", stretch))
        self.advance(attempts)

    def finish(self) -> None:
        while self._under_way:
            self._learn()

    def start_trade_off(self, around: Attempt, attempts: int) -> None:
        """Faster and slower drains of the same shape, to show what a higher or lower peak buys."""
        point = self._point_of(around) or self._space.opening_point(1.0, 0.1)
        for factor in _TRADE_OFF[self._space.goal][:attempts]:
            self._start(self._space.moved(point, "stretch", factor), {})

    def filling_the_limit(self, screened: Attempt, whole: Attempt) -> Settings | None:
        """Faster settings, if the whole fleet has room left that its fraction did not show."""
        scenario, point = self._session.scenario, self._point_of(screened)
        limit = scenario.sla.peak_messages_per_s
        if limit is None or point is None or self._space.goal != "fastest":
            return None
        room = self._load(limit - _CLEARANCE * peak_noise_per_s(scenario.device_count))
        if not 0 < (load := self._load(peak_of(whole))) < _WORTH_A_DRILL * room:
            return None
        return self._space.settings_at(self._space.moved(point, "stretch", load / room))

    def _point_of(self, attempt: Attempt | None) -> Point | None:
        return next((point for point, tried in self._points if tried is attempt), None)

    def _ask(self) -> None:
        leader = self._ranking.leader()
        if self._opening:
            point = self._opening.popleft()
            if point is None:
                self._submit(None, {})
            else:
                self._start(point, {})
        elif self._may_correct and (point := self._correction(leader)):
            # Its peak steers the next correction, so it is measured even if it is too high.
            self._start(point, {HISTORY: drain_of(leader)} if leader else {})
            self._may_correct = False
        else:
            distributions = self._space.distributions(
                self._point_of(leader), self._neighbourhood(leader)
            )
            self._submit(self._study.ask(distributions), self._bounds(leader))
            self._may_correct = True

    def _start(self, point: Point, bounds: Bounds) -> None:
        self._study.enqueue_trial(point)
        self._submit(self._study.ask(self._space.distributions()), bounds)

    def _submit(self, proposal: optuna.Trial | None, bounds: Bounds) -> None:
        space, session = self._space, self._session
        settings = space.settings_at(proposal.params) if proposal else space.present_settings()
        method = Method(bounds, self._is_screened, QUICK_BACKLOG)
        ticket = session.runner.start(session.source, settings or {}, method)
        self._under_way.append(_Asked(ticket, proposal))
        self.asked += 1

    def _bounds(self, leader: Attempt | None) -> Bounds:
        """Until something passes, every drill is finished: it may be the nearest miss."""
        if leader is None:
            return {}
        bounds = bounds_of(self._session.scenario.sla)
        if self._space.goal == "fastest":
            return bounds | {HISTORY: drain_of(leader)}
        return bounds | {PEAK: peak_of(leader) + self._ranking.peak_noise_per_s}

    def _neighbourhood(self, leader: Attempt | None) -> dict[str, tuple[float, float]]:
        """A leader that fills the load limits leaves little to gain, and that little is near it."""
        if leader is None or self._space.goal == "gentlest":
            return {"stretch": (0.25, 4.0)}
        ceiling = self._ranking.ceilings.get(PEAK, inf)
        shortest_s = self._space.estimate.shortest_drain_s or 0.0
        if self._load(peak_of(leader)) > _FULL_SHARE * self._load(
            ceiling
        ) or shortest_s > _FULL_SHARE * drain_of(leader):
            return {"stretch": (0.93, 1.05), "shape": (0.4, 2.5)}
        return {"stretch": (0.2, 1.2)}

    def _load(self, peak_per_s: float) -> float:
        return peak_per_s - self._space.estimate.live_per_s

    def _correction(self, leader: Attempt | None) -> Point | None:
        """The finished attempt that would drain soonest if stretched to just fit the peak."""
        ranking = self._ranking
        ceiling = ranking.ceilings.get(PEAK)
        if ceiling is None or self._space.goal != "fastest":
            return None
        # Aimed at the ceiling itself, every other correction would land just above it.
        if (room := self._load(ceiling - ranking.peak_noise_per_s / 2)) <= 0:
            return None
        soonest_s, chosen = drain_of(leader) * (1 - _WORTHWHILE_GAIN) if leader else inf, None
        for number, (_, attempt) in enumerate(self._points):
            sound = attempt.clauses and set(unkept(attempt)) <= {PEAK}
            if sound and (number, ceiling) not in self._corrected:
                factor = self._load(peak_of(attempt)) / room
                if 0 < drain_of(attempt) * factor < soonest_s and not ranking.too_slow_by(attempt):
                    soonest_s, chosen = drain_of(attempt) * factor, (number, factor)
        if chosen is None:
            return None
        number, factor = chosen
        self._corrected.add((number, ceiling))
        return self._space.moved(self._points[number][0], "stretch", factor)

    def _learn(self) -> None:
        ticket, proposal = self._under_way.popleft()
        attempt, ranking = self._session.runner.result(ticket), self._ranking
        ranking.attempts.append(attempt)
        if proposal is None:
            return
        self._points.append((proposal.params, attempt))
        if attempt.verdict == "stopped":
            # TPE ranks a pruned attempt above one that breaks a constraint, unless it is told.
            proposal.set_constraint("contract", _UNMEASURED)
            self._study.tell(proposal, state=TrialState.PRUNED)
        else:
            proposal.set_constraint("contract", ranking.violation(attempt))
            self._study.tell(proposal, min(ranking.objective(attempt), _UNMEASURED))
