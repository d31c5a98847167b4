import asyncio
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.drills.world.clock import DrillLoop


def run(coroutine):
    with asyncio.Runner(loop_factory=DrillLoop) as runner:
        return runner.run(coroutine(runner.get_loop()))


def test_the_clock_jumps_to_each_timer_and_ties_fire_in_order():
    async def main(loop):
        fired = []
        for name, at_s in (("c", 1e7), ("a", 1.0000004), ("b", 1.0000004)):
            loop.call_at(at_s, lambda name=name: fired.append((name, loop.time())))
        loop.call_at(5, fired.append, "cancelled").cancel()
        await asyncio.sleep(2e7)
        return fired

    assert run(main) == [("a", 1.0000004), ("b", 1.0000004), ("c", 1e7)]


@given(st.lists(st.lists(st.sampled_from([0, 0.01, 0.125, 0.3, 7.0]), max_size=6), max_size=12))
def test_timers_set_by_timers_fire_by_time_and_then_in_order_of_setting(chains):
    async def main(loop):
        set_, fired = [], []

        def follow(delays_s, entry=None):
            if entry:
                fired.append((loop.time(), entry[1]))
            if delays_s:
                set_.append((loop.time() + delays_s[0], len(set_)))
                loop.call_later(delays_s[0], follow, delays_s[1:], set_[-1])

        for delays_s in chains:
            follow(delays_s)
        for never_s in (1e308, math.inf):
            loop.call_at(never_s, fired.append, "never")
        await asyncio.sleep(100)
        return fired, sorted(set_)

    fired, expected = run(main)
    assert fired == expected


def test_a_held_clock_never_runs_ahead_of_true_time():
    async def main(loop):
        await asyncio.sleep(1000)
        started_s = time.perf_counter()
        with loop.held():
            await asyncio.sleep(0.2)
        return time.perf_counter() - started_s

    assert run(main) >= 0.19


def test_falling_behind_is_measured():
    async def main(loop):
        with loop.held():
            loop.call_later(0.01, time.sleep, 0.2)
            await asyncio.sleep(0.05)
        return loop.slip_s

    assert run(main) >= 0.15


@pytest.mark.parametrize("schedule", ["call_soon", "call_later"])
def test_a_crashing_callback_fails_the_run(schedule):
    async def main(loop):
        getattr(loop, schedule)(*([1] if schedule == "call_later" else []), int, "x")
        await asyncio.sleep(10)

    with pytest.raises(ValueError, match="invalid literal"):
        run(main)


@pytest.mark.parametrize("arguments", [(), (None,), (None, None), (1, 2, 3)])
def test_a_timer_passes_its_arguments_whatever_they_are(arguments):
    got = []

    async def main(loop):
        loop.call_later(1, lambda *given: got.append(given), *arguments)
        await asyncio.sleep(2)

    run(main)
    assert got == [arguments]
