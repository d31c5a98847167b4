"""Watching the processes that a command starts."""

from contextlib import suppress

import psutil


def is_alive(process):
    """One that has ended stays listed until the system reaps it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
