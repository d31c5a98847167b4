"""The audit of a whole export against a run's truth."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf

from fleetdrill.checks.alignment import align
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import NO_ROWS, Evidence, Fact, Floats
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.findings import Finding
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Details, Outcome, Result
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.errors import BadInput
from fleetdrill.exports.audit.alarms import Alarms, pages_of
from fleetdrill.exports.audit.channels import could_hold, pair_channels
from fleetdrill.exports.audit.device import channel_rows, within_arrival_bounds
from fleetdrill.exports.audit.own_findings import OutsideJudge, trials_under
from fleetdrill.exports.contract import outage_caveat
from fleetdrill.settings import validated
from fleetdrill.tables.options import Needs
from fleetdrill.tables.readings import Export, Member
from fleetdrill.units import iso_time
from fleetdrill.wire.channels import Channel

# Coarser than the digits that a store drops, and finer than any sensor.
_USUAL_TOLERANCE = 1e-4
_OF_THE_RUN = ("run_id", "seed", "transport", "scenario", "files", "program")
_FINDING_KINDS = {"lost": "missing", "pending": "missing", "duplicated": "doubled"}


class NoRowsOfTheRun(BadInput):
    """An export holds other devices' rows only."""


def needs_of(channels: Sequence[Channel]) -> Needs:
    """What an export of these channels must hold, and may."""
    return Needs(
        ("device", "time", "value"),
        ("channel", "received", "sequence", "generation", "boot", "error", "unit"),
        channels=tuple(dict.fromkeys(channel.name for channel in channels)),
        every_quantity=any(channel.unit != "C" for channel in channels),
    )


