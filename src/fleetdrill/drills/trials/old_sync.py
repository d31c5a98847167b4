"""For compiled firmware: the longest outage begins when its clock was synced longest ago."""

from collections.abc import Iterator, Sequence

from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.tables import DAY_S, Group
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.trials.player import TrialPlayer, has_failed_on
from fleetdrill.drills.world.fleet import line_of
from fleetdrill.drills.world.simulation import World

NAME = "clock trial"
# Firmware that syncs again within the first is covered by the full-term trial.
_OFTEN_S, _SELDOM_S = 2 * 3600.0, 26 * 3600.0
# Syncs this soon after connecting are part of connecting.
_CONNECTING_S = 600.0
# The outage begins this long before a sync is due.
_BEFORE_SYNC_S = 600.0
_LONGEST_ONLINE_S, _MOST_SAMPLES = 30 * DAY_S, 200_000


def play_old_sync(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    term_s, limit_s = player.scenario.sla.no_loss_for, player.scenario.sla.time_error
    return [
        result
        for group in player.scenario.all_groups
        if term_s and limit_s and group.firmware.binary
        if not has_failed_on(earlier, group, "timestamps")
        for result in _play(player, group, term_s, limit_s)
    ]


def _play(
    player: TrialPlayer, group: Group, term_s: float, limit_s: float
) -> Iterator[TrialResult]:
    result, synced_s = _stay_online(player, group, _OFTEN_S)
    yield result
    if synced_s:
        return
    result, synced_s = _stay_online(player, group, _SELDOM_S)
    yield result
    # By then a clock that is never synced again has drifted past the limit.
    drifted_s = _playable_s(group, limit_s * 1e6 / max(1, group.drift_ppm))
    online_s = synced_s - _BEFORE_SYNC_S if synced_s else drifted_s
    yield player.one_device(NAME, group, [online_s], term_s, "timestamps")


def _playable_s(group: Group, online_s: float) -> float:
    return min(online_s, _LONGEST_ONLINE_S, _MOST_SAMPLES * group.sample_every)


def _stay_online(
    player: TrialPlayer, group: Group, online_s: float
) -> tuple[TrialResult, float | None]:
    """With the time of its last sync; None if it synced only as it connected."""
    from_s, online_s, synced_s = Moments(group).settled_s, _playable_s(group, online_s), []

    def look(world: World) -> None:
        line = line_of(world.devices[0])
        world.loop.call_at(from_s + online_s, lambda: synced_s.append(line.synced_s - from_s))

    result = player.one_device(NAME, group, [online_s], 1.0, "timestamps", look)
    return result, synced_s[0] if synced_s[0] > _CONNECTING_S else None
