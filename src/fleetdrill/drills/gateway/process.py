"""A running program, and the end of what it has printed."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from io import FileIO
from pathlib import Path

from fleetdrill.drills.gateway import supervisor

MAX_LOG_BYTES = 64 * 1024
_LINES_SHOWN = 15
_BYTES_SHOWN = 2000
_CONTROL_CHARACTERS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Log:
    def __init__(self) -> None:
        self.kept = b""

    def add(self, data: bytes) -> None:
        self.kept = (self.kept + data)[-MAX_LOG_BYTES:]

    def ending(self) -> str:
        """To follow a sentence in a message."""
        text = _CONTROL_CHARACTERS.sub("", self.kept[-_BYTES_SHOWN:].decode(errors="replace"))
        lines = text.strip().splitlines()[-_LINES_SHOWN:]
        return "\n  ".join(["Its log ends:", *lines]) if lines else "It printed nothing."


class Process:
    def __init__(
        self, command: Sequence[str], folder: Path, env: Mapping[str, str], stdin: int, log: Log
    ) -> None:
        self._log = log
        (watched, control), (output, printed) = os.pipe(), os.pipe()
        os.set_blocking(output, False)
        self._control, self._output = FileIO(control, "w"), FileIO(output)
        try:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__, str(watched), *command],
                cwd=folder,
                env=env,
                stdin=stdin,
                stdout=printed,
                stderr=printed,
                pass_fds=[watched],
                start_new_session=True,  # Ctrl-C is for the drill to handle
            )
        finally:
            os.close(watched)
            os.close(printed)

    async def ended(self) -> int:
        """Keep the log until the program and its descendants are gone."""
        while (status := self._supervisor.poll()) is None:
            # The pause keeps a program that floods its log from slowing the drill.
            await asyncio.sleep(0.01 if self._read_output() or self.was_killed else 0.1)
        self._read_output()
        return status

    @property
    def was_killed(self) -> bool:
        return self._control.closed

    def kill(self) -> None:
        self._control.close()

    def close(self) -> None:
        """Kill it, and block until nothing of it is left."""
        self.kill()
        self._supervisor.wait()
        self._output.close()

    def _read_output(self) -> bool:
        self._log.add(data := self._output.read(MAX_LOG_BYTES) or b"")
        return bool(data)
