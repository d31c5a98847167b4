"""The `fleetdrill` command, tied to the scheduler that started it.

The first argument is the folder for its result, if the command keeps one.
"""

import os
import signal
import sys
import threading

from fleetdrill.cli.main import command_named, main


def _end_with_scheduler() -> None:
    """Standard input closes however the scheduler ends, SIGKILL included."""
    while os.read(0, 1):
        pass
    # The group of this id exists only if we lead it, so no other process can be hit.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_scheduler, daemon=True).start()
    folder = sys.argv.pop(1)
    if any("--out" in option.opts for option in command_named(sys.argv[1]).params):
        sys.argv.append(f"--out={folder}")
    main()
