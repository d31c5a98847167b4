from fleetdrill.backend.tempo import TempoController


def rates(controller, lags_s, from_s=0):
    """The rate after each 10 s, at these lags."""
    found = []
    for step, lag_s in enumerate(lags_s):
        controller.observe(lag_s, from_s + 10 * step)
        found.append(controller.rate_per_s)
    return found


def test_the_rate_keeps_halving_while_lag_is_high_and_recovers_in_steps():
    controller = TempoController(10, 1)
    assert rates(controller, [0, 30, 30, 30, 30, 30]) == [10, 1, 1, 0.5, 0.5, 0.25]
    assert rates(controller, [0, 0, 0, 0], from_s=60) == [0.5, 1, 10, 10]


def test_a_lag_between_the_thresholds_changes_nothing():
    assert rates(TempoController(10, 1), [5, 30, 5, 5, 5, 5]) == [10, 1, 1, 1, 1, 1]


def test_the_busy_rate_never_exceeds_the_normal_one_and_never_reaches_zero():
    found = rates(TempoController(0.1, 1), [30] * 100)
    assert max(found) <= 0.1
    assert min(found) > 2 / 900


def test_no_limit_stays_no_limit():
    assert rates(TempoController(None, 1), [1000] * 3) == [None] * 3
