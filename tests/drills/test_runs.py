"""Runs of samples make a drill faster, and change nothing else."""

import pytest
from equivalence import differences, played_both_ways

from fleetdrill.drills.scenario.source import Source
from fleetdrill.search.chaos.scenarios import random_scenario

STEADY = {
    "fleet": {"devices": 40},
    "at_least": "3h",
    "faults": [
        {"kind": "outage", "at": "50m", "lasts": "1h", "devices": 3},
        {"kind": "excursion", "at": "20m", "lasts": "10m", "devices": 2},
        {"kind": "power_cut", "at": "2h", "lasts": "1m", "devices": 2, "during": "write"},
        {"kind": "backend_crash", "at": "150m", "lasts": "20s"},
    ],
}


@pytest.mark.parametrize("seed", range(1, 13))
def test_a_random_scenario_ends_the_same_with_runs_of_one_sample(seed):
    assert differences(*played_both_ways(Source("chaos", random_scenario(seed)))) == []


def test_an_online_fleet_ends_the_same_with_a_fraction_of_the_commits():
    long, short = played_both_ways(Source("steady", STEADY))
    assert differences(long, short) == []
    assert long.commits < short.commits / 5
