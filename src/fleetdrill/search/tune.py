"""`tune`: search, then confirm the favourite, and fall back to the next if it does not hold."""

from collections.abc import Iterable, Mapping
from itertools import count, islice
from math import inf

from msgspec.structs import replace

from fleetdrill.backend.tempo import BUSY_ABOVE_S
from fleetdrill.checks.verdict import Verdict, overall
from fleetdrill.search.job import Method
from fleetdrill.search.long_outage import QUICK_BACKLOG, THOROUGH_BACKLOG
from fleetdrill.search.margins import (
    HISTORY,
    drain_of,
    long_drain_of,
    nearest_miss,
    trade_off,
    unkept,
    worst_margins,
)
from fleetdrill.search.ranges import Values
from fleetdrill.search.ranking import Ranking
from fleetdrill.search.result import Attempt, Confirmation, Goal, Settings, TuneResult
from fleetdrill.search.screening import devices_screened
from fleetdrill.search.session import Session
from fleetdrill.search.space import BUSY, LONG_OUTAGE_SHARE, TEMPO, Space
from fleetdrill.search.study import Study
from fleetdrill.units import show_duration, show_figure

# A fleet that is large enough to screen varies less from seed to seed.
FRESH_SEEDS, FRESH_SEEDS_IF_SCREENED = 4, 2
MOST_CONFIRMATIONS = 6
MOST_LONG_OUTAGES = 3
# Kept back from the search: two for each retreat from a limit, and the rest for the trade-off.
_RESERVED_SHARE, _MOST_RESERVED, _ATTEMPTS_A_RETREAT = 1 / 4, 8, 2


