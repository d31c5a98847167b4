"""A command of the user's that prints a table."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Event

from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.units import show_duration

_MOST_BYTES = 8 * 2**30
_ERROR_BYTES_SHOWN = 600
_OF_A_SHELL = {"|", ">", "<", ">>", "&&", "||", ";", "2>&1"}


class CommandFailed(CouldNotRun):
    """`summary` is fit for a report. The rest may quote the command, and so a password."""

    def __init__(self, summary: str, error: str = "", has_hung: bool = False) -> None:
        super().__init__(f"{summary}: {error}" if error else summary)
        self.summary, self.has_hung = summary, has_hung


class TableCommand:
    def __init__(self, option: str, text: str, timeout_s: float) -> None:
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise BadInput(f"{option}: {str(error).lower()}") from None
        if not self._words:
            raise BadInput(f"{option} is empty")
        if not shutil.which(self._words[0]):
            shown = self._words[0].partition("=")[0]
            raise BadInput(f"{option}: there is no program {shown!r}{self._hint(option)}")
        self.name = f"{option} ({Path(self._words[0]).name})"
        self._option, self._timeout_s = option, timeout_s

    def _hint(self, option: str) -> str:
        if "=" in self._words[0] or not _OF_A_SHELL.isdisjoint(self._words):
            return f"; it gets no shell, so for one write {option} \"sh -c '...'\""
        return ""

    def print_to(self, path: Path, run_id: str, cancelled: Event) -> None:
        words = [word.replace("{run}", run_id) for word in self._words]
        with path.open("wb") as output, tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors,
                    start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise CommandFailed(f"{self.name} could not start", str(error.strerror)) from None
            try:
                why = self._wait(process, [output.fileno(), errors.fileno()], cancelled)
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if why or process.returncode:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _ERROR_BYTES_SHOWN))
                said = " ".join(errors.read().decode(errors="replace").split())
                summary = f"{self.name} {why or f'exited with {process.returncode}'}"
                detail = (said or "it printed no error") + self._hint(self._option)
                raise CommandFailed(summary, detail, has_hung=bool(why))

    def _wait(self, process: subprocess.Popen[bytes], files: list[int], cancelled: Event) -> str:
        """Why it must be stopped; empty if it ended."""
        deadline_s = time.monotonic() + self._timeout_s
        while process.poll() is None:
            if cancelled.wait(0.02):
                return "was interrupted"
            if time.monotonic() > deadline_s:
                return f"hung, and was stopped after {show_duration(self._timeout_s)}"
            if any(os.fstat(file).st_size > _MOST_BYTES for file in files):
                return f"printed more than {_MOST_BYTES // 2**30} GiB, and was stopped"
        return ""
