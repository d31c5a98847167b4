import asyncio
import time

import pytest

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