class _Tuning:
    def __init__(self, session: Session, space: Space, attempts: int) -> None:
        self._session, self._space, self._attempts = session, space, attempts
        self._devices = devices_screened(session.scenario)
        self._is_screened = self._devices < session.scenario.device_count
        self._ranking = Ranking(space, self._devices)
        self._study = Study(session, space, self._ranking, self._is_screened)
        # A seed that has rejected one favourite has steered the search, so none is used twice.
        seed = session.scenario.seed
        self._seeds = count(seed + 1) if seed < 2**62 else count(seed - 1, -1)
        self._confirmations: list[Confirmation] = []
        self._long_outages: list[Attempt] = []
        self._failed_seeds: list[Attempt] = []
        # Settings whose history was late after the long outage.
        self._late: list[Settings] = []
        self._thin: list[str] = []

    @property
    def _attempts_left(self) -> int:
        return self._attempts - self._study.asked

    def find_winner(self) -> Attempt | None:
        ranking = self._ranking
        self._study.advance(
            self._attempts - min(int(self._attempts * _RESERVED_SHARE), _MOST_RESERVED)
        )
        if ranking.leader() is None:
            self._study.advance(self._attempts_left)
        if self._is_screened and ranking.favourite() is None:
            # A fraction of a fleet is more uneven than the whole, which may yet pass.
            settings, runner = nearest_miss(ranking.attempts).trial.settings, self._session.runner
            ticket = runner.start(
                self._session.source, settings, Method(long_backlog=QUICK_BACKLOG)
            )
            ranking.attempts.append(runner.result(ticket))
        while (favourite := ranking.favourite()) and self._is_worth_confirming(favourite):
            if self._is_screened and not self._confirmations:
                favourite = self._fitted_to_the_whole_fleet(favourite)
            confirmation = Confirmation(favourite.settings, [])
            self._confirmations.append(confirmation)
            confirmation.rejected_because = self._seeds_objection(favourite, confirmation)
            if not confirmation.rejected_because:
                confirmation.rejected_because = self._long_objection(favourite, confirmation)
            if not confirmation.rejected_because:
                return confirmation.whole_fleet or favourite
            was_late = HISTORY in self._thin or favourite.settings in self._late
            self._study.retreat(
                favourite, min(self._attempts_left, _ATTEMPTS_A_RETREAT), not was_late
            )
        return None

    def _fitted_to_the_whole_fleet(self, favourite: Attempt) -> Attempt:
        """A fraction of a fleet is more uneven than the whole, so its best is a little slow."""
        session = self._session
        (whole,) = self._on_seeds(favourite, [session.scenario.seed])
        if whole.verdict != "pass" or not (
            faster := self._study.filling_the_limit(favourite, whole)
        ):
            return favourite
        (fitted,) = self._on_seeds(replace(favourite, settings=faster), [session.scenario.seed])
        is_better = fitted.verdict == "pass" and drain_of(fitted) < drain_of(whole)
        return fitted if is_better else favourite

    def _is_worth_confirming(self, favourite: Attempt) -> bool:
        """After one was late in the long outage, settings that are no quicker on paper get none."""
        on_paper_s = self._space.long_drain_s
        return (
            len(self._confirmations) < MOST_CONFIRMATIONS
            and len(self._long_outages) < MOST_LONG_OUTAGES
            and all(on_paper_s(favourite.settings) < on_paper_s(late) for late in self._late)
        )

    def _on_seeds(self, favourite: Attempt, seeds: Iterable[int]) -> list[Attempt]:
        source, runner = self._session.source, self._session.runner
        seeded = [source.with_settings({"seed": seed}) for seed in seeds]
        tickets = [runner.start(each, favourite.settings) for each in seeded]
        return [runner.result(ticket) for ticket in tickets]

    def _seeds_objection(self, favourite: Attempt, confirmation: Confirmation) -> str:
        ranking, wanted = (
            self._ranking,
            FRESH_SEEDS_IF_SCREENED if self._is_screened else FRESH_SEEDS,
        )
        (own,) = drills = self._on_seeds(favourite, [self._session.scenario.seed])
        if self._is_screened:
            confirmation.whole_fleet = own
        if own.verdict == "pass":
            confirmation.fresh_seeds = self._on_seeds(favourite, islice(self._seeds, wanted))
            drills += confirmation.fresh_seeds
        seemed_clear = not ranking.too_close_by(favourite)
        self._thin = ranking.allow_for_seeds(favourite, drills)
        for attempt in drills:
            if attempt.verdict != "pass":
                ranking.rejected.append(favourite.settings)
                self._failed_seeds.append(attempt)
                return f"seed {attempt.seed} did not keep {', '.join(unkept(attempt))}"
        # A thin margin sends the search back once; if it finds nothing clearer, this one returns.
        if self._thin and seemed_clear and len(self._confirmations) < MOST_CONFIRMATIONS - 1:
            return f"its margin on {', '.join(self._thin)} is less than the spread between seeds"
        return ""

    def _long_objection(self, favourite: Attempt, confirmation: Confirmation) -> str:
        session, term_s = self._session, self._session.scenario.sla.no_loss_for
        if not term_s:
            self._chart_the_trade_off(favourite)
            return ""
        source = session.source.with_settings({"seed": next(self._seeds)})
        method = Method(long_backlog=THOROUGH_BACKLOG, is_long_only=True)
        ticket = session.runner.start(source, favourite.settings, method)
        # These keep the other workers busy meanwhile.
        self._chart_the_trade_off(favourite)
        confirmation.long_outage = long = session.runner.result(ticket)
        self._long_outages.append(judged := self._with_time_to_spare(long))
        if judged.verdict == "pass":
            return ""
        self._ranking.rejected.append(favourite.settings)
        after, drain_s = f"after {show_duration(term_s)} dark", long_drain_of(long)
        if HISTORY not in unkept(judged):
            self._ranking.allow_for_seeds(favourite, [long])
            return f"{after}, it did not keep {', '.join(unkept(judged))}"
        self._late.append(favourite.settings)
        self._ranking.allow_for_long_outage(favourite, drain_s)
        if drain_s == inf:
            return f"{after}, history was never whole"
        took, allowed = map(show_duration, (drain_s, self._space.long_drain_allowed_s))
        return f"{after}, history took {took} of the {allowed} allowed"

    def _chart_the_trade_off(self, favourite: Attempt) -> None:
        self._study.start_trade_off(favourite, self._attempts_left)
        self._study.finish()

    def _with_time_to_spare(self, long: Attempt) -> Attempt:
        """The same drill, with history held to a share of its limit."""
        allowed_s = self._space.long_drain_allowed_s
        detail = f"{LONG_OUTAGE_SHARE:.0%} of the limit, with the whole fleet dark for no_loss_for"
        clauses = [
            replace(clause, verdict="fail", limit=allowed_s, detail=detail)
            if clause.name == HISTORY and long_drain_of(long) > allowed_s
            else clause
            for clause in long.clauses
        ]
        return replace(long, verdict=overall(clauses), clauses=clauses)

    def result(self, winner: Attempt | None) -> TuneResult:
        attempts, confirmations = self._ranking.attempts, self._confirmations
        miss, margins = None, []
        if winner:
            last = confirmations[-1]
            margins = worst_margins([winner, *last.fresh_seeds, *filter(None, [last.long_outage])])
        else:
            whole = [t for t in attempts if t.devices == self._session.scenario.device_count]
            miss = nearest_miss(self._long_outages or self._failed_seeds or whole or attempts)
        undecided = miss is not None and miss.trial.verdict == "inconclusive"
        verdict: Verdict = "pass" if winner else "inconclusive" if undecided else "fail"
        shortest_s = self._space.estimate.shortest_drain_s
        return TuneResult(
            **self._session.heading(verdict, self._notes(winner)),
            goal=self._space.goal,
            best=winner.settings if winner else None,
            winner=winner,
            margins=margins,
            nearest_miss=miss,
            physical_limit_s=None if shortest_s is None else round(shortest_s, 3),
            trade_off=trade_off(attempts),
            confirmations=confirmations,
            trials=attempts,
        )

    def _notes(self, winner: Attempt | None) -> list[str]:
        estimate, notes = self._space.estimate, []
        if estimate.shortest_drain_s is None:
            live = show_figure(estimate.live_per_s, "per_second")
            notes.append(f"Live messages alone, at {live}, leave no room under the load limits.")
        if self._is_screened:
            notes.append(
                f"Settings were tried on {self._devices} devices against their share of "
                "the limits, and confirmed on the whole fleet."
            )
        if winner is None:
            return notes
        if self._confirmations[-1].long_outage is None:
            notes.append("no_loss_for is off, so no long outage was tried.")
        notes += [
            f"The margin on {name} is less than its spread between seeds; another seed may fail."
            for name in self._thin
        ]
        if (self._session.scenario.outside or {}).get("tempo"):
            notes.append(f"{TEMPO} is a ceiling: a lower tempo from your backend still holds.")
        has_busy_tempo = self._space.has_busy_tempo
        if has_busy_tempo and winner.metrics and (winner.metrics.peak_lag_s or 0) <= BUSY_ABOVE_S:
            notes.append(
                f"The backend was never busy, so {BUSY} was not tested; "
                "a backend_slow fault would test it."
            )
        return notes


def tune(
    session: Session,
    goal: Goal,
    attempts: int,
    varied: Mapping[str, Values],
    given: Settings | None = None,
) -> TuneResult:
    """`given` are settings that the scenario already has, and that belong in the answer."""
    tuning = _Tuning(session, Space(session, goal, varied), attempts)
    result = tuning.result(tuning.find_winner())
    return replace(result, best=result.best and (given or {}) | result.best)
