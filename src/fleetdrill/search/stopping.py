"""Stopping a drill once a figure is certain to end above its bound. It only ever reads."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from fleetdrill.checks.clauses import PEAK_WINDOW_S
from fleetdrill.checks.contract import Contract
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.world.ending import has_sent_before
from fleetdrill.drills.world.observer import Watch
from fleetdrill.drills.world.simulation import World
from fleetdrill.units import Unit, show_figure

LOOK_EVERY_S = 20.0
_JUST_AFTER_S = 1.0


class Bounds(Struct, frozen=True):
    """Ceilings on what the clauses of the same names measure."""

    peak_messages_per_s: float | None = None
    peak_lag: float | None = None
    live_within: float | None = None
    history_within: float | None = None

    @classmethod
    def of(cls, contract: Contract) -> "Bounds":
        return cls(*(getattr(contract, name) for name in cls.__struct_fields__))


UNBOUNDED = Bounds()


class CannotWin(Exception):
    def __init__(self, clause: str, bound: float, unit: Unit = "seconds") -> None:
        super().__init__(f"{clause} went past {show_figure(bound, unit)}")
        self.clause = clause


class EarlyStop:
    def __init__(self, world: World, bounds: Bounds) -> None:
        self._world = world
        self._bounds = bounds
        self._lags_seen = 0
        if bounds.peak_messages_per_s is not None or bounds.peak_lag is not None:
            world.loop.call_later(LOOK_EVERY_S, self._check_load)
        self._after_faults(bounds.live_within, self._check_live)
        self._after_faults(bounds.history_within, self._check_history)

    def _after_faults(self, bound_s: float | None, check: Callable[[float], None]) -> None:
        if bound_s is not None:
            for over_s in {fault.over_at_s for fault in self._world.scenario.faults}:
                self._world.loop.call_at(over_s + bound_s + _JUST_AFTER_S, check, bound_s)

    def _is_over(self) -> bool:
        """What is sent after the sensors stop is no part of the load."""
        return self._world.cut_off_s is not None

    def _check_load(self) -> None:
        world, bounds = self._world, self._bounds
        now_s = int(world.loop.time())
        messages = world.cloud.arrivals.at_least_between(now_s - PEAK_WINDOW_S, now_s)
        lags_s = [lag_s for _, lag_s in world.observer.lags_s[self._lags_seen :]]
        self._lags_seen += len(lags_s)
        load: tuple[tuple[str, float | None, float, Unit], ...] = (
            (
                "peak_messages_per_s",
                bounds.peak_messages_per_s,
                messages / PEAK_WINDOW_S,
                "per_second",
            ),
            ("peak_lag", bounds.peak_lag, max(lags_s, default=0.0), "seconds"),
        )
        for clause, bound, figure, unit in load:
            if bound is not None and round(figure, 3) > bound and not self._is_over():
                raise CannotWin(clause, bound, unit)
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
                raise CannotWin("live_within", bound_s)

    def _check_history(self, bound_s: float) -> None:
        """Ask the store, not the device, whose acknowledgement may only be late."""
        for watch, back_s in self._overdue(bound_s):
            if not has_sent_before(watch.device, back_s):
                if not has_arrived(self._world, watch.index, back_s, and_live=False):
                    raise CannotWin("history_within", bound_s)
                return
