"""Chaos tears writes, and so finds a mount that trusts a torn record."""

from fleetdrill.drills.scenario.source import Source
from fleetdrill.firmware_sim.default import ring
from fleetdrill.search.chaos.invariants import violations
from fleetdrill.search.chaos.scenarios import random_scenario


def test_a_mount_that_checks_no_records_crc_is_found_within_200_runs(monkeypatch):
    scan = ring._scan

    def trusting(stream, start):
        with monkeypatch.context() as patch:
            patch.setattr(ring, "is_intact", lambda *_: True)
            return list(scan(stream, start))

    monkeypatch.setattr(ring, "_scan", trusting)
    tables = (random_scenario(seed) for seed in range(1, 201))
    # Rot would expose the same bug, so only scenarios without it count.
    only_torn = (t for t in tables if all(fault["kind"] != "bit_rot" for fault in t["faults"]))
    assert any(violations(Source("chaos", table)) for table in only_torn)
