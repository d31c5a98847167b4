"""A drill of a real gateway program, from its file to the verdict."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.checks.clauses import Figures
from fleetdrill.checks.evidence import Evidence
from fleetdrill.checks.judge import Judge
from fleetdrill.checks.result import Details, Outcome, TrialResult
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.drills.gateway import remarks
from fleetdrill.drills.gateway.evidence import evidence_of
from fleetdrill.drills.gateway.loss_patterns import queue_limits
from fleetdrill.drills.gateway.player import Player
from fleetdrill.drills.gateway.program import read_program
from fleetdrill.drills.gateway.running import Run
from fleetdrill.drills.gateway.stages import Stage, refuse_too_many_messages, stages_of
from fleetdrill.drills.gateway.timing import SETTLE_S
from fleetdrill.drills.judging.timeline import TimelineBuilder, load_of
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.trials.player import trial_result
from fleetdrill.drills.world.signals import load_replays, notes_on_replays
from fleetdrill.drills.world.simulation import Ending, new_run_id

PROGRAM, LOGS = "program.toml", "logs"


def drill_programs(
    source: Source,
    program_file: Path,
    *,
    broker: BrokerAddress | None = None,
    real_time: bool = False,
    trials: bool = True,
    settle_s: float | None = None,
    folder: Path | None = None,
    on_truth: Callable[[DeviceTruth], object] = lambda _: None,
    on_progress: Callable[[str], object] = lambda _: None,
) -> Outcome:
    """`folder` gets a copy of the program file, and the end of each copy's log."""
    scenario, program = source.scenario(), read_program(program_file)
    # Trials go to the recorder, which speaks neither TLS nor WebSocket.
    stages = stages_of(scenario, trials and (broker is None or broker.scheme == "mqtt"))
    refuse_too_many_messages(stages, program, real_time)
    replays = load_replays(scenario, source.folder)
    if folder:
        shutil.copyfile(program_file, folder / PROGRAM)
    run = Run(
        new_run_id(), program, program_file, stages, replays, broker, real_time,
        SETTLE_S if settle_s is None else settle_s, on_progress,
    )  # fmt: skip
    run.play()
    if folder:
        (folder / LOGS).mkdir()
        for player in run.players:
            (folder / LOGS / f"{player.gateway.device}.log").write_bytes(player.gateway.log.kept)
    outcome = _judged(run, source.name, on_truth)
    outcome.result.notes += notes_on_replays(replays)
    return outcome


def _judged(run: Run, name: str, on_truth: Callable[[DeviceTruth], object]) -> Outcome:
    stage, *trials = run.stages
    start = datetime.fromtimestamp(stage.players[0].readings.start_s, UTC)
    scenario, ending = stage.scenario.model_copy(update={"start": start}), _ending(stage.players)
    judge, timeline = _judge_of(stage), TimelineBuilder(scenario, ending)
    judge.load = load_of(ending)._replace(peak_lag_s=None)
    limits = queue_limits(run.players)
    for player in stage.players:
        truth, evidence = evidence_of(player, limits)
        on_truth(truth)
        timeline.add(judge.add(evidence), len(truth.channels))
    table = scenario.as_table()
    # Written out, the default would make a rerun wait for a jitter that nobody set.
    written = [table["firmware"], *(group["firmware"] for group in table["groups"])]
    given = [scenario.firmware, *(group.firmware for group in scenario.groups)]
    for keys, firmware in zip(written, given, strict=True):
        if "jitter" not in firmware.model_fields_set:
            del keys["jitter"]
    result = judge.result(
        _groups(stage, judge) if scenario.groups else {},
        [_trial_result(trial, limits) for trial in trials],
        remarks.caveats(run),
        name=name,
        run_id=run.run_id,
        seed=scenario.seed,
        transport=str(run.broker or "recorder"),
        program=run.program_file.name,
        scenario=table,
        notes=remarks.notes(run),
    )
    return Outcome(result, Details(timeline.build(), judge.figures))


def _judge_of(stage: Stage) -> Judge:
    judge = Judge(stage.scenario.sla, stage.name)
    judge.slip_s = max(player.slip_s for player in stage.players)
    return judge


def _groups(stage: Stage, judge: Judge) -> Mapping[str, Figures]:
    return {name: judge.figures[at.start : at.stop] for name, at in members(stage.scenario).items()}


def _trial_result(stage: Stage, limits: Collection[int]) -> TrialResult:
    judge = _judge_of(stage)
    for player in stage.players:
        judge.add(_in_a_trial(player, evidence_of(player, limits)[1]))
    return trial_result(stage.name, judge, _groups(stage, judge), stage.clauses or ())


def _in_a_trial(player: Player, evidence: Evidence) -> Evidence:
    """A restart cuts its dials short, and the copy that kept its power has shown them all."""
    if not player.fell_behind and player.was_killed:
        evidence.doubts = {c: why for c, why in evidence.doubts.items() if c != "live_within"}
    return evidence


def _ending(players: Sequence[Player]) -> Ending:
    by_second = sum((player.upstream_by_second for player in players), Counter[int]())
    seconds, counts = np.array(sorted(by_second.items()) or [(0, 0)]).T
    ended_s = max(player.ended_s for player in players)
    return Ending(ended_s, (seconds, counts), [(0.0, 0.0)], [], [])
