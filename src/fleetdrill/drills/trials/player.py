"""Playing one trial, and judging it on its own clauses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from math import ceil

from fleetdrill.backend.urls import create_store
from fleetdrill.checks.clauses import RULES, Figures
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.verdict import Clause
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.judging.judge import DrillJudge
from fleetdrill.drills.scenario.faults import Outage
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import BackendTable, Group, Scenario
from fleetdrill.drills.trials.cast import Cast, Member, ids_for, staged
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.trials.scripts import FULL_TERM_DEVICES
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.simulation import Setup, World, fleet_settings, simulate


@dataclass(frozen=True)
class TrialPlayer:
    """The scenario that trials vouch for, and what its devices are built from."""

    scenario: Scenario
    plan: Plan
    parts: Parts
    # The sectors of each group's most worn flash.
    worn: Mapping[str, Collection[int]] = field(default_factory=dict)

    def ids(self, group: Group, wanted: int) -> list[str]:
        return ids_for(self.scenario, self.plan, group, wanted)

    def alone(self, cast: Cast) -> tuple[Scenario, Plan]:
        """A trial that is not about load has a backend with room to spare."""
        backend, usual = self.scenario.backend, BackendTable()
        times = ceil(max(len(own) for _, own in cast) / FULL_TERM_DEVICES)
        roomy = {
            key: times * max(getattr(backend, key), getattr(usual, key))
            for key in ("messages_per_s", "readings_per_s")
        }
        return self.shared(cast, backend=backend.model_copy(update=roomy))

    def shared(self, cast: Cast, **changes: object) -> tuple[Scenario, Plan]:
        """A few devices make no storm of connections, so the cloud refuses none."""
        cloud = self.scenario.cloud.model_copy(update={"connects_per_s": None})
        return staged(self.scenario, cast, {"cloud": cloud, **changes})

    def judged(
        self, name: str, trial: Scenario, setup: Setup, clauses: Collection[str]
    ) -> TrialResult:
        with closing(create_store(None, "trial", fleet_settings(trial))) as store:
            world, ending = simulate(trial, store, replace(setup, has_arrived=has_arrived))
            judge = DrillJudge(world, ending, contract=self.scenario.sla)
            judge.read_store(store)
        result = trial_result(name, judge, judge.groups, dict.fromkeys((*clauses, "no_crash")))
        self.parts.on_trial(result, world.devices)
        return result

    def play_alone(
        self,
        name: str,
        cast: Cast,
        clauses: Collection[str],
        prepare: Callable[[World], object] | None = None,
        waits_s: float | None = None,
    ) -> TrialResult:
        trial, plan = self.alone(cast)
        setup = Setup(parts=self.parts, plan=plan, prepare=prepare)
        return self.judged(name, waiting_for_history(trial, waits_s), setup, clauses)

    def one_device(
        self,
        name: str,
        group: Group,
        starts_s: Sequence[float],
        dark_s: float,
        clause: str,
        prepare: Callable[[World], object] | None = None,
    ) -> TrialResult:
        """It goes dark at each of these times, which count from when its connection is steady."""
        from_s = Moments(group).settled_s
        outages = [Outage.model_construct(at=from_s + at_s, lasts=dark_s) for at_s in starts_s]
        cast = [(group, [Member(self.ids(group, 1)[0], outages)])]
        return self.play_alone(name, cast, [clause], prepare)


def waiting_for_history(trial: Scenario, waits_s: float | None) -> Scenario:
    """How long it is played after its last fault. It is still judged by the contract's limit."""
    if not waits_s:
        return trial
    sla = trial.sla.model_copy(update={"history_within": waits_s})
    return trial.model_copy(update={"sla": sla})


def has_failed_on(trials: Sequence[TrialResult], group: Group, name: str) -> bool:
    """Whether the group broke that clause, or crashed."""
    clauses = (clause for trial in trials for clause in trial.groups.get(group.name, ()))
    return any(c.verdict == "fail" and c.name in (name, "no_crash") for c in clauses)


def trial_result(
    name: str, judge: Judge, groups: Mapping[str, Figures], clauses: Collection[str]
) -> TrialResult:
    def judged(figures: Figures) -> list[Clause]:
        measured = (judge.measured(RULES[clause], figures) for clause in clauses)
        tested = [clause for clause in measured if clause.verdict != "not_checked"]
        for clause in tested:
            clause.tested_by = name
        return tested

    by_group = {group: judged(figures) for group, figures in groups.items()}
    return TrialResult(name, len(judge.figures), judged(judge.figures), by_group)
