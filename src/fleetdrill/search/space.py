"""The settings that `tune` may try, in the coordinates that it searches.

A drain has a jitter, and a time that each device takes to send its backlog. The longer of the two
sets the peak. So the search moves that span (`stretch`, as a multiple of what the arithmetic asks
for) and the ratio of the two (`shape`), and most of its attempts land near the limit.
"""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, log
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from fleetdrill.backend.tempo import SLOWEST_RATE_PER_S
from fleetdrill.drills.scenario.tables import DAY_S
from fleetdrill.errors import BadInput
from fleetdrill.search.drain_estimate import DrainEstimate
from fleetdrill.search.keys import everywhere, look_up
from fleetdrill.search.ranges import DURATION, NUMBER, Between, Scale, Values
from fleetdrill.search.result import Goal, Settings
from fleetdrill.search.session import Session

TEMPO, BUSY, JITTER = "backend.tempo", "backend.tempo_busy", "firmware.jitter"
# The share of `history_within` that a drain after `no_loss_for` may take.
LONG_OUTAGE_SHARE = 0.75
FASTEST_TEMPO_PER_S = 100.0
_PACING = {
    TEMPO: Between(0.001, FASTEST_TEMPO_PER_S, NUMBER, (0.001, FASTEST_TEMPO_PER_S)),
    BUSY: Between(0.001, FASTEST_TEMPO_PER_S, NUMBER, (0.001, FASTEST_TEMPO_PER_S)),
    JITTER: Between(0, DAY_S, DURATION, ("0s", "24h")),
}
# Reconnecting and acknowledging take a little time that the arithmetic leaves out.
_PLANNED_SHARE = 0.95
# The span to start from, as a share of `history_within`, when live messages leave no room.
_BLIND_SHARE = 1 / 16

Point = dict[str, Any]


def _nearest(values: Values, number: float, scale: Scale) -> Any:
    if isinstance(values, Between):
        return values.nearest(number)

    def distance(value: Any) -> float:
        with suppress(ValueError):
            return abs(log((scale.read(value) + 1e-3) / (number + 1e-3)))
        return abs(log(10 * FASTEST_TEMPO_PER_S / (number + 1e-3)))  # "off"

    return min(values, key=distance)


def _position(values: Values, value: Any) -> float | None:
    """Where a value is among those allowed: its index in a list, or its number in a range."""
    if not isinstance(values, Between):
        return values.index(value) if value in values else None
    with suppress(ValueError):
        if values.low <= (number := values.scale.read(value)) <= values.high:
            return number
    return None


