"""`tune`: search, then confirm the favourite, and fall back to the next if it does not hold."""

from collections.abc import Mapping
from itertools import count

from msgspec.structs import replace

from fleetdrill.backend.tempo import BUSY_ABOVE_S
from fleetdrill.checks.verdict import Verdict, overall
from fleetdrill.search.margins import (
    drain_of,
    nearest_miss,
    shortfall,
    trade_off,
    unkept,
    worst_margins,
)
from fleetdrill.search.ranges import Values
from fleetdrill.search.ranking import Ranking
from fleetdrill.search.result import Confirmation, Goal, Trial, TuneResult
from fleetdrill.search.session import Session
from fleetdrill.search.space import BUSY, LONG_OUTAGE_SHARE, Space
from fleetdrill.search.study import Study
from fleetdrill.units import show_duration, show_figure, spell_duration

FRESH_SEEDS = 4
MOST_CONFIRMATIONS = 6
MOST_LONG_OUTAGES = 3
# Kept back from the search: two for each retreat from a limit, and the rest for the trade-off.
_RESERVED_SHARE, _MOST_RESERVED, _TRIALS_A_RETREAT = 1 / 4, 8, 2


class _Tuning:
    def __init__(self, session: Session, space: Space, trials: int) -> None:
        self._session, self._space, self._trials = session, space, trials
        self._ranking = Ranking(space)
        self._study = Study(session, space, self._ranking)
        # A seed that has rejected one favourite has steered the search, so none is used twice.
        seed = session.scenario.seed
        self._seeds = count(seed + 1) if seed < 2**62 else count(seed - 1, -1)
        self._confirmations: list[Confirmation] = []
        self._long_outages: list[Trial] = []
        self._thin: list[str] = []

    @property
    def _trials_left(self) -> int:
        return self._trials - self._study.asked

    def find_winner(self) -> Trial | None:
        ranking = self._ranking
        self._study.advance(self._trials - min(int(self._trials * _RESERVED_SHARE), _MOST_RESERVED))
        if ranking.leader() is None:
            self._study.advance(self._trials_left)
        while (favourite := ranking.favourite()) and self._is_worth_confirming(favourite):
            confirmation = Confirmation(favourite.settings, self._on_fresh_seeds(favourite))
            self._confirmations.append(confirmation)
            confirmation.rejected_because = self._seeds_objection(favourite, confirmation)
            if not confirmation.rejected_because:
                confirmation.rejected_because = self._long_objection(favourite, confirmation)
            if not confirmation.rejected_because:
                return favourite
            was_late = confirmation.long_outage is not None or "history_within" in self._thin
            self._study.retreat(favourite, min(self._trials_left, _TRIALS_A_RETREAT), not was_late)
        return None

    def _is_worth_confirming(self, favourite: Trial) -> bool:
        """After one long outage has failed, settings that are no quicker on paper get none."""
        failed_s = [
            self._space.long_drain_s(each.settings)
            for each in self._confirmations
            if each.long_outage
        ]
        return (
            len(self._confirmations) < MOST_CONFIRMATIONS
            and len(failed_s) < MOST_LONG_OUTAGES
            and all(self._space.long_drain_s(favourite.settings) < drain_s for drain_s in failed_s)
        )

    def _on_fresh_seeds(self, favourite: Trial) -> list[Trial]:
        source, runner = self._session.source, self._session.runner
        seeded = [source.with_settings({"seed": next(self._seeds)}) for _ in range(FRESH_SEEDS)]
        tickets = [runner.start(each, favourite.settings) for each in seeded]
        return [runner.result(ticket) for ticket in tickets]

    def _seeds_objection(self, favourite: Trial, confirmation: Confirmation) -> str:
        ranking = self._ranking
        seemed_clear = not ranking.too_close_by(favourite)
        self._thin = ranking.allow_for_seeds(favourite, confirmation.fresh_seeds)
        for trial in confirmation.fresh_seeds:
            if trial.verdict != "pass":
                ranking.rejected.append(favourite.settings)
                return f"seed {trial.seed} did not keep {', '.join(unkept(trial))}"
        # A thin margin sends the search back once; if it finds nothing clearer, this one returns.
        if self._thin and seemed_clear and len(self._confirmations) < MOST_CONFIRMATIONS - 1:
            return f"its margin on {', '.join(self._thin)} is less than the spread between seeds"
        return ""

    def _long_objection(self, favourite: Trial, confirmation: Confirmation) -> str:
        session, dark_s = self._session, self._session.scenario.sla.no_loss_for
        if not dark_s:
            self._chart_the_trade_off(favourite)
            return ""
        outage = {"kind": "outage", "lasts": spell_duration(dark_s)}
        dark = session.source.with_settings({"faults": [outage], "seed": next(self._seeds)})
        ticket = session.runner.start(dark, favourite.settings)
        # These keep the other workers busy meanwhile.
        self._chart_the_trade_off(favourite)
        confirmation.long_outage = long = session.runner.result(ticket)
        self._long_outages.append(judged := self._as_long_outage(long))
        if judged.verdict == "pass":
            return ""
        self._ranking.rejected.append(favourite.settings)
        self._ranking.allow_for_long_outage(favourite, long)
        after = f"after {show_duration(dark_s)} dark"
        if long.history_complete_s is None:
            return f"{after}, history was never whole"
        if drain_of(long) <= self._space.long_drain_allowed_s:
            return f"{after}, it did not keep no_loss"
        took, allowed = map(show_duration, (drain_of(long), self._space.long_drain_allowed_s))
        return f"{after}, history took {took} of the {allowed} allowed"

    def _chart_the_trade_off(self, favourite: Trial) -> None:
        self._study.start_trade_off(favourite, self._trials_left)
        self._study.finish()

    def _as_long_outage(self, long: Trial) -> Trial:
        """The same drill, judged by what is asked of it: nothing lost, and time to spare."""
        allowed_s = self._space.long_drain_allowed_s
        clauses = {clause.name: clause for clause in long.clauses}
        history = clauses["history_within"]
        in_time = long.history_complete_s is not None and long.history_complete_s <= allowed_s
        asked = [
            clauses["no_loss"],
            replace(
                history,
                verdict="pass" if in_time else "fail",
                limit=history.limit and allowed_s,
                detail=f"{LONG_OUTAGE_SHARE:.0%} of the limit, with the whole fleet dark for "
                "no_loss_for",
            ),
        ]
        return replace(long, verdict=overall(asked), clauses=asked)

    def result(self, winner: Trial | None) -> TuneResult:
        trials, confirmations = self._ranking.trials, self._confirmations
        miss, margins = None, []
        if winner:
            margins = worst_margins([winner, *confirmations[-1].fresh_seeds])
        else:
            failed_seeds = [t for c in confirmations for t in c.fresh_seeds if t.verdict != "pass"]
            miss = nearest_miss(self._long_outages or failed_seeds or trials)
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
            trade_off=trade_off(trials),
            confirmations=confirmations,
            trials=trials,
        )

    def _notes(self, winner: Trial | None) -> list[str]:
        estimate, notes = self._space.estimate, []
        if estimate.shortest_drain_s is None:
            live = show_figure(estimate.live_per_s, "per_second")
            notes.append(f"Live messages alone, at {live}, leave no room under the load limits.")
        if winner is None:
            return notes
        long = self._confirmations[-1].long_outage
        if long is None:
            notes.append("no_loss_for is off, so no long outage was tried.")
        for clause in long.clauses if long else ():
            if shortfall(clause):
                figure, limit = (
                    show_figure(v, clause.unit) for v in (clause.measured, clause.limit)
                )
                notes.append(
                    f"Warning: after the long outage these settings do not keep {clause.name} "
                    f"({figure} against {limit}). To keep it there too, tune that outage."
                )
        notes += [
            f"The margin on {name} is less than its spread between seeds; another seed may fail."
            for name in self._thin
        ]
        if winner.metrics and (winner.metrics.peak_lag_s or 0) <= BUSY_ABOVE_S:
            notes.append(
                f"The backend was never busy, so {BUSY} was not tested; "
                "a backend_slow fault would test it."
            )
        return notes


def tune(session: Session, goal: Goal, trials: int, varied: Mapping[str, Values]) -> TuneResult:
    tuning = _Tuning(session, Space(session.source, goal, varied), trials)
    return tuning.result(tuning.find_winner())
