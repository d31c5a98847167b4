"""For compiled firmware: one fault on many devices, each at another moment.

Our own firmware's worst moment is arithmetic. Another's timers are unknown, so the moments are
spread over more than the clause's limit. A wait that is longer than the limit then shows in one.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from fleetdrill.checks.recovery import live_within_s
from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.faults import DeviceFault, Outage, PowerCut
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.drills.trials import scripts
from fleetdrill.drills.trials.cast import Member
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.trials.player import TrialPlayer, has_failed_on

# Times a clause's limit.
_SPREAD = 1.25
_LONG_ENOUGH_FOR_A_BACKOFF = 6.0
# For devices that sample several times a second, which cost too much to play many.
_FEWEST_DEVICES = 16


class _Script(NamedTuple):
    name: str
    clause: str
    devices: int
    # A device's faults, by its place in the spread, from 0 to 1.
    faults_at: Callable[[float], list[DeviceFault]]
    # How long the trial waits for history, if that has no part in the clause.
    waits_s: float | None = None


def play_unknown_timers(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    """A group that has already broken a clause, or crashed, is spared that clause's trial."""
    return [
        _play(player, group, script)
        for group in player.scenario.all_groups
        if group.firmware.binary
        for script in _scripts(player, group)
        if not has_failed_on(earlier, group, script.clause)
    ]


def _scripts(player: TrialPlayer, group: Group) -> Iterator[_Script]:
    sla, from_s = player.scenario.sla, Moments(group).settled_s
    term_s, within_s = sla.no_loss_for or inf, live_within_s(sla)

    def outage(place: float) -> list[DeviceFault]:
        longest_s = min(term_s, _LONG_ENOUGH_FOR_A_BACKOFF * within_s)
        lasts_s = longest_s - place * min(longest_s, _SPREAD * within_s)
        return [Outage.model_construct(at=from_s, lasts=lasts_s)]

    def power_cut(place: float) -> list[DeviceFault]:
        spread_s = min(term_s / 3, _SPREAD * max(sla.power_cut_loss or 0, group.sample_every))
        dark_s, cut_s = (1 + place) * spread_s, min(scripts.POWER_CUT_S, spread_s / 2)
        return [
            Outage.model_construct(at=from_s, lasts=dark_s + 2 * cut_s),
            PowerCut.model_construct(at=from_s + dark_s, lasts=cut_s),
        ]

    def excursion(place: float) -> list[DeviceFault]:
        lasts_s = group.alarm_after + within_s + 3 * group.sample_every
        return scripts.excursion(group, from_s + place * _SPREAD * within_s, lasts_s)

    if sla.live_within:
        # A random backoff is seldom caught at the start of its longest wait, so it takes more.
        yield _Script("reconnect trial", "live_within", 128, outage, 2 * within_s)
    if sla.power_cut_loss is not None:
        yield _Script("power cut trial", "power_cut_loss", 32, power_cut)
    # An allowance for missed alarms is for the user's own fleet, and not for so many excursions.
    if sla.missed_alarms == 0 and not player.parts.new_receiver:
        yield _Script("excursion trial", "missed_alarms", 32, excursion)


def _play(player: TrialPlayer, group: Group, script: _Script) -> TrialResult:
    devices = max(_FEWEST_DEVICES, round(script.devices * min(1, group.sample_every)))
    cast = [
        Member(name, script.faults_at(at / devices), is_unlucky=False)
        for at, name in enumerate(player.ids(group, devices))
    ]
    return player.play_alone(script.name, [(group, cast)], [script.clause], waits_s=script.waits_s)
