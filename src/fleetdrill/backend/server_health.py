"""Which servers are failing now. A trouble is logged when it starts, changes, lasts or ends."""

import logging
from time import monotonic

REMIND_EVERY_S = 60.0

log = logging.getLogger(__name__)


class ServerHealth:
    def __init__(self) -> None:
        self.current: dict[str, str] = {}
        self._logged_at_s: dict[str, float] = {}

    def report(self, part: str, problem: object) -> None:
        text = str(problem)
        if self.current.get(part) != text or monotonic() - self._logged_at_s[part] > REMIND_EVERY_S:
            log.warning("%s; retrying", text, extra={"part": part})
            self._logged_at_s[part] = monotonic()
        self.current[part] = text

    def clear(self, part: str) -> bool:
        """Whether it had been failing."""
        if self.current.pop(part, None) is None:
            return False
        log.info("the %s is working again", part, extra={"part": part})
        return True
