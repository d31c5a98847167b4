"""The `fleetdrill` command, tied to the scheduler that started it."""

import os
import signal
import threading

from fleetdrill.cli.main import main


def _end_with_scheduler() -> None:
    """Standard input closes however the scheduler ends, SIGKILL included."""
    while os.read(0, 1):
        pass
    # The group of this id exists only if we lead it, so no other process can be hit.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_scheduler, daemon=True).start()
    main()
