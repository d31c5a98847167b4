"""One copy of the program, with its folder, its feed and its relay."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from fleetdrill.drills.gateway.feeds import Feed
from fleetdrill.drills.gateway.payloads import Fed
from fleetdrill.drills.gateway.process import Log, Process
from fleetdrill.drills.gateway.program import Program, fill, find_executable
from fleetdrill.drills.gateway.relay import Relay
from fleetdrill.errors import BadInput
from fleetdrill.units import show_duration

_CANARY_EVERY_S = 2.0


@dataclass
class Gateway:
    device: str
    program: Program
    program_file: Path
    folder: Path
    feed: Feed
    relay: Relay
    # Where the task runs that stops the drill if the program exits.
    tasks: asyncio.TaskGroup
    log: Log = field(default_factory=Log)
    # Set whenever one of its messages arrives upstream.
    was_heard: asyncio.Event = field(default_factory=asyncio.Event)
    _process: Process | None = None
    _watching: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    async def install(self) -> None:
        self.folder.mkdir()
        for name, text in self.program.files.items():
            path = self.folder / self._filled(name)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self._filled(text), "utf-8")
                path.chmod(0o700 if text.startswith("#!") else 0o600)
            except OSError as error:
                raise BadInput(f"{self.program_file}: files.{name}: {error.strerror}") from None
        if self.program.setup:
            try:
                with closing(self._spawn(self.program.setup, subprocess.DEVNULL)) as setup:
                    status = await asyncio.wait_for(setup.ended(), self.program.ready_within)
            except TimeoutError:
                raise self._fault(f"did not finish its setup {self._in_time()}") from None
            if status:
                raise self._fault(f"failed in its setup, with status {status}")

    def start(self) -> None:
        self._process = self._spawn(self.program.command, self.feed.new_stdin())
        self._watching = self.tasks.create_task(self._watch(self._process))

    async def kill(self) -> None:
        """As a power cut would, except that what the system had yet to write to disk survives."""
        if self._process and self._watching:
            self.relay.reset_connections()
            self._process.kill()
            await asyncio.wait([self._watching])
            self.close()

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None
        self.relay.reset_connections()
        self.feed.drop()

    async def prove_ready(self, canary: Callable[[], Sequence[Fed]]) -> None:
        """Feed canaries until anything arrives, which after a restart may be its backlog."""
        self.was_heard.clear()
        feeding = self.tasks.create_task(self._feed_canaries(canary, taken := asyncio.Event()))
        try:
            async with asyncio.timeout(self.program.ready_within):
                await self.was_heard.wait()
                await taken.wait()
        except TimeoutError:
            why = self._why_not_heard() if taken.is_set() else f"it did not {self.feed.expects}"
            raise self._fault(f"never delivered its canary {self._in_time()}: {why}") from None
        finally:
            feeding.cancel()

    async def prove_listening(self, canary: Sequence[Fed]) -> None:
        """All that can be asked of a program that starts without a link."""
        try:
            async with asyncio.timeout(self.program.ready_within):
                await self.feed.give(canary)
        except TimeoutError:
            raise self._fault(
                f"was restarted, and did not {self.feed.expects} {self._in_time()}"
            ) from None

    async def _feed_canaries(
        self, canary: Callable[[], Sequence[Fed]], taken: asyncio.Event
    ) -> None:
        while True:
            await self.feed.give(canary())
            taken.set()
            await asyncio.sleep(_CANARY_EVERY_S)

    def _why_not_heard(self) -> str:
        if not self.relay.dials_s:
            return "it never dialled {relay_port}"
        if self.relay.upstream_error:
            return f"the relay cannot reach the broker ({self.relay.upstream_error})"
        return "it dialled {relay_port}, but no payload with a token arrived upstream"

    def _in_time(self) -> str:
        return f"within {show_duration(self.program.ready_within)} (ready_within)"

    async def _watch(self, process: Process) -> None:
        status = await process.ended()
        if not process.was_killed:
            hint = "" if status else "; it must keep running, and in the foreground"
            raise self._fault(f"exited with status {status}{hint}")

    def _fault(self, what: str) -> BadInput:
        return BadInput(
            f"{self.program_file}: the program for {self.device} {what}. {self.log.ending()}"
        )

    def _spawn(self, command: Sequence[str], stdin: int) -> Process:
        env = {**os.environ, **{key: self._filled(text) for key, text in self.program.env.items()}}
        name, *arguments = map(self._filled, command)
        path = find_executable(name, self.folder, self.program_file, env.get("PATH", os.defpath))
        return Process([path, *arguments], self.folder, env, stdin, self.log)

    def _filled(self, text: str) -> str:
        ports = {"relay_port": self.relay.port, "feed_port": self.feed.port}
        return fill(text, {"device": self.device, "dir": self.folder, **ports})
