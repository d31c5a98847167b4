"""The scenario and its trials, each as a fleet of copies, and what cannot be played on them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fleetdrill.checks.clauses import RULES
from fleetdrill.drills.gateway.player import Player
from fleetdrill.drills.gateway.program import Program
from fleetdrill.drills.scenario import faults
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.trials import scripts
from fleetdrill.drills.trials.cast import staged
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.errors import BadInput
from fleetdrill.units import show_duration

MAX_COPIES = 200  # a token has room for 256
MAX_MESSAGES_A_COPY = 500_000
MAX_MESSAGES = 3_000_000
_PLAYABLE = faults.Outage, faults.Blackhole, faults.PowerCut, faults.Excursion, faults.ProbeFailure
# For a contract with no term.
_SHORTEST_DARK_S = 3600.0


@dataclass
class Stage:
    name: str
    scenario: Scenario
    plan: Plan
    # None for the scenario itself, which is judged on all.
    clauses: Collection[str] | None = None
    share_of_hold: float = 1.0
    players: list[Player] = field(default_factory=list)

    @property
    def is_trial(self) -> bool:
        return self.clauses is not None


def stages_of(scenario: Scenario, with_trials: bool) -> list[Stage]:
    """The scenario's own is the first."""
    for number, fault in enumerate(scenario.faults):
        if not isinstance(fault, _PLAYABLE):
            raise BadInput(
                f"faults.{number}: {fault.kind} cannot be played on a real program; it takes "
                "outage, blackhole, power_cut, excursion and probe_failure"
            )
    if scenario.outside is not None:
        raise BadInput("--program cannot go with [outside]: the program file has the templates")
    _refuse_copies(scenario.device_count, "")
    stages = [Stage("drill", scenario, Plan(scenario))]
    if with_trials:
        stages += _trials(scenario, stages[0].plan)
        _refuse_copies(sum(len(stage.plan.ids) for stage in stages), " with its trials")
    return stages


def _refuse_copies(copies: int, counted: str) -> None:
    if copies > MAX_COPIES:
        raise BadInput(
            f"the drill needs {copies:,} copies of the program{counted}, and the limit is "
            f"{MAX_COPIES}; try --set fleet.devices=5"
        )


def _trials(scenario: Scenario, plan: Plan) -> list[Stage]:
    term_s, dark, silent = scenario.sla.no_loss_for, [], []
    dark_s, each = term_s or _SHORTEST_DARK_S, scripts.FULL_TERM_DEVICES + 1
    for number, group in enumerate(scenario.all_groups):
        # Ids of their own, because all the copies run at once.
        *ids, last = (f"trial-{number * each + turn + 1:04d}" for turn in range(each))
        from_s = Moments(group).settled_s
        dark.append((group, scripts.full_term(scenario, plan, group, ids, from_s, dark_s)))
        silent.append((group, scripts.blackhole(dark_s, group, [last])))
    not_of_load = [name for name, rule in RULES.items() if not rule.of_load]
    # Shorter holds keep the trials from being the last to finish: the first has the slowest of
    # several returns, and the second has two faults in turn.
    name = f"{show_duration(dark_s)} trial"
    trials = [Stage(name, *staged(scenario, dark, {}), not_of_load, 0.9)]
    if term_s:
        trials.append(Stage("blackhole trial", *staged(scenario, silent, {}), ["no_loss"], 0.25))
    return trials


def refuse_too_many_messages(stages: list[Stage], program: Program, is_real_time: bool) -> None:
    counts, template = [], program.template
    for stage in stages:
        scenario = stage.scenario
        for index, group in enumerate(stage.plan.groups):
            fed_for_s = sum(back_s - away_s for away_s, back_s in stage.plan.absences(index))
            if is_real_time:
                fed_for_s = max(fed_for_s, scenario.faults_over_s, scenario.at_least)
            a_sample = template.messages_a_sample(len(group.all_channels))
            counts.append(fed_for_s / group.sample_every * a_sample)
    for messages, limit, whom in (
        (max(counts), MAX_MESSAGES_A_COPY, "one copy"),
        (sum(counts), MAX_MESSAGES, "the copies"),
    ):
        if messages > limit:
            raise BadInput(
                f"the drill would feed {whom} {messages:,.0f} messages; the limit is {limit:,}: "
                "raise sample_every, or shorten the faults or sla.no_loss_for"
            )
