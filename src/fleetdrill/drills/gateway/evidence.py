"""What a copy's drill showed, as the judge takes it. A reading is known by its message's token."""

from bisect import bisect_left
from collections.abc import Collection
from math import inf

import numpy as np

from fleetdrill.checks.evidence import Evidence, Fact, Rows
from fleetdrill.checks.recovery import live_within_s
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.drills.gateway.drain import Ending
from fleetdrill.drills.gateway.loss_patterns import loss_patterns
from fleetdrill.drills.gateway.player import Played, Player
from fleetdrill.drills.gateway.redials import Redials
from fleetdrill.drills.gateway.relay import LinkState
from fleetdrill.wire.notes import HELD, Note

_OF_LOSS = "no_loss", "buffer_holds", "power_cut_loss"


def evidence_of(player: Player, queue_limits: Collection[int]) -> tuple[DeviceTruth, Evidence]:
    readings, group = player.readings, player.readings.group
    start_s, parts = readings.start_s, readings.messages_a_sample
    width, all_arrived_s = len(readings.steps) // parts, np.array(readings.arrived_s)
    end, patterns = _judged_messages(player), list(loss_patterns(player, queue_limits))
    boots: list[BootTruth] = []
    rows = []
    for stretch in readings.stretches:
        first = stretch.first_message
        counts = np.concatenate(stretch.counts)[: max(0, end - first) // parts]
        if boots and not len(counts):
            break
        boot = BootTruth(
            0, stretch.boot, start_s + readings.time_s(stretch.first_sample), group.sample_every,
            group.sample_every, readings.steps, counts, stretch.ends_in_power_cut,
            stretch.ends_in_write,
        )  # fmt: skip
        arrived_s = all_arrived_s[first : first + len(counts) * parts]
        if not player.is_settled:  # nothing is lost while the program may still hold it
            boot.notes = [Note(0, counts.size, HELD)]
        else:
            boot.notes = [
                Note(max(0, start - first) * width, min((stop - first) * width, counts.size), how)
                for start, stop, how in patterns
                if start < first + len(arrived_s) and first < stop
            ]
        (messages,) = np.isfinite(arrived_s).nonzero()
        samples, channels = np.divmod(messages, parts)
        values = boot.values.reshape(-1, width)[messages]
        # A payload that came through unchanged still states the time that it was fed with.
        is_dated = readings.template.has_time and not readings.rewritten
        stated_s = boot.times_s[samples] if is_dated else None
        rows.append(Rows(samples, channels, values, stated_s, None, start_s + arrived_s[messages]))
        boots.append(boot)
    absences = [
        (start_s + played.phases[0].start_s, start_s + played.phases[-1].end_s)
        for played in player.played
    ]
    truth = DeviceTruth(
        readings.device, group.name, absences, boots, group.all_channels, group.alarm_after
    )
    return truth, truth.evidence(
        rows,
        Fact.ARRIVALS,
        observed_until_s=inf if player.is_settled else start_s + player.ended_s,
        doubts=_doubts(player),
    )


def _judged_messages(player: Player) -> int:
    """The sensors go on to the end, so the newest readings are still on their way."""
    readings = player.readings
    if not player.is_settled:
        return len(readings.taken_s)
    end, parts = readings.end_of_newest_arrived, readings.messages_a_sample
    young = bisect_left(readings.taken_s, player.ended_s - player.timing.settle_s)
    awaited = (number for number in range(young, end) if not readings.arrivals[number])
    return next(awaited, end) // parts * parts


def _doubts(player: Player) -> dict[str, str]:
    if player.fell_behind:
        return dict.fromkeys((*_OF_LOSS, "live_within", "history_within"), player.fell_behind)
    of_live = (_doubt_of_live(player, played) for played in player.played)
    doubts = {"live_within": doubt} if (doubt := next(filter(None, of_live), None)) else {}
    if not player.is_settled:
        how = "had fallen silent" if player.ending is Ending.SILENT else "was still sending"
        doubts |= dict.fromkeys(_OF_LOSS, f"it {how}, and may yet deliver what is missing")
    return doubts


def _doubt_of_live(player: Player, played: Played) -> str | None:
    last = played.phases[-1]
    if not last.has_power or not played.drain:
        return None
    down_for_s = played.real_end_s - played.real_steady_s
    running = [phase for phase in played.phases if phase.has_power]
    if len(running) < len(played.phases):
        running = [last]
    was_compressed = any(phase.is_compressed for phase in running)
    if last.link is LinkState.BLACKHOLE:
        hidden = "a blackhole hides its dials, so a short one says nothing of a long one"
        return f"{hidden}; use --real-time" if was_compressed else None
    failed_s = [
        at_s - played.real_steady_s
        for at_s in player.gateway.relay.dials_s
        if played.real_steady_s <= at_s < played.real_end_s
    ]
    connected_s = down_for_s + player.redialled_after_s(played)
    # The next fault may have come before any fresh reading did.
    live_after_s = played.drain.first_fresh_s - last.end_s
    fresh_s = down_for_s + live_after_s if live_after_s < inf else connected_s
    redials = Redials(failed_s, down_for_s, connected_s, fresh_s)
    return redials.doubt(live_within_s(player.timing.contract), was_compressed)
