"""Blocking work kept off the event loop, so that no server can hold up an alarm."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol, TypeVar

_Result = TypeVar("_Result")


class RunBlocking(Protocol):
    def __call__(self, work: Callable[[], _Result], /) -> Awaitable[_Result]: ...


async def run_inline(work: Callable[[], _Result]) -> _Result:
    return work()


class Worker:
    """Does one job at a time, in order. Unlike an executor's, its thread cannot hang an exit."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()
        Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, work: Callable[[], _Result]) -> _Result:
        future: Future[_Result] = Future()
        self._jobs.put((future, work))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            future, work = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