class Audit:
    """A run, against which any number of exports can be judged."""

    def __init__(
        self,
        run: Result,
        truths: Iterable[DeviceTruth],
        contract: Contract | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._run, self._truths = run, list(truths)
        self._is_outside = "outside" in run.scenario
        self._own_contract = validated(Contract, run.scenario.get("sla", {}), run.name)
        self._contract = contract or self._own_contract
        self._channels = {truth.group: truth.channels for truth in self._truths}
        every = [channel for own in self._channels.values() for channel in own]
        finest = min(channel.step for channel in every)
        self._tolerance = min(_USUAL_TOLERANCE, finest / 4) if tolerance is None else tolerance
        self.needs = needs_of(every)

    def judge(
        self,
        export: Export | None,
        alarms: Alarms | None = None,
        observed_until_s: float | None = None,
        arrived_between_s: tuple[Floats, Floats] | None = None,
    ) -> Outcome:
        """No export is an empty store. An `observed_until_s` of infinity makes an export final.

        `arrived_between_s` is the earliest and the latest arrival of each of the export's rows.
        """
        run, contract, notes = self._run, self._contract, list[str]()
        earliest_s = None
        if export and arrived_between_s:
            earliest_s, export = (
                arrived_between_s[0],
                replace(export, received_s=arrived_between_s[1]),
            )
        members = self._members(export, notes) if export else {}
        if observed_until_s is None:
            observed_until_s = self._observed_until_s(export, members, notes) if export else inf
        elif export and export.received_s is not None:
            observed_until_s = max(observed_until_s, float(export.received_s.max()))
        judge = OutsideJudge(contract, run) if self._is_outside else Judge(contract, "drill")
        judge.slip_s = run.slip_s
        groups: dict[str, list[DeviceFigures]] = {group.name: [] for group in run.groups}
        other_quantities: set[str] = set()
        for truth in self._truths:
            own = members.get(truth.device, ())
            evidence, number_of = self._evidence(truth, export, own, other_quantities)
            evidence.observed_until_s = observed_until_s
            raised = alarms.by_device.get(truth.device, ()) if alarms else ()
            if alarms:
                evidence.known |= Fact.PAGES
                evidence.pages = pages_of(raised, evidence, number_of, contract.fresh_within)
            if export and earliest_s is not None:
                evidence = within_arrival_bounds(evidence, export, earliest_s, contract)
            figures = judge.add(evidence).figures
            figures.alarms = len(raised)
            groups.get(truth.group, []).append(figures)
        if other_quantities:
            names = ", ".join(map(repr, sorted(other_quantities)[:10]))
            notes.append(f"The devices do not measure these, so they are left out: {names}.")
        if alarms:
            notes += self._other_alarms(alarms)
        return Outcome(
            self._result(judge, groups, export, alarms, notes), Details(None, judge.figures)
        )

    def _members(self, export: Export, notes: list[str]) -> dict[str, list[Member]]:
        members: defaultdict[str, list[Member]] = defaultdict(list)
        for member in export.members:
            members[member.probe.device].append(member)
        own = {t.device: members.pop(t.device) for t in self._truths if t.device in members}
        if not own:
            raise NoRowsOfTheRun(
                f"{export.input.name} holds none of this run's devices; "
                f"its first is {min(members, default='')!r}, "
                f"and the run's is {self._truths[0].device!r}"
            )
        if members:
            rows = sum(len(member.rows) for other in members.values() for member in other)
            notes.append(
                f"Rows of devices that were not in the run, such as {min(members)}, "
                f"are left out: {rows:,}."
            )
        if export.zone is None:
            notes.append("The export's times name no zone and are read as UTC; see --timezone.")
        return own

    def _observed_until_s(
        self, export: Export, members: Mapping[str, Sequence[Member]], notes: list[str]
    ) -> float:
        """An export that reaches the run's end is final."""
        times_s = export.measured_s if export.received_s is None else export.received_s
        assert times_s is not None
        own = (member.rows for of_device in members.values() for member in of_device)
        last_s = max(float(times_s[rows].max(initial=-inf)) for rows in own)
        boots = (boot for truth in self._truths for boot in truth.boots[-1:])
        end_s = max((b.first_s + (len(b.counts) - 1) * b.period_s for b in boots), default=-inf)
        if last_s >= end_s - self._contract.fresh_within or last_s == -inf:
            return inf
        notes.append(
            f"The export ends at {iso_time(last_s)}, before the run did. "
            "If it was made later, say when with --exported-at."
        )
        return last_s

    def _evidence(
        self,
        truth: DeviceTruth,
        export: Export | None,
        members: Sequence[Member],
        left_out: set[str],
    ) -> tuple[Evidence, dict[str, int]]:
        """Also the number of each channel, by the device's name for it and by the export's."""
        names = [channel.name for channel in truth.channels]
        number_of = {name: number for number, name in enumerate(names)}
        if export is None:
            return truth.evidence([NO_ROWS] * len(truth.boots), Fact.ARRIVALS), number_of
        assert export.measured_s is not None
        paired, rest = pair_channels(truth, members, export.measured_s, self._tolerance)
        number_of |= {member.probe.channel: number for number, member in paired.items()}
        for number, member in enumerate(rest, len(names)):
            if any(could_hold(channel, member) for channel in truth.channels):
                paired[number] = member
            else:
                left_out.add(member.probe.channel)
        channels = {n: channel_rows(truth, n, export, member) for n, member in paired.items()}
        rows, doubts = align(truth, channels, self._tolerance, self._contract.time_error)
        known = Fact(0) if export.received_s is None else Fact.ARRIVALS
        known |= Fact(0) if export.error_s is None else Fact.BOUNDS
        evidence = truth.evidence(
            rows, known, tolerance=self._tolerance, row_word=export.row_word, doubts=doubts
        )
        evidence.stray_channels = {n: m.probe.channel for n, m in paired.items() if n >= len(names)}
        return evidence, number_of

    def _other_alarms(self, alarms: Alarms) -> list[str]:
        others = set(alarms.by_device) - {truth.device for truth in self._truths}
        if not others:
            return []
        count = sum(len(alarms.by_device[device]) for device in others)
        return [
            f"Alarms of devices that were not in the run, such as {min(others)}, "
            f"are left out: {count:,}."
        ]

    def _result(
        self,
        judge: Judge,
        groups: Mapping[str, Sequence[DeviceFigures]],
        export: Export | None,
        alarms: Alarms | None,
        notes: list[str],
    ) -> Result:
        run, contract = self._run, self._contract
        trials = trials_under(contract, run, self._own_contract)
        caveats = [outage_caveat(judge.figures, contract)] if self._is_outside or not trials else []
        result = judge.result(
            groups,
            trials,
            caveats if trials else [*caveats, "no trials vouch for the contract"],
            kind="audit",
            name=export.input.name if export else run.name,
            notes=notes,
            input=export.input if export else None,
            alarms_input=alarms.input if alarms else None,
            channels=self._channels,
            **{key: getattr(run, key) for key in _OF_THE_RUN},
        )
        result.findings = list(map(_in_words_of_an_export, result.findings))
        result.metrics.duration_s = run.metrics.duration_s
        return result


def _in_words_of_an_export(finding: Finding) -> Finding:
    if finding.kind == "pending":
        finding.cause = "not yet arrived"
    finding.kind = _FINDING_KINDS.get(finding.kind, finding.kind)
    return finding
