from itertools import count

import numpy as np
import pytest

from fleetdrill.drills.gateway.redials import Redials


def doubt(wait_s, hold_s, was_compressed=True):
    """`wait_s(turn)` is the program's backoff."""
    dials_s = [0.0]
    for turn in count():
        dials_s.append(dials_s[-1] + wait_s(turn))
        if dials_s[-1] >= hold_s:
            return Redials(dials_s[1:-1], hold_s, dials_s[-1], dials_s[-1] + 1).doubt(
                60, was_compressed
            )


def test_pahos_backoff_is_doubted_whatever_the_hold():
    holds_s = np.arange(0.1, 1500, 0.3)
    assert all(doubt(lambda turn: min(2**turn, 120), hold_s) for hold_s in holds_s)


def test_a_backoff_that_has_levelled_too_high_cannot_pass_by_luck():
    assert "waited up to 2 min between dials" in doubt(lambda turn: min(2**turn, 120), 606)


def test_a_backoff_that_grows_by_steps_is_doubted():
    assert "still growing" in doubt(lambda turn: turn + 1, 150)


@pytest.mark.parametrize("cap_s", [1, 5, 20, 30])
def test_a_backoff_that_has_levelled_is_trusted(cap_s):
    assert doubt(lambda turn: min(2**turn, cap_s), 150) is None


def test_an_outage_of_its_true_length_needs_no_more_dials():
    assert doubt(lambda turn: 2**turn, 10, was_compressed=False) is None
