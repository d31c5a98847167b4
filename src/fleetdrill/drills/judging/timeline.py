"""The drill over time: its load, and the series that a report draws."""

from collections.abc import Sequence
from math import ceil, inf

import numpy as np
from numpy.typing import NDArray

from fleetdrill.checks.clauses import PEAK_WINDOW_S, Load
from fleetdrill.checks.evidence import Span, merged
from fleetdrill.checks.figures import Measured
from fleetdrill.checks.result import FaultSpan, Timeline
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.simulation import Ending

MOST_STEPS = 4000


def load_of(ending: Ending) -> Load:
    seconds, counts = ending.arrivals
    before = np.concatenate(([0], counts.cumsum()))
    in_window = before[seconds.searchsorted(seconds + PEAK_WINDOW_S)] - before[:-1]
    return Load(
        round(int(in_window.max()) / PEAK_WINDOW_S, 3),
        int(counts.max()),
        round(max(lag_s for _, lag_s in ending.lags_s), 3),
        int(before[-1]),
        round(ending.at_s, 3),
    )


class TimelineBuilder:
    def __init__(
        self, scenario: Scenario, ending: Ending, tempos: Sequence[tuple[float, float | None]] = ()
    ) -> None:
        self._scenario = scenario
        self._tempos = list(tempos)
        self._ending = ending
        self._step_s = max(1, ceil(ending.at_s / MOST_STEPS))
        self._steps = ceil(ending.at_s / self._step_s)
        self._backlog_change = np.zeros(self._steps + 1, np.int64)
        self._start_s = scenario.start.timestamp()
        self._unseen: list[Span] = []

    def _step_of(self, times_s: NDArray[np.float64]) -> NDArray[np.intp]:
        """Times after the end fall in one more step, which is dropped."""
        return np.minimum(times_s / self._step_s, self._steps).astype(np.intp)

    def add(self, measured: Measured, channels: int) -> None:
        taken_s = measured.arrivals.taken_s - self._start_s
        whole_s = np.maximum(measured.arrivals.whole_s - self._start_s, taken_s)
        np.add.at(self._backlog_change, self._step_of(taken_s), channels)
        np.add.at(self._backlog_change, self._step_of(whole_s), -channels)
        self._unseen += merged(measured.unseen)

    def _visible(self) -> NDArray[np.int64]:
        change = np.zeros(self._steps + 1, np.int64)
        gone_s, seen_s = np.array(self._unseen or [(inf, inf)]).T - self._start_s
        np.add.at(change, self._step_of(gone_s), -1)
        np.add.at(change, self._step_of(seen_s), 1)
        change[0] += self._scenario.device_count
        return change.cumsum()[:-1]

    def _lags_s(self) -> NDArray[np.float64]:
        """Lag is noted at commits, but a message committed late was waiting before that too."""
        committed_s, lag_s = np.array(self._ending.lags_s).T
        ends_s = np.arange(1, self._steps + 2) * self._step_s
        oldest_s = np.minimum.accumulate((committed_s - lag_s)[::-1])[::-1]
        lags_s = (ends_s - np.append(oldest_s, inf)[committed_s.searchsorted(ends_s)]).clip(0)
        np.maximum.at(lags_s, self._step_of(committed_s), lag_s)
        return np.array(lags_s[:-1])

    def build(self) -> Timeline:
        ending = self._ending
        seconds, counts = ending.arrivals
        rates = (
            np.bincount(self._step_of(seconds.astype(float)), counts, self._steps + 1)[:-1]
            / self._step_s
        )
        return Timeline(
            self._step_s,
            rates.round(2).tolist(),
            self._lags_s().round(2).tolist(),
            self._backlog_change.cumsum()[:-1].tolist(),
            self._visible().tolist(),
            self._tempos,
            [
                FaultSpan(fault.kind, start_s, start_s + fault.lasts + fault.spread_s)
                for fault in self._scenario.faults
                for start_s in fault.starts_s
            ],
        )
