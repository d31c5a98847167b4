"""Releasing blocks in order, from confirmations that come in any order."""

from dataclasses import dataclass

from fleetdrill.broker.transport import Callback


@dataclass(slots=True)
class _Awaited:
    end: int
    number: int | None
    release: Callback
    is_confirmed: bool


class Receipts:
    """One connection's unreleased messages, by the first sequence that each covers."""

    def __init__(self) -> None:
        self._awaited: dict[int, _Awaited] = {}
        self._next: int | None = None

    @property
    def is_waiting(self) -> bool:
        return bool(self._awaited)

    def expect(self, first: int, end: int, number: int | None, release: Callback) -> None:
        """A gap has no number: the backend is not told of it, so nothing need confirm it."""
        if self._next is None:
            self._next = first
        earlier = self._awaited.get(first)
        is_confirmed = number is None or bool(earlier and earlier.is_confirmed)
        self._awaited[first] = _Awaited(end, number, release, is_confirmed)

    def confirm(self, numbers: range) -> None:
        for awaited in self._awaited.values():
            if awaited.number is not None and awaited.number in numbers:
                awaited.is_confirmed = True
        while self._next in self._awaited and self._awaited[self._next].is_confirmed:
            done = self._awaited.pop(self._next)
            self._next = done.end
            done.release()
