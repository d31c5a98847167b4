"""Runs one command, and kills all its descendants when it ends or a pipe closes.

The pipe closes however the drill ends, so nothing outlives even a drill that is killed. This file
runs by its path, with the standard library alone, because each copy has one.
"""

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127


def _children() -> list[int]:
    children, own_id = [], str(os.getpid()).encode()
    with suppress(FileNotFoundError):
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                if stat.read().rpartition(b")")[2].split()[1] == own_id:
                    children.append(int(name))
    return children


def _kill_descendants(child: int) -> None:
    """Those that left the child's group become our children as their parents die."""
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            for each in _children():
                with suppress(OSError):
                    os.kill(each, signal.SIGKILL)
            os.wait()


def supervise(control: int, command: list[str]) -> int:
    """The command's exit status, as a shell would give it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signalled, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawn(
            command[0], command, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", flush=True)
        return _CANNOT_START
    try:
        while control not in select.select([control, signalled], [], [])[0]:
            if signal.SIGTERM in os.read(signalled, 1024):
                break
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
        return 128 + signal.SIGKILL
    finally:
        _kill_descendants(child)


if __name__ == "__main__":
    # The drill may have more descriptors open than `select` can number.
    low_descriptor = os.dup(int(sys.argv[1]))
    os.close(int(sys.argv[1]))
    sys.exit(supervise(low_descriptor, sys.argv[2:]))
