"""When a job falls due. Times are UTC seconds."""

import re
from collections.abc import Callable
from datetime import datetime, tzinfo

from croniter import CroniterError, croniter

_ANY_DAY_S = 1_767_225_600


def check_cron(expression: str, zone: tzinfo) -> None:
    if re.search(r"(^|[\s,])[rh]($|[\s,(/])", expression, re.IGNORECASE):
        raise ValueError(f"{expression!r} asks for a random time with R or H; give a fixed one")
    try:
        # Libraries disagree on which end a sixth field belongs to.
        if len(expression.split()) != 5 and not expression.startswith("@"):
            raise CroniterError
        next_cron_s(expression, zone, _ANY_DAY_S)
    except ValueError:
        raise ValueError(
            f"{expression!r} is not a cron expression that ever falls due; write minute, hour, "
            'day, month and weekday, as in "30 2 * * mon"'
        ) from None


def next_cron_s(expression: str, zone: tzinfo, after_s: float) -> float:
    times = croniter(expression, datetime.fromtimestamp(after_s, zone))
    return _first_unrepeated_s(lambda: times.get_next(float), times, zone)


def last_cron_s(expression: str, zone: tzinfo, before_s: float) -> float:
    times = croniter(expression, datetime.fromtimestamp(before_s, zone))
    return _first_unrepeated_s(lambda: times.get_prev(float), times, zone)


def _first_unrepeated_s(advance: Callable[[], float], times: croniter, zone: tzinfo) -> float:
    """When clocks go back, 02:30 comes twice; only a job of every hour wants both."""
    is_hourly = times.expanded[1][0] == "*" or len(times.expanded[1]) == 24
    while True:
        due_s = advance()
        if is_hourly or not datetime.fromtimestamp(due_s, zone).fold:
            return due_s
