from itertools import takewhile
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.default.ring import HEADER_BYTES
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES, NorFlash, PowerLost
from fleetdrill.wire.messages import FIRST_UNORDERED_BOOT


def fill(log, count, size=120):
    written = {}
    for _ in range(count):
        sequence = log.next_sequence
        payload = Random(sequence).randbytes(size)
        if log.append_blocks([payload]):
            written[sequence] = payload
    return written


def contents(log):
    blocks = {sequence: log.read(sequence) for sequence in log.held(0, 2**32)}
    return {sequence: payload for sequence, payload in blocks.items() if payload is not None}


@pytest.mark.parametrize(("cuts", "keep_oldest"), [(20_000, False), (1000, True)])
def test_power_cuts_lose_no_sealed_block_and_yield_no_false_one(cuts, keep_oldest):
    rng, flash = Random(1), NorFlash(32 * 1024)
    sealed, attempted, boots = {}, {}, set()
    torn_mounts = highest = 0
    for _ in range(cuts):
        flash.fail_power_at(rng.uniform(0, rng.choice([3e-5, 6e-4, 6e-4, 0.06])), float, rng)
        log = None
        try:
            log = BlockLog(flash, rng, keep_oldest)
            assert (log.generation, log.boot) not in boots
            boots.add((log.generation, log.boot))
            assert log.next_sequence >= highest
            for sequence in log.held(0, 2**32)[-12:]:
                assert log.read(sequence) == attempted[log.generation, sequence]
            assert {sequence: log.read(sequence) for sequence in sealed} == sealed
            while True:
                # The backend is a few blocks behind; what it has not acknowledged must survive.
                sealed = dict(list(sealed.items())[-rng.randint(2, 8) :])
                log.released = min(sealed, default=log.released)
                sequence, payload = log.next_sequence, rng.randbytes(rng.randint(1, 300))
                attempted[log.generation, sequence] = payload
                assert log.append_blocks([payload])
                sealed[sequence], highest = payload, sequence + 1
                log.append_alarm(0, rng.randbytes(26))
        except PowerLost:
            torn_mounts += log is None
    assert torn_mounts > cuts / 10
    assert min(flash.erases.values()) > cuts / 200


def test_a_brown_out_loop_does_not_use_up_the_buffer():
    rng, flash = Random(1), NorFlash(32 * 1024)
    written = fill(BlockLog(flash, rng), 100)
    for _ in range(200):
        flash.fail_power_in_a_write(rng.random(), rng)
        with pytest.raises(PowerLost):
            BlockLog(flash, rng)
    assert contents(BlockLog(flash, rng)) == written


def test_the_ring_wears_evenly_and_keeps_the_newest():
    flash = NorFlash(32 * 1024)
    written = fill(BlockLog(flash, Random(1)), 5000)
    assert max(flash.erases.values()) - min(flash.erases.values()) <= 1
    mounted = BlockLog(flash, Random(2))
    kept = contents(mounted)
    assert len(kept) >= 7 * 4040 // 132
    assert kept == dict(list(written.items())[-len(kept) :])
    assert mounted.hole_at(0) == (min(kept), "overwritten")


def test_a_block_larger_than_a_sector_spans_several():
    flash = NorFlash(64 * 1024)
    written = fill(BlockLog(flash, Random(1)), 4, size=10_000)
    assert contents(BlockLog(flash, Random(2))) == written


def test_drop_newest_keeps_the_oldest_and_leaves_one_gap():
    flash = NorFlash(8192)
    log = BlockLog(flash, Random(1), keep_oldest=True)
    written = fill(log, 200)
    assert list(contents(log)) == list(range(61))
    log.released = 61
    written |= fill(log, 1)
    for of in (log, BlockLog(flash, Random(2), keep_oldest=True)):
        assert of.hole_at(61) == (62, "full")
        assert of.read(62) == written[62]


