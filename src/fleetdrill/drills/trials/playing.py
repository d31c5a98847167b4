"""Playing the trials, and judging each on its own clauses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any

from fleetdrill.backend.urls import create_store
from fleetdrill.checks.clauses import RULES, Figures
from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.verdict import Clause
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.judging.judge import DrillJudge
from fleetdrill.drills.scenario.plan import Plan, members
from fleetdrill.drills.scenario.tables import BackendTable, Group, Scenario
from fleetdrill.drills.trials import scripts
from fleetdrill.drills.trials.cast import Member, ids_for, staged
from fleetdrill.drills.trials.moments import Moments, worst_stretch
from fleetdrill.drills.trials.share import Share
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.simulation import Setup, World, fleet_settings, simulate
from fleetdrill.firmware_sim.hardware.clocks import COUNTER_WRAPS_AT_MS
from fleetdrill.units import show_duration

NO_TRIALS = "no trials were played, so the contract is not vouched for"
# For a contract with no term.
_SHORTEST_DARK_S = 3600.0
# A trial waits this much longer than the contract does, to see by how much a limit is missed.
_OVERTIME = 1.25
# Each size of the full-term trial: its share of the fleet, and the figures that it cannot decide,
# as shares of their limits.
_SIZES = ((0.0, (0.5, float("inf"))), (1 / 6, (0.85, 1.15)), (1.0, (0.0, 0.0)))
_FEWEST_TO_CONFIRM = 24
# The clauses that a shared backend or cloud bears on.
_SHARED = ("live_within", "history_within", "live_latency")
_ALARMS = ("stale_alarms", "missed_alarms")

Cast = Sequence[tuple[Group, Sequence[Member]]]


@dataclass(frozen=True)
class Trials:
    scenario: Scenario
    plan: Plan
    parts: Parts
    # The sectors of each group's most worn flash.
    worn: Mapping[str, Collection[int]] = field(default_factory=dict)

    def play(self) -> list[TrialResult]:
        scenario, term_s = self.scenario, self.scenario.sla.no_loss_for
        played = [self._full_term()]
        if any(RULES[name].limit(scenario.sla) is not None for name in _ALARMS):
            cast = self._cast(2, lambda group, ids: scripts.excursions(scenario.sla, group, ids))
            played.append(self._alone("excursion trial", cast, _ALARMS))
        if term_s:
            cast = self._cast(1, lambda group, ids: scripts.blackhole(term_s, group, ids))
            played.append(self._alone("blackhole trial", cast, ("no_loss",)))
        return played

    def _ids(self, group: Group, wanted: int) -> list[str]:
        return ids_for(self.scenario, self.plan, group, wanted)

    def _cast(self, devices: int, script: Callable[[Group, list[str]], list[Member]]) -> Cast:
        return [(g, script(g, self._ids(g, devices))) for g in self.scenario.all_groups]

    def _alone(self, name: str, cast: Cast, clauses: Collection[str]) -> TrialResult:
        """A trial that is not about load has the backend and the cloud to itself."""
        backend, usual = self.scenario.backend, BackendTable()
        roomy = {
            key: max(getattr(backend, key), getattr(usual, key))
            for key in ("messages_per_s", "readings_per_s")
        }
        changes = {
            "backend": backend.model_copy(update=roomy),
            "cloud": self.scenario.cloud.model_copy(update={"connects_per_s": None}),
        }
        trial, plan = staged(self.scenario, cast, changes)
        return self._judged(name, trial, Setup(parts=self.parts, plan=plan), clauses)[0]

    def _full_term(self) -> TrialResult:
        """On a few devices, and then on more for as long as their share leaves it in doubt."""
        groups, sizes = self.scenario.all_groups, None
        for share, (from_share, to_share) in _SIZES:
            fewest = _FEWEST_TO_CONFIRM * bool(share)
            last, sizes = (
                sizes,
                [
                    max(
                        scripts.FULL_TERM_DEVICES,
                        min(g.devices, max(fewest, ceil(g.devices * share))),
                    )
                    for g in groups
                ],
            )
            if sizes == last:
                continue
            result, shares = self._full_term_of(sizes)
            if not any(from_share <= each <= to_share for each in shares):
                break
        return result

    def _full_term_of(self, sizes: Sequence[int]) -> tuple[TrialResult, list[float]]:
        """Also each figure that a shared limit bore on, as a share of its own limit."""
        scenario, sla = self.scenario, self.scenario.sla
        term_s = sla.no_loss_for or _SHORTEST_DARK_S
        from_s = max(Moments(group).departure_s for group in scenario.all_groups)
        cast, replays = [], {}
        for group, size in zip(scenario.all_groups, sizes, strict=True):
            ids = self._ids(group, size)
            wraps_s = (COUNTER_WRAPS_AT_MS / 1000 - from_s - term_s / 3) % (
                COUNTER_WRAPS_AT_MS / 1000
            )
            own = scripts.full_term(scenario, self.plan, group, ids, from_s, term_s)
            cast.append((group.model_copy(update={"uptime": wraps_s}), own))
            replays[group.name] = {
                at: worst_stretch(
                    replay, group.all_channels[at], group.sample_every, term_s, from_s
                )
                for at, replay in self.parts.replays.get(group.name, {}).items()
            }
        changes: dict[str, Any] = {}
        if sla.history_within:
            changes["sla"] = sla.model_copy(
                update={"history_within": sla.history_within * _OVERTIME}
            )
        part = sum(sizes) / scenario.device_count
        if connects_per_s := scenario.cloud.connects_per_s:
            changes["cloud"] = scenario.cloud.model_copy(
                update={"connects_per_s": connects_per_s * part}
            )
        trial, plan = staged(scenario, cast, changes)
        share = Share.of(scenario, trial)
        setup = Setup(
            parts=replace(self.parts, replays=replays),
            plan=plan,
            capacity=share,
            prepare=partial(self._fill_flash_worst, from_s),
        )
        names = [name for name, rule in RULES.items() if not rule.of_load]
        result, world = self._judged(f"{show_duration(term_s)} trial", trial, setup, names)
        is_scaled = any(
            size < g.devices for size, g in zip(sizes, scenario.all_groups, strict=True)
        )
        if not is_scaled or not (share.was_binding or world.cloud.refused_connects):
            return result, []
        return result, [
            _share_of_limit(clause) for clause in result.clauses if clause.name in _SHARED
        ]

    def _fill_flash_worst(self, from_s: float, world: World) -> None:
        """Each group's first device sends nothing before the outage, so its flash is empty."""
        for group, indices in members(world.scenario).items():
            device, worn = world.devices[indices[0]], self.worn.get(group, ())
            device.modem.cut()
            world.loop.call_at(from_s, device.modem.restore)
            # A backlog that begins at the very end of a sector is erased with it, a sector early.
            last_good = max(set(range(device.flash.sectors)) - set(worn), default=0)
            device.flash.worn.update(worn, [last_good])

    def _judged(
        self, name: str, trial: Scenario, setup: Setup, clauses: Collection[str]
    ) -> tuple[TrialResult, World]:
        with closing(create_store(None, "trial", fleet_settings(trial))) as store:
            world, ending = simulate(trial, store, replace(setup, has_arrived=has_arrived))
            judge = DrillJudge(world, ending, contract=self.scenario.sla)
            judge.read_store(store)

        def judged(figures: Figures) -> list[Clause]:
            measured = (judge.measured(RULES[clause], figures) for clause in clauses)
            tested = [clause for clause in measured if clause.verdict != "not_checked"]
            for clause in tested:
                clause.tested_by = name
            return tested

        groups = {group: judged(figures) for group, figures in judge.groups.items()}
        return TrialResult(name, len(world.devices), judged(judge.figures), groups), world


def worst_wear(world: World) -> dict[str, set[int]]:
    """The sectors of each group's most worn flash."""
    return {
        group: max((world.devices[at].flash.worn for at in indices), key=len)
        for group, indices in members(world.scenario).items()
    }


def _share_of_limit(clause: Clause) -> float:
    if clause.measured is None:
        return _OVERTIME
    return clause.measured / clause.limit if clause.limit else 0.0
