"""Telling how a program lost messages, from which of an outage's it kept."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from fleetdrill.checks.evidence import Flags
from fleetdrill.drills.gateway.player import Player

# So many missing after a restart show a queue that is still full.
_ENOUGH_REFUSED = 10
# A few messages slip past a full queue during each failed dial.
_MOST_STRAGGLERS = 0.1


def queue_limits(players: Iterable[Player]) -> set[int]:
    """How many of an outage's oldest messages were kept by copies that never lost power."""
    return {
        int(is_kept[first:end].argmin())
        for player in players
        if player.is_settled and not player.was_killed
        for is_kept, first, _, end in _outages(player)
        if not is_kept[first:end].all()
    } - {0}


def loss_patterns(player: Player, limits: Collection[int]) -> Iterator[tuple[int, int, str]]:
    """The first and the end of each run of messages whose loss can be explained, and how."""
    for is_kept, first, restart, end in _outages(player):
        if is_kept[first:end].all():
            continue
        # Loss before a power cut is the cut's, unless a full queue came through it.
        oldest = is_kept[first:end].argmin()
        still_refuses = end - restart >= _ENOUGH_REFUSED and not is_kept[restart:end].any()
        if not (oldest in limits or (oldest and still_refuses)):
            first = restart
        if how := pattern_of(is_kept[first:end]):
            while end < len(is_kept) and not is_kept[end]:  # until its queue had room again
                end += 1
            yield first, end, how


def _outages(player: Player) -> Iterator[tuple[Flags, int, int, int]]:
    """Which messages arrived; and the first after it left, was restarted, and dialled again."""
    taken_s = np.array(player.readings.taken_s)
    is_kept = np.isfinite(player.readings.arrived_s)
    for played in player.played:
        away_s, back_s = played.phases[0].start_s, played.phases[-1].end_s
        restarts_s = (phase.end_s for phase in played.phases if not phase.has_power)
        edges_s = away_s, max(restarts_s, default=away_s), back_s + player.redialled_after_s(played)
        first, restart, end = taken_s.searchsorted(edges_s).tolist()
        yield is_kept, first, restart, end


def pattern_of(is_kept: Flags) -> str | None:
    kept = int(is_kept.sum())
    if kept == len(is_kept):
        return None
    if not kept:
        return "kept nothing while its link was down"
    for which, in_a_row in ("oldest", is_kept.argmin()), ("newest", is_kept[::-1].argmin()):
        if kept - in_a_row <= _MOST_STRAGGLERS * min(kept, len(is_kept) - kept):
            rest = "the rest" if in_a_row == kept else "nearly all the rest"
            return f"kept the {which} {in_a_row:,} messages and dropped {rest}"
    return None
