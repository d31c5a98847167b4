"""For compiled firmware: the network returns at every moment of its wait between dials.

Our own firmware can be given its longest wait. Another's is unknown, so many devices are tried.
"""

from collections.abc import Sequence
from math import inf

from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.faults import Outage
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.drills.trials.cast import Member
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.trials.player import TrialPlayer, has_failed_on
from fleetdrill.drills.world.simulation import Setup

# Devices that sample several times a second cost too much to play so many.
_MOST_DEVICES, _FEWEST_DEVICES = 128, 16
# Times `live_within`: long enough for a backoff to double past it, and spread over more than it.
_LONGEST_DARK, _SPREAD = 6.0, 1.25


def play_reconnects(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    """A group that has already been late or crashed is spared it."""
    return [
        _play(player, group, within_s)
        for group in player.scenario.all_groups
        if (within_s := player.scenario.sla.live_within)
        and group.firmware.binary
        and not has_failed_on(earlier, group, "live_within")
    ]


def _play(player: TrialPlayer, group: Group, within_s: float) -> TrialResult:
    longest_s = min(player.scenario.sla.no_loss_for or inf, _LONGEST_DARK * within_s)
    devices = max(_FEWEST_DEVICES, round(_MOST_DEVICES * min(1, group.sample_every)))
    step_s = min(longest_s, _SPREAD * within_s) / devices
    from_s = Moments(group).settled_s
    cast = [
        Member(name, [Outage.model_construct(at=from_s, lasts=longest_s - at * step_s)], False)
        for at, name in enumerate(player.ids(group, devices))
    ]
    trial, plan = player.alone([(group, cast)])
    # History is not judged, so the trial does not wait long for it.
    sla = trial.sla.model_copy(update={"history_within": 2 * within_s})
    trial = trial.model_copy(update={"sla": sla})
    setup = Setup(parts=player.parts, plan=plan)
    return player.judged("reconnect trial", trial, setup, ["live_within"])
