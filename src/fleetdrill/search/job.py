"""One attempt of a search, as a job that any machine can compute."""

from dataclasses import dataclass
from hashlib import sha256
from time import thread_time

import msgspec
from msgspec.structs import replace

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.judge import worst_of
from fleetdrill.checks.result import Result
from fleetdrill.checks.verdict import Clause, overall
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.parts import prepared
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.faults import Outage
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.search.long_outage import (
    THOROUGH_BACKLOG,
    dark_for_s,
    load_limits,
    peak_noise_per_s,
    whole_fleet_dark,
)
from fleetdrill.search.margins import PEAK
from fleetdrill.search.parcel import Parcel
from fleetdrill.search.result import Attempt
from fleetdrill.search.screening import fraction_of
from fleetdrill.search.stopping import Bounds, CannotWin, EarlyStop


class Method(msgspec.Struct, frozen=True):
    """How a scenario is played. By default as `run` plays it."""

    bounds: Bounds = {}
    # Whether only a fraction of the fleet is played.
    is_screened: bool = False
    # If set, the load clauses must hold after `no_loss_for` too. See `dark_for_s`.
    long_backlog: int | None = None
    # The long outage is played in place of the scenario's faults, and not after them.
    is_long_only: bool = False


@dataclass
class Job:
    parcel: Parcel
    method: Method

    @property
    def key(self) -> str:
        """Equal keys mean equal results.

        With the bounds in the key, a stopped attempt can never stand in for a finished one, nor a
        finished one tell a resumed search more than it would have learnt the first time.
        """
        return sha256(msgspec.json.encode([self.parcel.digest, self.method])).hexdigest()

    def compute(self) -> Attempt:
        """Runs in a worker."""
        started_s = thread_time()
        with self.parcel.opened() as (source, plugins):
            source, share = fraction_of(source) if self.method.is_screened else (source, 1.0)
            scenario = source.scenario()
            attempt = Attempt(
                settings={}, seed=scenario.seed, devices=scenario.device_count, verdict="stopped"
            )
            try:
                _Drills(source, plugins, self.method, share).fill_in(attempt)
            except CannotWin as stop:
                attempt.stopped_by = stop.clause
                attempt.stopped_because = stop.because(self.method.bounds[stop.clause])
        attempt.cpu_s = round(thread_time() - started_s, 3)
        return attempt


class _Drills:
    def __init__(self, source: Source, plugins: Plugins, method: Method, share: float) -> None:
        self._source, self._plugins, self._method, self._share = source, plugins, method, share
        self._scenario = source.scenario()
        self._load_limits = load_limits(self._scenario)
        self._bounds = {
            name: bound * share if _is_rate(name) else bound
            for name, bound in method.bounds.items()
        }

    def fill_in(self, attempt: Attempt) -> None:
        method, term_s = self._method, self._scenario.sla.no_loss_for
        if method.is_long_only:
            result = self._after_the_term(self._bounds, trials=True)
        else:
            result = self._drill(self._source, self._bounds, trials=True)
        clauses, peak = result.clauses, result.metrics.peak_messages_per_s
        unkept = {c.name for c in clauses if c.verdict in ("fail", "inconclusive")}
        if (
            method.long_backlog
            and not method.is_long_only
            and term_s
            and self._load_limits
            and unkept <= set(self._load_limits)
            and not _is_all_dark_for(self._scenario, term_s)
        ):
            bounds = {
                name: self._bounds[name] for name in self._load_limits if name in self._bounds
            }
            long = self._after_the_term(bounds, trials=False)
            load = {c.name: c for c in long.clauses if c.name in self._load_limits}
            clauses = [worst_of([c, load.get(c.name, c)]) for c in clauses]
            peak = next((c.measured for c in clauses if c.name == PEAK), peak)
        attempt.verdict, attempt.metrics = overall(clauses), result.metrics
        attempt.clauses = [self._of_the_whole_fleet(clause) for clause in clauses]
        attempt.peak_messages_per_s = peak and round(peak / self._share, 3)
        attempt.history_complete_s = result.metrics.history_complete_s

    def _drill(self, source: Source, bounds: Bounds, trials: bool) -> Result:
        options = Options(
            on_world=lambda world: EarlyStop(world, bounds), plugins=self._plugins, trials=trials
        )
        return run_drill(source, options).result

    def _after_the_term(self, bounds: Bounds, trials: bool) -> Result:
        scenario, backlog = prepared(self._source, self._plugins)[0], self._method.long_backlog or 0
        dark_s = dark_for_s(scenario, backlog, self._plugins.drain_policy is not None)
        result = self._drill(whole_fleet_dark(self._source, dark_s), bounds, trials)
        term_s, limit = scenario.sla.no_loss_for or 0, scenario.sla.peak_messages_per_s
        if backlog >= THOROUGH_BACKLOG and dark_s < term_s and limit:
            # A longer drain has more minutes to be the worst.
            spare = limit - (result.metrics.peak_messages_per_s or 0)
            if 0 <= spare < peak_noise_per_s(scenario.device_count):
                return self._drill(whole_fleet_dark(self._source, term_s), bounds, trials)
        return result

    def _of_the_whole_fleet(self, clause: Clause) -> Clause:
        if self._share == 1 or not _is_rate(clause.name):
            return clause
        limit, measured = (v and round(v / self._share, 3) for v in (clause.limit, clause.measured))
        return replace(clause, limit=limit, measured=measured)


def _is_rate(clause: str) -> bool:
    return RULES[clause].unit == "per_second"


def _is_all_dark_for(scenario: Scenario, term_s: float) -> bool:
    """Whether the scenario is itself the long outage."""
    return any(
        isinstance(fault, Outage)
        and fault.lasts >= term_s
        and not (fault.devices or fault.group or fault.returns_over)
        for fault in scenario.faults
    )