def test_worn_sectors_are_passed_over_and_a_dead_flash_keeps_what_it_has():
    flash = NorFlash(32 * 1024)
    flash.worn.update({1, 2, 5})
    log = BlockLog(flash, Random(1))
    assert len(fill(log, 1000)) == 1000
    assert log.ring.bad_sectors == {1, 2, 5}
    kept = contents(log)
    flash.worn.update(range(8))
    assert not fill(log, 5)
    mounted = BlockLog(flash, Random(2))
    assert contents(mounted) == kept
    assert mounted.boot >= FIRST_UNORDERED_BOOT
    assert mounted.ring.capacity_bytes == 0


def test_one_rotten_bit_anywhere_costs_one_block_at_most_and_reuses_no_number():
    for seed in range(300):
        flash = NorFlash(16 * 1024)
        first = BlockLog(flash, Random(1))
        written = fill(first, seed % 40 + 1)
        flash.rot(Random(seed))
        mounted = BlockLog(flash, Random(2))
        assert contents(mounted).items() <= written.items()
        assert len(contents(mounted)) >= len(written) - 1
        assert mounted.generation == first.generation
        assert mounted.boot > first.boot
        assert mounted.next_sequence >= first.next_sequence


@pytest.mark.parametrize("bits", [2, 6, 12])
def test_a_sector_whose_headers_have_both_rotted_is_kept(bits):
    flash = NorFlash(16 * 1024)
    first = BlockLog(flash, Random(1))
    written = fill(first, 40)
    cells = bytearray(flash.read(1, 0, SECTOR_BYTES))
    for turn, bit in enumerate(Random(bits).sample(range(4 * HEADER_BYTES), bits)):
        cells[turn % 2 * HEADER_BYTES // 2 + bit // 8] ^= 1 << bit % 8
    flash.erase(1)
    flash.program(1, 0, bytes(cells))
    mounted = BlockLog(flash, Random(2))
    assert contents(mounted) == written
    assert (mounted.boot, mounted.next_sequence) == (first.boot + 1, first.next_sequence)


@given(
    st.integers(0, 150),
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, SECTOR_BYTES - 64), st.binary(max_size=64))
    ),
)
def test_any_damage_mounts_to_true_blocks_and_a_log_that_works(blocks, scribbles):
    flash = NorFlash(16 * 1024)
    written = fill(BlockLog(flash, Random(1)), blocks)
    for sector, offset, junk in scribbles:
        cells = bytearray(flash.read(sector, 0, SECTOR_BYTES))
        cells[offset : offset + len(junk)] = junk
        flash.erase(sector)
        flash.program(sector, 0, bytes(cells))
    mounted = BlockLog(flash, Random(2))
    assert contents(mounted).items() <= written.items()
    more = fill(mounted, 3)
    assert len(more) == 3
    assert more.items() <= contents(BlockLog(flash, Random(3))).items()


@given(
    st.lists(st.lists(st.integers(1, 1500), min_size=1, max_size=20), max_size=6),
    st.booleans(),
    st.sets(st.integers(1, 3)),
)
def test_blocks_written_together_leave_what_writing_each_would(runs, keep_oldest, worn):
    def flash_after(write):
        flash = NorFlash(16 * 1024)
        flash.worn.update(worn)
        log = BlockLog(flash, Random(1), keep_oldest)
        written = [write(log, [Random(size).randbytes(size) for size in run]) for run in runs]
        sectors = [flash.read(sector, 0, SECTOR_BYTES) for sector in range(flash.sectors)]
        return written, sectors, flash.writes, flash.erases, log.failed_writes, contents(log)

    def singly(log, payloads):
        return len(list(takewhile(lambda payload: log.append_blocks([payload]), payloads)))

    assert flash_after(BlockLog.append_blocks) == flash_after(singly)


@pytest.mark.parametrize("harm", ["rot", "wipe", "overwrite"])
def test_a_block_read_ahead_is_not_served_once_the_flash_has_changed(harm):
    flash = NorFlash(8192)
    log = BlockLog(flash, Random(1))
    written = fill(log, 10)
    assert log.read(0) == written[0]
    if harm == "rot":
        for seed in range(200):
            flash.rot(Random(seed))
    elif harm == "wipe":
        flash.wipe()
    else:
        fill(log, 100)
    assert log.read(1) is None
