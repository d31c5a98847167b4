"""A time server that is wrong for hours gives syncs that agree with each other."""

import pytest
from drilling import drill, fault


@pytest.mark.parametrize("rebooted", [[], [fault("power_cut", "30m", "1m")]])
def test_bounds_hold_while_the_time_server_is_behind_for_hours(rebooted):
    behind = fault("bad_time_sync", "20m", "6h", offset="-10m")
    played = drill(behind, *rebooted, fault("power_cut", "6h", "1m"), devices=1)
    assert played.metrics.readings_mistimed == 0
