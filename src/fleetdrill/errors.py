"""Failures that users see as one message and an exit code, with no traceback."""


class FleetdrillError(Exception):
    exit_code: int


class BadInput(FleetdrillError):
    """What the user gave is wrong; the message names the cause."""

    exit_code = 2


class CouldNotRun(FleetdrillError):
    """The input is sound, but something that the work needs is not there."""

    exit_code = 3