class Space:
    def __init__(self, session: Session, goal: Goal, varied: Mapping[str, Values]) -> None:
        for key in varied:
            if key.split(".")[0] in ("sla", "faults"):
                raise BadInput(f"--vary {key}: tune keeps the contract and the faults; use sweep")
        source = session.source
        self._source, self._with, self.goal = source, session.as_played, goal
        self.scenario = session.as_played({})
        # Only our own backend slows its devices when it is busy.
        self.has_busy_tempo = (
            self.scenario.outside is None and self.scenario.backend.kind != "recorder"
        )
        self.estimate = DrainEstimate(self.scenario)
        if not self.estimate.backlog:
            raise BadInput(f"{source.name} has no outage, so there is no drain to tune")
        self._varied = varied
        self._others = {key: values for key, values in varied.items() if key not in _PACING}
        history_s = self.scenario.sla.history_within
        self.long_drain_allowed_s = inf if history_s is None else LONG_OUTAGE_SHARE * history_s
        longest = (
            self._longest_span_s(self.estimate, 1.0) * 2 / self._shortest_span_s(self.estimate)
        )
        self._reach = {
            "stretch": (0.01, max(4.0, longest) if goal == "fastest" else 1.0),
            "shape": (0.01, 200.0),
            "busy_share": (0.1, 1.0),
        }

    def _shortest_span_s(self, estimate: DrainEstimate) -> float:
        return estimate.shortest_drain_s or _BLIND_SHARE * self.scenario.longest_wait_s

    def _longest_span_s(self, estimate: DrainEstimate, shape: float) -> float:
        """The slowest drain that still ends in time, in the scenario and after the long outage."""
        jitter, sending = min(1, shape), min(1, 1 / shape) / estimate.mean_backlog
        span_s = self.scenario.longest_wait_s / (jitter + sending * estimate.largest_backlog)
        if self.scenario.sla.no_loss_for is not None:
            allowed_s = min(self.long_drain_allowed_s, self.scenario.longest_wait_s)
            span_s = min(span_s, allowed_s / (jitter + sending * estimate.largest_long_backlog))
        return _PLANNED_SHARE * span_s

    def moved(self, point: Point, axis: str, factor: float) -> Point:
        low, high = self._reach[axis]
        return point | {axis: min(max(point[axis] * factor, low), high)}

    def distributions(
        self, near: Point | None = None, factors: Mapping[str, tuple[float, float]] | None = None
    ) -> dict[str, BaseDistribution]:
        """The whole space, or with some axes narrowed to multiples of a point's."""
        reach = dict(self._reach)
        if near and factors:
            for axis, (less, more) in factors.items():
                reach[axis] = self.moved(near, axis, less)[axis], self.moved(near, axis, more)[axis]
        axes: dict[str, BaseDistribution] = {
            axis: FloatDistribution(*ends, log=True) for axis, ends in reach.items()
        }
        for key, values in self._others.items():
            axes[key] = (
                FloatDistribution(values.low, values.high, log=values.low > 0)
                if isinstance(values, Between)
                else CategoricalDistribution(range(len(values)))
            )
        return axes

    def opening_point(self, stretch: float, shape: float) -> Point:
        """Other keys start as the scenario has them, where that is allowed."""
        table = self.scenario.as_table()
        others = {
            key: _position(values, look_up(table, key)) for key, values in self._others.items()
        }
        point: Point = {"stretch": stretch, "shape": shape, "busy_share": 0.5}
        return point | {key: at for key, at in others.items() if at is not None}

    def settings_at(self, point: Point) -> Settings:
        others = {
            key: values.nearest(point[key]) if isinstance(values, Between) else values[point[key]]
            for key, values in self._others.items()
        }
        estimate = (
            DrainEstimate(self._with(everywhere(self._source, others))) if others else self.estimate
        )
        shape = point["shape"]
        span_s = point["stretch"] * (
            self._shortest_span_s(estimate)
            if self.goal == "fastest"
            else self._longest_span_s(estimate, shape)
        )
        tempo = self._allowed(TEMPO, estimate.mean_backlog / (span_s * min(1, 1 / shape)))
        rate = FASTEST_TEMPO_PER_S if isinstance(tempo, str) else tempo
        busy = self._allowed(BUSY, max(rate * point["busy_share"], min(rate, SLOWEST_RATE_PER_S)))
        jitter = self._allowed(JITTER, span_s * min(1, shape))
        return everywhere(
            self._source, self._in_force({TEMPO: tempo, BUSY: busy, JITTER: jitter}) | others
        )

    def _in_force(self, pacing: Settings) -> Settings:
        return {key: value for key, value in pacing.items() if key != BUSY or self.has_busy_tempo}

    def _allowed(self, key: str, number: float) -> Any:
        return _nearest(self._varied.get(key, _PACING[key]), number, _PACING[key].scale)

    def present_settings(self) -> Settings | None:
        """The scenario's own, unless they are outside what was asked for."""
        table, keys = (
            self.scenario.as_table(),
            dict.fromkeys([*self._in_force(_PACING), *self._varied]),
        )
        settings = {key: look_up(table, key) for key in everywhere(self._source, keys)}
        for key, value in everywhere(self._source, self._varied).items():
            if _position(value, settings[key]) is None:
                return None
        return settings

    def long_drain_s(self, settings: Settings) -> float:
        """How long these settings alone make the drain after `no_loss_for`."""
        scenario = self._source.with_settings(settings).scenario()
        backend = scenario.backend
        if scenario.sla.no_loss_for is None:
            return 0.0
        estimate = DrainEstimate(self._with(settings)) if self._others else self.estimate
        own_s = max(group.firmware.jitter for group in scenario.all_groups)
        tempo = inf if backend.tempo is None else backend.tempo
        sending_s = estimate.largest_long_backlog / tempo if tempo else inf
        return (own_s if backend.jitter is None else backend.jitter) + sending_s
