"""Stopping a drill once a figure is certain to end above its bound. It only ever reads."""

from collections.abc import Callable, Iterator

from fleetdrill.checks.clauses import PEAK_WINDOW_S, RULES, Load
from fleetdrill.checks.contract import Contract
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.world.ending import has_sent_before
from fleetdrill.drills.world.observer import Watch
from fleetdrill.drills.world.simulation import World
from fleetdrill.search.margins import HISTORY, LIVE
from fleetdrill.units import show_figure

LOOK_EVERY_S = 20.0
_JUST_AFTER_S = 1.0


# Ceilings on what the clauses of these names measure.
Bounds = dict[str, float]


def bounds_of(contract: Contract) -> Bounds:
    limits = {name: rule.limit(contract) for name, rule in RULES.items() if not rule.is_floor}
    return {name: limit for name, limit in limits.items() if limit is not None}


class CannotWin(Exception):
    def __init__(self, clause: str) -> None:
        super().__init__(clause)
        self.clause = clause

    def because(self, bound: float) -> str:
        return f"{self.clause} went past {show_figure(bound, RULES[self.clause].unit)}"


class EarlyStop:
    """It watches the load and the returns. Other clauses show only when the store is audited."""

    def __init__(self, world: World, bounds: Bounds) -> None:
        self._world = world
        self._on_load = [
            (name, of_load, bound)
            for name, bound in bounds.items()
            if (of_load := RULES[name].of_load)
        ]
        self._lags_seen = 0
        if self._on_load:
            world.loop.call_later(LOOK_EVERY_S, self._check_load)
        self._after_faults(bounds.get(LIVE), self._check_live)
        self._after_faults(bounds.get(HISTORY), self._check_history)

    def _after_faults(self, bound_s: float | None, check: Callable[[float], None]) -> None:
        if bound_s is not None:
            for over_s in {fault.over_at_s for fault in self._world.scenario.faults}:
                self._world.loop.call_at(over_s + bound_s + _JUST_AFTER_S, check, bound_s)

    def _is_over(self) -> bool:
        """What is sent after the sensors stop is no part of the load."""
        return self._world.cut_off_s is not None

    def _check_load(self) -> None:
        world = self._world
        now_s = int(world.loop.time())
        messages = world.cloud.arrivals.at_least_between(now_s - PEAK_WINDOW_S, now_s)
        lags_s = [lag_s for _, lag_s in world.observer.lags_s[self._lags_seen :]]
        self._lags_seen += len(lags_s)
        at_least = Load(messages / PEAK_WINDOW_S, 0, max(lags_s, default=0.0), messages, now_s)
        for clause, of_load, bound in self._on_load:
            if round(of_load(at_least) or 0, 3) > bound and not self._is_over():
                raise CannotWin(clause)
        world.loop.call_later(LOOK_EVERY_S, self._check_load)

    def _overdue(self, bound_s: float) -> Iterator[tuple[Watch, float]]:
        """The devices whose last return is longer ago than that, and when it was."""
        world = self._world
        for watch in world.observer.watches.values() if not world.plan.erased else ():
            back_s = watch.back_s
            is_due = back_s is not None and back_s + bound_s < world.loop.time()
            if back_s and is_due and world.plan.returns(watch.index)[-1].at_s <= back_s:
                yield watch, back_s

    def _check_live(self, bound_s: float) -> None:
        """Only a device that missed a sample owes a reading from the moment of its return."""
        world = self._world
        for watch, back_s in self._overdue(bound_s):
            away_s = back_s - world.plan.returns(watch.index)[-1].away_from_s
            if watch.heard_s < back_s and away_s > 2 * watch.group.sample_every:
                raise CannotWin(LIVE)

    def _check_history(self, bound_s: float) -> None:
        """Ask the store, not the device, whose acknowledgement may only be late."""
        for watch, back_s in self._overdue(bound_s):
            if not has_sent_before(watch.device, back_s):
                if not has_arrived(self._world, watch.index, back_s, and_live=False):
                    raise CannotWin(HISTORY)
                return
