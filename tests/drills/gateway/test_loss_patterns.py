import numpy as np
import pytest

from fleetdrill.drills.gateway.loss_patterns import pattern_of


@pytest.mark.parametrize(
    ("kept", "said"),
    [
        ("#" * 50, None),
        ("", None),
        ("." * 50, "kept nothing while its link was down"),
        ("#" * 20 + "." * 30, "kept the oldest 20 messages and dropped the rest"),
        ("." * 30 + "#" * 20, "kept the newest 20 messages and dropped the rest"),
        ("#" * 20 + "." * 30 + "#.", "kept the oldest 20 messages and dropped nearly all the rest"),
        ("#." * 25, None),
        ("#" * 100 + ".###", None),
    ],
)
def test_advice_is_given_only_where_the_pattern_is_plain(kept, said):
    assert pattern_of(np.array([each == "#" for each in kept], bool)) == said
