"""How long a copy's drill holds, and waits."""

from dataclasses import dataclass

from fleetdrill.checks.contract import Contract

SETTLE_S = 30.0


@dataclass(frozen=True)
class Timing:
    contract: Contract
    # The longest that an absence really lasts. None compresses nothing.
    hold_s: float | None
    settle_s: float
    # How long after a return the program may keep its backlog to itself.
    jitter_s: float
    longest_wait_s: float
    # The link comes back just after a dial has failed.
    has_worst_luck: bool = False
