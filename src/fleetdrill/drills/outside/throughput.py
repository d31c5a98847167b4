"""How fast the user's backend stores, from the stretches in which messages were waiting for it."""

from array import array
from math import inf
from pathlib import Path

import numpy as np

from fleetdrill.checks.evidence import Floats, Indices
from fleetdrill.checks.result import Throughput
from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.errors import BadInput
from fleetdrill.units import show_duration

# A message waits when it has taken this much longer than the quickest did.
_WAITING_S = 1.0
_LEAST_SATURATED_S, _LEAST_MESSAGES = 3.0, 10
_WINDOWS = 12


class SendLog:
    """What the fleet sent, and which of it their backend acknowledged. Times are UTC."""

    def __init__(self) -> None:
        # For each message in turn: when it reached the broker, its readings, and the new ones.
        self._rows = array("d")
        self._history: dict[tuple[str, int], int] = {}
        self._acks: dict[int, float] = {}
        # When history last went out for the first time, or was acknowledged for the first time.
        self.last_progress_s = -inf

    def add(self, device: str, number: int | None, at_s: float, readings: int, new: int) -> None:
        if number is not None and (device, number) not in self._history:
            self._history[device, number] = len(self._rows) // 3
            self.last_progress_s = max(self.last_progress_s, at_s)
        self._rows.extend((at_s, readings, new))

    def acknowledge(self, device: str, number: int, at_s: float) -> None:
        if (row := self._history.get((device, number))) is not None and row not in self._acks:
            self._acks[row] = at_s
            self.last_progress_s = max(self.last_progress_s, at_s)

    def _in_order(self) -> tuple[Indices, Floats]:
        rows = np.array(self._rows).reshape(-1, 3)
        order = rows[:, 0].argsort(kind="stable")
        return order, rows[order].T

    def throughput_by_acks(self) -> Throughput | None:
        order, (sent_s, readings, _) = self._in_order()
        done = np.maximum.accumulate(order.argsort()[list(self._acks)] + 1)
        return _throughput(sent_s, readings, np.array(list(self._acks.values())), done)

    def throughput_by_rows(self, at_s: Floats, stored: Indices) -> Throughput | None:
        """From how many readings the store held at these times, in a store that lost none."""
        _, (sent_s, readings, new) = self._in_order()
        return _throughput(sent_s, readings, at_s, new.cumsum().searchsorted(stored, "right"))


def _throughput(sent_s: Floats, readings: Floats, at_s: Floats, done: Indices) -> Throughput | None:
    """At each of `at_s`, the backend had dealt with the first `done` messages."""
    at_s, done = at_s[done > 0], done[done > 0]
    if not len(done):
        return None
    quickest_s = (at_s - sent_s[done - 1]).min()
    waited_s = at_s - np.append(sent_s, inf)[done] - quickest_s
    is_busy = (waited_s[:-1] > _WAITING_S) & (waited_s[1:] > _WAITING_S)
    steps_s, first, end = np.diff(at_s)[is_busy], done[:-1][is_busy], done[1:][is_busy]
    if steps_s.sum() < _LEAST_SATURATED_S or (end - first).sum() < _LEAST_MESSAGES:
        # Moments that are far apart can hide a backlog.
        is_unseen = ((np.diff(at_s) > _LEAST_SATURATED_S) & (waited_s[:-1] > 0)).any()
        return None if is_unseen else Throughput(0.0, None, None)
    window = ((end - first).cumsum() - 1).clip(0) * _WINDOWS // (end - first).sum()
    windows_s = np.bincount(window, steps_s)

    def fit(readings_a_message: float) -> tuple[float, float]:
        """The misfit and the rate, if a message of more readings than this costs by its size."""
        before = np.append(0, np.maximum(1, readings / readings_a_message).cumsum())
        work = np.bincount(window, before[end] - before[first])
        per_s = work.sum() / windows_s.sum()
        return float(np.square(work / per_s - windows_s).sum()), float(per_s)

    # Which of the two rates held it back shows only if the mix of messages changed meanwhile.
    before = np.append(0, readings.cumsum())
    usual = max(1.0, float((before[end] - before[first]).sum() / (end - first).sum()))
    best = min(np.geomspace(max(1, readings.min()), readings.max(), 16), key=fit)
    size = float(best) if fit(best)[0] < fit(usual)[0] / 2 else usual
    per_s = fit(size)[1]
    return Throughput(round(steps_s.sum().item(), 1), _rounded(per_s), _rounded(per_s * size))


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def note_on(throughput: Throughput) -> str:
    if not throughput.saturated_s:
        return "The backend kept up throughout, so this drill does not show its capacity."
    return (
        f"Messages were waiting for the backend for {show_duration(throughput.saturated_s)}. "
        f"Meanwhile it stored at most {throughput.messages_per_s:,g} messages "
        f"or {throughput.readings_per_s:,g} readings a second."
    )


def calibrated_settings(run_dir: Path) -> dict[str, float]:
    """The settings that give a virtual drill the capacity that a real one found."""
    result = RunFolder(run_dir).drill()
    if (throughput := result.throughput) is None:
        raise BadInput(
            f"{run_dir} did not see how fast your backend stores; "
            "calibrate on a drill with --broker and --export-command in which no reading was lost"
        )
    if throughput.messages_per_s is None or throughput.readings_per_s is None:
        raise BadInput(
            f"your backend never saturated in {run_dir}, so that drill cannot show its capacity; "
            "drill it harder, with more devices or with "
            "--set firmware.jitter=0s --set backend.tempo=off --set firmware.in_flight=50"
        )
    return {
        "backend.messages_per_s": throughput.messages_per_s,
        "backend.readings_per_s": throughput.readings_per_s,
    }
