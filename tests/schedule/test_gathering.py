"""When events become a message, on a clock that the test moves."""

from itertools import count
from types import SimpleNamespace

import pytest

from fleetdrill.backend import events
from fleetdrill.schedule import notices
from fleetdrill.schedule.state import State


class Gathering:
    def __init__(self, state):
        self.now_s, self.titles, self._state, self._ids = 1e9, [], state, count(1)
        self.restart()

    def restart(self):
        post = SimpleNamespace(post=lambda _, message, __: self.titles.append(message["title"]))
        self._notices = notices.Notices(self._state, post, ["hook"])

    def play(self, notice, then_s):
        event = events.Event(
            next(self._ids), notice.kind, notice.device, self.now_s, notice.details
        )
        self._notices.gather([event])
        self.now_s += then_s
        self._notices.send_due()


@pytest.fixture
def gathering(tmp_path, monkeypatch):
    state = State(tmp_path)
    state.create()
    gathering = Gathering(state)
    monkeypatch.setattr(notices, "time", SimpleNamespace(time=lambda: gathering.now_s))
    return gathering


def test_a_steady_trickle_is_told_within_a_minute_and_outlives_restarts(gathering):
    for number in range(4):
        assert gathering.titles == []
        gathering.restart()
        gathering.play(events.clock_wrong_notice(f"dev-{number}", 1, 90), then_s=15)
    assert gathering.titles == ["Device alert: clock is wrong: 4 devices"]


def test_a_probe_that_comes_and_goes_is_not_called_resolved_until_it_stays(gathering):
    for since_s in range(1, 10):
        gathering.play(events.probe_failed_notice("d", 0, since_s), then_s=15)
        gathering.play(events.probe_back_notice("d", 0, since_s), then_s=15)
    gathering.play(events.probe_failed_notice("d", 0, 10), then_s=3600)
    assert gathering.titles == ["Device alert: probe failed: d"]
    gathering.play(events.probe_back_notice("d", 0, 10), then_s=20)
    assert gathering.titles[1:] == ["Resolved: probe is back: d"]
