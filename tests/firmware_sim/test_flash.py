import tracemalloc
from random import Random

import pytest

from fleetdrill.firmware_sim.hardware.flash import (
    ENDURANCE_ERASES,
    FlashFailed,
    IllegalWrite,
    NorFlash,
    PowerLost,
)


def test_programming_clears_bits_and_only_an_erase_sets_them():
    flash = NorFlash(8192)
    flash.program(1, 10, b"\x0f")
    flash.program(1, 10, b"\x03")
    assert flash.read(1, 9, 3) == b"\xff\x03\xff"
    with pytest.raises(IllegalWrite):
        flash.program(1, 10, b"\x04")
    flash.erase(1)
    assert flash.read(1, 10, 1) == b"\xff"


def test_memory_is_spent_only_on_what_is_written():
    tracemalloc.start()
    flash = NorFlash(2**30)
    flash.program(200_000, 0, bytes(100))
    used_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used_bytes < 4096


def test_a_sector_wears_out():
    flash = NorFlash(8192)
    for _ in range(ENDURANCE_ERASES):
        flash.erase(0)
    with pytest.raises(FlashFailed):
        flash.erase(0)


def test_a_torn_program_can_leave_a_blank_first_byte_before_a_written_tail():
    starts = set()
    for seed in range(50):
        flash = NorFlash(8192)
        flash.fail_power_in_a_write(0.25, Random(seed))
        with pytest.raises(PowerLost):
            flash.program(0, 0, bytes(20))
        assert flash.read(0, 0, 20) != bytes(20)
        starts.add(flash.read(0, 0, 1))
    assert {b"\xff", b"\0"} < starts
