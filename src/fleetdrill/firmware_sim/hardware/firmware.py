"""What a board asks of whatever runs on it. Every method is optional."""

from collections.abc import Sequence
from typing import Self

from fleetdrill.wire.notes import Note
from fleetdrill.wire.packing import Counts


class Crashed(Exception):
    """The firmware stopped at `at_s`, which in a run of samples is in the past."""

    def __init__(self, at_s: float, what: str) -> None:
        super().__init__(what)
        self.at_s = at_s


class Firmware:
    """One boot's program. Power can fail inside any write to flash, and nothing follows that."""

    __slots__ = ()

    def on_boot(self) -> None:
        pass

    def on_samples(self, first: int, counts: Counts, has_alert: bool) -> None:
        """A run of samples (sample, channel) that are already in the past, numbered from 0.

        Unless it has called `Board.sleep_until`, a run is one sample, as it is taken.
        """

    def on_coverage(self) -> None:
        """The network is back, so a dial may succeed."""

    def on_look(self) -> None:
        """The world looks at the device, or begins or ceases to watch it: put nothing off."""

    def on_connected(self) -> None:
        pass

    def on_disconnected(self) -> None:
        """Also when a dial fails."""

    def on_message(self, topic: str, payload: bytes) -> None:
        pass

    def on_time(self, utc_ms: int, error_ms: int) -> None:
        """UTC now, give or take. The network may say so unasked."""

    def on_shutdown(self) -> None:
        """The sensors have stopped: send what is left. Only if `has_sent` can answer."""

    def close(self) -> None:
        """Power is gone, and its memory may be freed."""

    # What follows is the firmware's word. It can save a drill time or explain a loss, and is
    # never the reason for a pass.

    @property
    def boot_name(self) -> tuple[int, int] | None:
        """The generation and boot number in its messages."""
        return None

    def has_sent(self, samples: int) -> bool | None:
        """Whether it has let go of that many samples and all of earlier boots; None if unknown."""
        return None

    @classmethod
    def notes_on(cls, boots: Sequence[Self], wanted: Sequence[int]) -> list[list[Note]]:
        """For each wanted one of a device's boots, what became of its readings."""
        return [[] for _ in wanted]
