"""Doing a step. Either kind may be cut short by a crash and begun again."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryFile

from fleetdrill.checks.run_folder import RESULT
from fleetdrill.schedule.outcome import CANCELLED, Outcome, outcome_of
from fleetdrill.schedule.steps import Step
from fleetdrill.tables.zones import show_time
from fleetdrill.units import show_duration

_LOOK_EVERY_S = 0.2


def clear_folder(folder: Path, attempt: int) -> None:
    """Keep what the attempt before left, and drop what an interrupted one did."""
    earlier = folder.with_name(f"{folder.name}.attempt-{attempt - 1}")
    if attempt > 1 and not earlier.exists():
        folder.mkdir(exist_ok=True)
        folder.rename(earlier)
    if folder.exists():
        shutil.rmtree(folder)


def run_command(
    step: Step, words: list[str], folder: Path, log: Path, is_cancelled: Callable[[], bool]
) -> Outcome:
    arguments = [str(folder), step.kind, *words, "--json"]
    ends_s = time.monotonic() + (step.deadline or inf)
    with TemporaryFile(dir=log.parent) as printed, log.open("a+b") as errors:
        log_start = errors.tell()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "fleetdrill.cli.scheduled_step", *arguments],
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=errors,
            start_new_session=True,
        ) as child:
            try:
                while child.poll() is None:
                    if is_cancelled():
                        return CANCELLED
                    if step.deadline and time.monotonic() > ends_s:
                        late = f"stopped at its deadline of {show_duration(step.deadline)}"
                        return Outcome(verdict="error", detail=late)
                    time.sleep(_LOOK_EVERY_S)
            finally:
                # The group holds a search's workers too; a drill's broker ends by itself.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        printed.seek(0)
        errors.seek(log_start)
        result, said = printed.read(), errors.read().decode(errors="replace").strip()
    outcome = outcome_of(step.kind, child.returncode, result, said.rpartition("\n")[2][:500])
    if outcome["verdict"] != "error":
        if not folder.exists():  # this command keeps no folder of its own
            folder.mkdir()
            (folder / RESULT).write_bytes(result)
        outcome["folder"] = str(folder)
    return outcome


def await_file(
    step: Step,
    path: Path,
    run_began_s: float,
    wait_began_s: float,
    is_cancelled: Callable[[], bool],
) -> Outcome:
    """Last quarter's export must not pass for this one's, nor half a file for a whole one."""
    assert step.deadline
    deadline_s = wait_began_s + step.deadline
    while not is_cancelled():
        now_s, changed_s = time.time(), _changed_s(path)
        if changed_s is None:
            reason = "did not come"
        elif changed_s < run_began_s and not step.accept_old:
            reason = "is older than this run, and no new one came"
        elif changed_s > deadline_s:
            reason = "was not complete"
        elif now_s - changed_s >= step.settle:
            return Outcome(verdict="pass", detail=f"{path} came at {show_time(changed_s)}")
        else:
            reason = None
        if reason and now_s > deadline_s:
            return Outcome(verdict="error", detail=f"{path} {reason} by {show_time(deadline_s)}")
        time.sleep(_LOOK_EVERY_S)
    return CANCELLED


def _changed_s(path: Path) -> float | None:
    """Unlike the time of modification, this one is set by a move or a faithful copy."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ctime if status.st_size and stat.S_ISREG(status.st_mode) else None
