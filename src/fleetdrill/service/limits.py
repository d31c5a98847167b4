"""Which temperature limits each device has."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from math import isfinite

from fleetdrill.backend.excursions import LimitsOf
from fleetdrill.errors import BadInput
from fleetdrill.wire.excursions import Limits


def limits_by_pattern(usual: Limits, rules: Iterable[str]) -> LimitsOf:
    """Each rule is PATTERN=LOW:HIGH, and the first that matches a device's id counts."""
    listed = [*(_parse(rule, usual) for rule in rules), ("*", usual)]
    for _, limits in listed:
        if not (isfinite(limits.high - limits.low) and limits.low < limits.high):
            raise BadInput(
                f"the low limit ({limits.low:g}) must be below the high ({limits.high:g})"
            )

    @lru_cache(maxsize=2**18)
    def limits_of(device: str) -> Limits:
        return next(limits for pattern, limits in listed if fnmatchcase(device, pattern))

    return limits_of


def _parse(rule: str, usual: Limits) -> tuple[str, Limits]:
    pattern, _, celsius = rule.partition("=")
    try:
        low, high = map(float, celsius.split(":"))
    except ValueError:
        raise BadInput(
            f"--limits {rule}: write PATTERN=LOW:HIGH, as in 'freezer-*=-25:-15'"
        ) from None
    return pattern, Limits(low, high, usual.alarm_after_s)
