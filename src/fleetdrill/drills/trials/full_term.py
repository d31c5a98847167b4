"""The trial in which devices are dark for the contract's whole term."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetdrill.backend.tempo import BUSY_ABOVE_S
from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.plan import Plan, members
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.trials import scripts
from fleetdrill.drills.trials.cast import Member
from fleetdrill.drills.trials.moments import Moments, worst_stretch
from fleetdrill.drills.trials.player import TrialPlayer, waiting_for_history
from fleetdrill.drills.trials.share import Share
from fleetdrill.drills.world.simulation import Setup, World
from fleetdrill.firmware_sim.hardware.clocks import COUNTER_WRAPS_AT_MS
from fleetdrill.units import show_duration

# A trial waits this much longer than the contract does, to see by how much a limit is missed.
OVERTIME = 1.25
_CLAUSES = [name for name, rule in RULES.items() if not rule.of_load]


class Played(NamedTuple):
    result: TrialResult
    # Whether having only a share of the backend held its devices up.
    was_held_up: bool
    # Whether the backend lagged or the cloud threw messages away, so that timers set the pace.
    was_congested: bool


class FullTerm:
    def __init__(self, player: TrialPlayer, term_s: float, refused_s: Mapping[str, float]) -> None:
        """`refused_s` is how long the cloud keeps out the first device of each group."""
        self._player, self._term_s, self._refused_s = player, term_s, refused_s
        self._groups = player.scenario.all_groups
        self._from_s = max(Moments(group).departure_s for group in self._groups)
        # Our backend takes live data on arrival. The recorder has one queue for all.
        self.queues_live_data = player.parts.new_receiver is not None
        self._name = f"{show_duration(term_s)} trial"
        replays = {
            group.name: {
                at: worst_stretch(
                    replay, group.all_channels[at], group.sample_every, term_s, self._from_s
                )
                for at, replay in player.parts.replays.get(group.name, {}).items()
            }
            for group in self._groups
        }
        self._parts = replace(player.parts, replays=replays)

    def play(self, sizes: Sequence[int], replay: int = 0) -> Played:
        """So many devices of each group. Each replay has a seed of its own."""
        player, worlds = self._player, []
        cast = [self._cast(group, size) for group, size in zip(self._groups, sizes, strict=True)]
        trial, plan = player.shared(cast, seed=player.scenario.seed + replay)
        if replay:
            # The worst luck is the same on every seed, and lets no device in ahead of another.
            plan.unlucky = {own[0] for own in members(trial).values() if len(own) > 1}
        share = self._share(trial)

        def prepare(world: World) -> None:
            worlds.append(world)
            self._worsen_first_devices(world)

        result = self._judged(trial, plan, Setup(capacity=share, prepare=prepare))
        has_lagged = any(lag_s > BUSY_ABOVE_S for _, lag_s in worlds[0].observer.lags_s)
        has_dropped = trial.cloud.over_limit != "pause" and worlds[0].cloud.limited_messages > 0
        return Played(result, share.was_binding, has_lagged or has_dropped)

    def play_many(self, size: int) -> TrialResult:
        """So many of each group, with ordinary luck, and a backend that holds none of them up."""
        trial, plan = self._player.alone([self._cast(group, size) for group in self._groups])
        plan.unlucky.clear()
        return self._judged(trial, plan, Setup())

    def play_stand_ins(self) -> list[TrialResult]:
        """The power cuts for which a small group has no device. They take none of its backend."""
        small = [group for group in self._groups if group.devices < scripts.FULL_TERM_DEVICES]
        whole = [self._cast(group, scripts.FULL_TERM_DEVICES) for group in small]
        cast = [(group, own[group.devices :]) for group, own in whole]
        return [self._judged(*self._player.alone(cast), Setup())] if cast else []

    def _share(self, trial: Scenario) -> Share:
        return Share.of(self._player.scenario, trial)

    def _cast(self, group: Group, size: int) -> tuple[Group, list[Member]]:
        player, from_s, term_s = self._player, self._from_s, self._term_s
        ids, refused_s = player.ids(group, size), self._refused_s[group.name]
        own = scripts.full_term(player.scenario, player.plan, group, ids, from_s, term_s, refused_s)
        wraps_s = -(from_s + term_s / 3) % (COUNTER_WRAPS_AT_MS / 1000)
        return group.model_copy(update={"uptime": wraps_s}), own

    def _judged(self, trial: Scenario, plan: Plan, setup: Setup) -> TrialResult:
        if limit_s := trial.sla.history_within:
            trial = waiting_for_history(trial, limit_s * OVERTIME)
        return self._player.judged(
            self._name, trial, replace(setup, parts=self._parts, plan=plan), _CLAUSES
        )

    def _worsen_first_devices(self, world: World) -> None:
        """Each group's first device sends nothing before the outage, and is let back in last."""
        for group, indices in members(world.scenario).items():
            device, worn = world.devices[indices[0]], self._player.worn.get(group, ())
            device.modem.cut()
            let_in_s = self._from_s + self._term_s + self._refused_s[group]
            world.loop.call_at(let_in_s, device.modem.restore)
            # A backlog that begins at the very end of a sector is erased with it, a sector early.
            last_good = max(set(range(device.flash.sectors)) - set(worn), default=0)
            # Only our own firmware is known to pass over a worn sector.
            is_ours = not world.plan.groups[indices[0]].firmware.binary
            device.flash.worn.update(worn, [last_good] * is_ours)


class CommonPowerCut(FullTerm):
    """The same term, after which every device sends its live messages at the same moments."""

    def __init__(self, player: TrialPlayer, term_s: float) -> None:
        super().__init__(player, term_s, refused_s={})
        self._name = "common power cut trial"

    def _share(self, trial: Scenario) -> Share:
        """A burst must take as long as the whole fleet's does."""
        is_part = trial.device_count < self._player.scenario.device_count
        return replace(super()._share(trial), burst_s=0.0, was_binding=is_part)

    def _cast(self, group: Group, size: int) -> tuple[Group, list[Member]]:
        ids = self._player.ids(group, size)
        return group, scripts.common_power_cut(ids, self._from_s, self._term_s)

    def _worsen_first_devices(self, world: World) -> None:
        """The power cut is all the bad luck that they have."""
