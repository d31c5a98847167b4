"""Faults that keep alarms from people. Each is told once when it has lasted, and when it ends."""

import time

from fleetdrill.schedule import messages
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.jobs import JobsFile
from fleetdrill.schedule.state import State

_MARK = "faults"
_CHANNEL_FAILS_FOR_S = 60.0


class Faults:
    """For the scheduler's main thread."""

    def __init__(self, file: JobsFile, state: State, post: Post) -> None:
        self._file, self._state, self._post = file, state, post
        # When each began. Those that people were told of outlive a restart.
        self._told_s: dict[str, float] = state.mark(_MARK) or {}
        self._untold_s: dict[str, float] = {}

    @property
    def told(self) -> list[str]:
        return list(self._told_s)

    def observe(self, part: str, problem: str | None, after_s: float, to: list[str]) -> None:
        """`problem` is None if the part works."""
        if problem is None:
            self._untold_s.pop(part, None)
            if (since_s := self._told_s.pop(part, None)) is not None:
                self._tell(f"{part}/{since_s}/end", messages.fault_ended(part, since_s), to)
        elif part not in self._told_s:
            since_s = self._untold_s.setdefault(part, time.time())
            if time.time() - since_s >= after_s:
                self._told_s[part] = self._untold_s.pop(part)
                self._tell(f"{part}/{since_s}", messages.fault(part, problem, since_s), to)

    def look_at_channels(self) -> None:
        """A channel that fails is reported on the others."""
        for channel, receipt in list(self._post.last_receipts.items()):
            has_ended = receipt.get("has_ended", False)
            to = [each for each in self._file.channels if each != channel]
            self.observe(
                f"channel {channel}",
                None if receipt["delivered"] else receipt["detail"],
                0 if has_ended else _CHANNEL_FAILS_FOR_S,
                # A refused recipient's fellows may be the only people there are.
                to or ([channel] if receipt.get("reached") else []),
            )

    def _tell(self, key: str, message: messages.Message, to: list[str]) -> None:
        self._post.post(f"fault/{key}", message, to, urgent=True)
        self._state.set_mark(_MARK, self._told_s)
