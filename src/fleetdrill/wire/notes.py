"""A firmware's word on readings that have not arrived. It can explain a loss, never hide one."""

from typing import NamedTuple

# Two causes that are not loss: the firmware can still send them, or power failed before it could.
HELD, IN_RAM = "held", "in RAM"


class Note(NamedTuple):
    """A cell is `sample * channels + channel`, within one boot. A later note overrules."""

    first_cell: int
    end_cell: int
    cause: str
