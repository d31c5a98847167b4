"""Chaos finds nothing in the real code, and finds each bug that a test plants."""

import json
from contextlib import closing
from itertools import count
from multiprocessing import active_children

import pytest
from searching import ShuffledWorkers

from fleetdrill.backend import readings
from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.store import Store
from fleetdrill.firmware_sim.default import ring
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.search.chaos import campaign, shrinking
from fleetdrill.search.local import LocalWorkers
from fleetdrill.wire import blocks


def ack_before_commit(patch):
    commit = Store.commit

    def one_batch_late(store, batch, now_s):
        earlier, store.held = getattr(store, "held", None), batch
        if earlier:
            commit(store, earlier, now_s)
        return {stream: rows[-1][0] + 1 for stream, rows in batch.blocks.items()}

    patch.setattr(Store, "commit", one_batch_late)


def no_crc_check(patch):
    patch.setattr(ring, "is_intact", lambda *_: True)
    patch.setattr(blocks, "is_intact", lambda _: True)


def trusting_the_rtc(patch):
    recompute = readings._samples

    def with_wall_times(*arguments):
        found = recompute(*arguments)
        return found._replace(time_s=found.wall_s, error_s=found.error_s + 60)

    patch.setattr(readings, "_samples", with_wall_times)


def identity_by_attempt(patch):
    """A block that comes again is taken for a new one, and its readings go in again."""
    take, attempts = Inbox.take, count(1)

    def take_as_new(inbox, *room):
        batch, *size = take(inbox, *room)
        seen = vars(inbox).setdefault("seen", set())
        for (device, generation), rows in list(batch.blocks.items()):
            for sequence, payload in rows:
                if (device, generation, sequence) in seen:
                    batch.blocks[device, next(attempts)] = [(sequence, payload)]
                seen.add((device, generation, sequence))
        return batch, *size

    patch.setattr(Inbox, "take", take_as_new)


def sequence_reset_at_mount(patch):
    replay = BlockLog._replay

    def forgetful(log, found):
        replay(log, found)
        log.next_sequence = log.released = log.sendable_end = 0
        del log._sequences[:], log._positions[:], log._sizes[:]

    patch.setattr(BlockLog, "_replay", forgetful)


def test_a_short_slice_finds_nothing(fleetdrill, tmp_path):
    done = fleetdrill("chaos", "--runs", 60, "--json")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"runs": 60, "failures": []})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("plant", "invariants"),
    [
        (ack_before_commit, {"acknowledged means stored"}),
        (no_crc_check, {"nothing is stored wrong", "every time is inside its bound"}),
        (trusting_the_rtc, {"every time is inside its bound"}),
        (identity_by_attempt, {"nothing is stored twice"}),
        (sequence_reset_at_mount, {"nothing is lost without a cause"}),
    ],
)
def test_a_planted_bug_is_found_within_200_runs(plant, invariants, monkeypatch):
    plant(monkeypatch)
    broken = (found.invariant for seed in range(1, 201) for found in campaign._try_seed(seed))
    assert any(invariant in invariants for invariant in broken)


def test_a_failure_is_shrunk_to_a_file_that_replays_it(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        trusting_the_rtc(patch)
        patch.setattr(shrinking, "MOST_TRIES", 40)
        seed = next(seed for seed in range(1, 201) if campaign._try_seed(seed))
        (failure,) = campaign.run_campaign(
            range(seed, seed + 1), tmp_path, ShuffledWorkers()
        ).failures
        assert campaign.replay(failure.file).failures[0].invariant == failure.invariant
    shrunk = campaign.Source.find(failure.file).table
    assert len(shrunk["faults"]) < len(campaign.random_scenario(seed)["faults"])
    # Only these two make a wall clock wrong.
    assert {"power_cut", "bad_time_sync"} & {fault["kind"] for fault in shrunk["faults"]}
    assert campaign.replay(failure.file).failures == []


def test_a_scenario_keeps_its_design_and_only_its_faults_are_drawn_and_shrunk(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(campaign, "MOST_SHRUNK", 1)
    plugin, never = tmp_path / "never.py", "def drain_delay_s(backlog):\n    return 1e6\n"
    plugin.write_text(never)
    design = {"fleet": {"devices": 500, "sample_every": "5m"}, "firmware": {"in_flight": 3}}
    fleet, out = campaign.Source("depot", design), tmp_path / "out"
    assert campaign.run_campaign(range(1, 6), out, ShuffledWorkers(), fleet).failures == []
    found = campaign.run_campaign(range(1, 6), out, ShuffledWorkers(), fleet, [plugin])
    failure = found.failures[0]
    assert failure.invariant == "history drains once faults heal"
    shrunk = campaign.Source.find(failure.file).scenario()
    assert (shrunk.fleet.sample_every, shrunk.firmware.in_flight) == (300, 3)
    assert (shrunk.device_count, len(shrunk.faults)) == (1, 1)
    assert campaign.replay(failure.file, [plugin]).failures[0].invariant == failure.invariant


def test_a_killed_worker_changes_no_answer(tmp_path):
    (tmp_path / "lossy.toml").write_text('fleet.sample_every = "1m"\nfirmware.storage = "ram"\n')
    fleet, others = campaign.Source.find(str(tmp_path / "lossy.toml")), set(active_children())
    runs = count(1)

    def kill_once():
        if next(runs) == 1:
            (set(active_children()) - others).pop().kill()

    def failures(name, workers, on_run=lambda: None):
        found = campaign.run_campaign(range(1, 25), tmp_path / name, workers, fleet, (), on_run)
        return [(failure.seed, failure.invariant, failure.detail) for failure in found.failures]

    with pytest.MonkeyPatch.context() as patch, closing(LocalWorkers(1)) as pool:
        patch.setattr(campaign, "MOST_SHRUNK", 0)
        assert failures("killed", pool, kill_once) == failures("calm", ShuffledWorkers(3)) != []
        assert pool.lost


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2262, id="a wrong sync is not the one next to the right one"),
        pytest.param(8983, id="right and wrong syncs take turns"),
        pytest.param(10752, id="both headers rot in a sector beyond a worn one"),
        pytest.param(6290, id="several boots in a row sync wrong while the backend is down"),
        pytest.param(13657, id="a sync that is ahead is first heard minutes later"),
        pytest.param(19965, id="a sync sets the RTC while its anchor is only in RAM"),
        pytest.param(17655, id="a wrong sync is followed by a run of live messages"),
        pytest.param(19157, id="a block is larger than the flash"),
    ],
)
def test_a_rare_scenario_keeps_every_invariant(seed):
    assert list(campaign._try_seed(seed)) == []
