"""The judge: from figures to a verdict on each clause, for a fleet and for each of its groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

from msgspec.structs import replace

from fleetdrill import __version__
from fleetdrill.checks.clauses import RULES, WITHOUT, Figures, Load, Rule
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Evidence, Fact
from fleetdrill.checks.figures import DeviceFigures, Measured, measure
from fleetdrill.checks.findings import MOST_OF_A_KIND, Finding
from fleetdrill.checks.metrics import metrics_of, rounded
from fleetdrill.checks.result import GroupResult, Result, TrialResult
from fleetdrill.checks.verdict import SEVERITY, Clause, overall
from fleetdrill.units import counted, show_duration


class Judge:
    """Takes a fleet's evidence a device at a time, and keeps only the figures."""

    def __init__(self, contract: Contract, played: str) -> None:
        """`played` says what made the evidence, such as "drill"."""
        self._contract = contract
        self._played = played
        self._findings: defaultdict[str, list[Finding]] = defaultdict(list)
        self.known = ~Fact(0)
        self.figures: list[DeviceFigures] = []
        self.load: Load | None = None
        # How far the emulator's own slowness can have moved any moment.
        self.slip_s = 0.0

    def add(self, evidence: Evidence) -> Measured:
        measured = measure(evidence, self._contract)
        self.known &= evidence.known
        self.figures.append(measured.figures)
        for finding in measured.findings:
            if len(alike := self._findings[finding.kind]) < MOST_OF_A_KIND:
                alike.append(finding)
        return measured

    def clauses(self, figures: Figures, trials: Iterable[Clause] = ()) -> list[Clause]:
        """The verdict on some of the devices. Only all of them together have a load."""
        load = self.load if figures is self.figures else None
        by_name = defaultdict(list)
        for clause in trials:
            by_name[clause.name].append(clause)
        return [
            self._settled(rule, self.measured(rule, figures, load), by_name[rule.name])
            for rule in RULES.values()
            if rule.applies_to(figures)
            if not rule.is_optional
            or (
                rule.limit(self._contract) is not None
                and (figures is self.figures or not rule.of_load)
            )
        ]

    def measured(self, rule: Rule, figures: Figures, load: Load | None = None) -> Clause:
        """One clause by this evidence alone. It is not checked if nothing tested it."""
        limit = rule.limit(self._contract)
        figure, device = _figure(rule, figures, load)
        clause = Clause(rule.name, "not_checked", limit, rounded(figure), device, rule.unit)
        if limit is None:
            return clause
        outage_s = max((device.longest_outage_s for device in figures), default=0)
        tested_by = f"{show_duration(round(outage_s))} {self._played}" if outage_s else self._played
        detail = rule.if_never if figure == inf else rule.detail(figures, limit)
        judged = replace(clause, tested_by=tested_by, detail=detail)
        is_broken = figure is not None and _is_broken(rule, figure, limit)
        if rule.harm and (count := sum(map(rule.harm[0], figures))):
            worst = max(figures, key=rule.harm[0]).device
            detail = f"{counted(count, 'reading')} {rule.harm[1]}"
            return replace(judged, verdict="fail", worst_device=worst, detail=detail)
        if figure is not None and abs(figure - limit) < rule.slip(figure, self.slip_s):
            late = f"the emulator fell {show_duration(self.slip_s)} behind"
            return replace(judged, verdict="inconclusive", detail=f"{late}, more than the margin")
        if is_broken:
            return replace(judged, verdict="fail")
        if doubted := [device for device in figures if rule.name in device.doubts]:
            others = f"; {len(doubted):,} devices in all" if len(doubted) > 1 else ""
            detail = doubted[0].doubts[rule.name] + others
            return replace(
                judged, verdict="inconclusive", worst_device=doubted[0].device, detail=detail
            )
        if rule.needs and self._lacks_facts(rule):
            return replace(clause, measured=None, worst_device=None, detail=WITHOUT[rule.needs])
        if figure is None:
            return replace(clause, detail=rule.if_untested)
        return replace(judged, verdict="pass")

    def _lacks_facts(self, rule: Rule) -> bool:
        return rule.needs is not None and not rule.needs & self.known

    def _settled(self, rule: Rule, own: Clause, trials: Sequence[Clause]) -> Clause:
        """A trial can fail any clause, but cannot pass one for which the evidence has no facts."""
        if own.limit is None:
            return own
        trials = [c for c in trials if c.verdict != "pass" or not self._lacks_facts(rule)]
        # Of two equal passes, the full term says more.
        clause = worst_of([*trials, own] if own.verdict == "pass" else [own, *trials])
        if clause.verdict == "not_checked" and rule.is_essential:
            return replace(clause, verdict="inconclusive")
        return clause

    def result(
        self,
        groups: Mapping[str, Figures],
        trials: Sequence[TrialResult] = (),
        caveats: Sequence[str] = (),
        **fields: Any,
    ) -> Result:
        """`caveats` go in the headline: what a pass here does not vouch for."""
        clauses = self.clauses(self.figures, (c for trial in trials for c in trial.clauses))
        tested = {clause.name for clause in clauses if clause.verdict != "not_checked"}
        group_results = []
        for name, figures in groups.items():
            of_trials = (c for trial in trials for c in trial.groups.get(name, ()))
            own = [_if_spared(c, tested) for c in self.clauses(figures, of_trials)]
            metrics = metrics_of(figures, self.known)
            group_results.append(GroupResult(name, len(figures), overall(own), own, metrics))
            undecided = {c.name: c for c in own if c.verdict == "inconclusive"}
            clauses = [
                replace(undecided[c.name], detail=f"in {name}, {undecided[c.name].detail}")
                if c.verdict == "pass" and c.name in undecided
                else c
                for c in clauses
            ]
        in_force = sum(clause.limit is not None for clause in clauses)
        share = [f"{len(tested)} of {in_force} clauses"] if len(tested) < in_force else []
        return Result(
            verdict=overall(clauses),
            caveats=[*share, *caveats],
            clauses=clauses,
            metrics=metrics_of(self.figures, self.known, self.load),
            devices=len({device.device for device in self.figures}),
            groups=group_results,
            trials=list(trials),
            findings=[finding for alike in self._findings.values() for finding in alike],
            version=__version__,
            slip_s=self.slip_s,
            contract=self._contract.model_dump(),
            **fields,
        )


