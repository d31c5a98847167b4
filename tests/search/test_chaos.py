"""Chaos finds nothing in the real code, and finds each bug that a test plants."""

import json
from itertools import count

import pytest

from fleetdrill.backend import readings
from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.store import Store
from fleetdrill.firmware_sim.default import ring
from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.search.chaos import campaign, shrinking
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
        (failure,) = campaign.run_campaign(range(seed, seed + 1), tmp_path, workers=1).failures
        assert campaign.replay(failure.file).failures[0].invariant == failure.invariant
    shrunk = campaign.Source.find(failure.file).table
    assert len(shrunk["faults"]) < len(campaign.random_scenario(seed)["faults"])
    assert "power_cut" in {fault["kind"] for fault in shrunk["faults"]}
    assert campaign.replay(failure.file).failures == []
