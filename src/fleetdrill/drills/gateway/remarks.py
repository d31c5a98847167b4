"""What a drill of a real program says beside its verdict: what it could not test, and advice."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from math import inf

from fleetdrill.drills.gateway.player import Played, Player
from fleetdrill.drills.gateway.readings import Readings
from fleetdrill.drills.gateway.relay import DROPS_PACKETS, LinkState
from fleetdrill.drills.gateway.running import Run
from fleetdrill.drills.gateway.stages import Stage
from fleetdrill.drills.trials.playing import NO_TRIALS
from fleetdrill.units import counted, show_duration

# Fewer messages than this may only have been on their way to the disk.
_ENOUGH_TO_TELL = 5


def caveats(run: Run) -> list[str]:
    """For the headline."""
    said = []
    if compressed := next(filter(None, map(_compression, run.stages)), None):
        said.append(f"{compressed}, so timers such as message expiry are untested")
    if any(player.readings.rewritten for player in run.players):
        said.append("the program rewrote its payloads, so their values and times are not checked")
    return said if len(run.stages) > 1 else [*said, NO_TRIALS]


def _compression(stage: Stage) -> str | None:
    """Of the longest absence that was compressed."""
    spans_s = [
        (
            played.phases[-1].end_s - played.phases[0].start_s,
            played.real_end_s - played.real_start_s,
        )
        for player in stage.players
        for played in player.played
        if played.real_end_s < inf and any(phase.is_compressed for phase in played.phases)
    ]
    if not spans_s:
        return None
    lasts_s, real_s = max(spans_s, key=lambda span_s: (round(span_s[0]), span_s[1]))
    whose = "a trial's " if stage.is_trial else ""
    return f"{whose}{show_duration(round(lasts_s, 3))} compressed to {max(1, int(real_s))} s"


def notes(run: Run) -> list[str]:
    players, own = run.players, run.stages[0]
    upstream = "your broker, whose own losses count too" if run.broker else "the recorder"
    said = [
        f"A reading counts as stored once its token reaches {upstream}. It counts as lost once "
        f"only fresh ones have come for {show_duration(run.settle_s)}."
    ]
    if jitter_s := max(player.timing.jitter_s for player in players):
        said[0] += f" That is counted after the scenario's jitter of {show_duration(jitter_s)}."
    said += dict.fromkeys(
        advice
        for stage in run.stages
        for player in stage.players
        for advice in _advice(player, stage.clauses is None or "live_within" in stage.clauses)
    )
    if any(player.was_killed for player in players):
        said.append(
            "A power cut was SIGKILL and a restart. Files that were not synced to disk survived "
            "it, and might not survive a real one."
        )
    if resends := sum(player.readings.resends for player in own.players):
        said.append(
            f"{counted(resends, 'message')} came again, "
            "which fails nothing if your store drops copies."
        )
    if unstruck := sum(len(player.awaiting_drain) for player in players):
        said.append(f"Faults that were not played, for want of a drain to strike in: {unstruck:,}.")
    if run.broker and run.broker.scheme != "mqtt":
        said.append(f"Trials go to the recorder, which does not speak {run.broker.scheme}://.")
    if not DROPS_PACKETS and _had_a_blackhole(players):
        said.append("On this system a blackhole still acknowledged packets in TCP.")
    return said


def _had_a_blackhole(players: Sequence[Player]) -> bool:
    phases = (phase for player in players for played in player.played for phase in played.phases)
    return any(phase.link is LinkState.BLACKHOLE for phase in phases)


def _advice(player: Player, is_timed: bool) -> Iterator[str]:
    readings = player.readings
    if player.fell_behind:
        yield "Feeding fell behind: the program must go on taking readings while its link is down."
    if not player.is_settled:
        return
    for played in player.played:
        if _lost_its_queue(readings, played):
            yield (
                "Queued messages died with the program: keep its queue on disk. If it is saved on "
                "a timer, only --real-time gives the true loss."
            )
        if is_timed and (advice := _why_live_was_late(player, played)):
            yield advice


def _why_live_was_late(player: Player, played: Played) -> str | None:
    back_s, limit_s = played.phases[-1].end_s, player.timing.contract.live_within or inf
    if not played.drain or not limit_s < played.drain.first_fresh_s - back_s < inf:
        return None
    if player.redialled_after_s(played) > limit_s:
        if played.phases[-1].link is LinkState.BLACKHOLE:
            return "It was slow to notice a dead connection: shorten its keepalive."
        return "It was slow to dial again: cap its backoff well under live_within."
    if any(back_s <= at_s < back_s + limit_s for at_s in player.readings.arrived_s):
        return "It sent its backlog before any fresh reading: send the newest first."
    return None


def _lost_its_queue(readings: Readings, played: Played) -> bool:
    """Whether nothing is left of what it took between losing its link and losing its power."""
    cuts_s = [phase.start_s for phase in played.phases if not phase.has_power]
    away_s = played.phases[0].start_s
    first, end = (bisect_left(readings.taken_s, at_s) for at_s in (away_s, min(cuts_s, default=0)))
    return end - first >= _ENOUGH_TO_TELL and not any(readings.arrivals[first:end])