def _figure(rule: Rule, figures: Figures, load: Load | None) -> tuple[float | None, str | None]:
    """The fleet's figure, and the device that did worst. A perfect figure blames nobody."""
    if rule.of_load:
        return load and rule.of_load(load), None
    known = [(value, d.device) for d in figures if (value := rule.of_device(d)) is not None]
    if not known:
        return None, None
    worst, device = (min if rule.is_floor else max)(known, key=lambda entry: entry[0])
    figure = sum(value for value, _ in known) if rule.unit == "count" else worst
    return figure, device if worst or rule.is_floor else None


def _is_broken(rule: Rule, figure: float, limit: float) -> bool:
    return figure < limit if rule.is_floor else round(figure, 3) > limit


def _if_spared(clause: Clause, tested: set[str]) -> Clause:
    """What tested the other groups could have tested this one."""
    if clause.verdict == "not_checked" and clause.name in tested:
        return replace(clause, verdict="inconclusive")
    return clause


def worst_of(same: Iterable[Clause]) -> Clause:
    """Of one clause's verdicts, the worst, and then the one with the worst figure."""

    def badness(clause: Clause) -> tuple[int, float]:
        if clause.measured is None:
            return SEVERITY[clause.verdict], inf
        sign = -1 if RULES[clause.name].is_floor else 1
        return SEVERITY[clause.verdict], sign * clause.measured

    return max(same, key=badness)
