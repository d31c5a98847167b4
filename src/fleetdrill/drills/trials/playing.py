"""Which trials a drill plays."""

from collections.abc import Callable, Collection
from functools import partial

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.drills.trials import scripts
from fleetdrill.drills.trials.cast import Member
from fleetdrill.drills.trials.confirming import (
    play_common_power_cut,
    play_full_term,
    play_own_pace,
)
from fleetdrill.drills.trials.old_sync import play_old_sync
from fleetdrill.drills.trials.player import TrialPlayer
from fleetdrill.drills.trials.second_lap import play_second_lap
from fleetdrill.drills.trials.unknown_timers import play_unknown_timers
from fleetdrill.drills.world.simulation import World

NO_TRIALS = "no trials were played, so the contract is not vouched for"
_ALARMS = [name for name, rule in RULES.items() if rule.needs == Fact.PAGES]
_IF_NEEDED = (
    play_unknown_timers,
    play_old_sync,
    play_second_lap,
    play_own_pace,
    play_common_power_cut,
)

Script = Callable[[Group, list[str]], list[Member]]


class Trials(TrialPlayer):
    def play(self) -> list[TrialResult]:
        sla, played = self.scenario.sla, play_full_term(self)
        has_alarms = any(RULES[name].limit(sla) is not None for name in _ALARMS)
        if has_alarms and not self.parts.new_receiver:
            script = partial(scripts.excursions, sla)
            played.append(self._play_script("excursion trial", 3, script, _ALARMS))
        if sla.no_loss_for:
            script = partial(scripts.blackhole, sla.no_loss_for)
            played.append(self._play_script("blackhole trial", 1, script, ["no_loss"]))
        for play_after in _IF_NEEDED:
            played += play_after(self, played)
        return played

    def _play_script(
        self, name: str, devices: int, script: Script, clauses: Collection[str]
    ) -> TrialResult:
        cast = [(g, script(g, self.ids(g, devices))) for g in self.scenario.all_groups]
        return self.play_alone(name, cast, clauses)


def worst_wear(world: World) -> dict[str, set[int]]:
    """The sectors of each group's most worn flash."""
    return {
        group: max((world.devices[at].flash.worn for at in indices), key=len)
        for group, indices in members(world.scenario).items()
    }
