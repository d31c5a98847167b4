"""Ending a long-running command."""

import asyncio
import signal
from collections.abc import Callable


def on_stop_signal() -> asyncio.Event:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    return signalled


async def holds_within(condition: Callable[[], bool], seconds: float) -> bool:
    loop = asyncio.get_running_loop()
    deadline_s = loop.time() + seconds
    while not (holds := condition()) and loop.time() < deadline_s:
        await asyncio.sleep(0.05)
    return holds
