"""Playing one copy's part: its readings and its faults, on a clock that skips what it can."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from time import monotonic

import numpy as np

from fleetdrill.checks.evidence import Span
from fleetdrill.drills.gateway.drain import Drain, Ending
from fleetdrill.drills.gateway.gateway import Gateway
from fleetdrill.drills.gateway.phases import INSTANT_S, Phase, absences_of, phases_of
from fleetdrill.drills.gateway.readings import Readings
from fleetdrill.drills.gateway.relay import LinkState
from fleetdrill.drills.gateway.timing import Timing
from fleetdrill.drills.scenario.faults import Absence
from fleetdrill.drills.scenario.plan import Hit
from fleetdrill.units import show_duration

_LOOK_EVERY_S = 0.1
_MESSAGES_AT_ONCE = 100
# For the program to notice a fault, or to put away a reading that it has taken.
_REACTION_S = 0.25
_FIRST_DIAL_WAIT_S = 2.0
# However short the hold, or a program that saves each second would seem to lose hours.
_TRUE_SPEED_BEFORE_A_CUT_S = 4.0
_LONGEST_IDLE_S = 15.0
STALLED_AFTER_S = 20.0
MOST_BEHIND_S = 60.0


class FellBehind(Exception):
    """The program does not take its readings as fast as the drill needs."""


@dataclass
class Played:
    """An absence, and what followed. Real times are on the monotonic clock."""

    phases: list[Phase]
    real_start_s: float
    # Since when the program had been running, and the link in its last state.
    real_steady_s: float = 0.0
    real_end_s: float = inf
    drain: Drain | None = None


class Player:
    def __init__(
        self, gateway: Gateway, readings: Readings, hits: Sequence[Hit], timing: Timing
    ) -> None:
        self.gateway, self.readings, self.timing = gateway, readings, timing
        faults = [(hit, hit.fault.during) for hit in hits if isinstance(hit.fault, Absence)]
        self.awaiting_drain = [hit for hit, during in faults if during == "drain"]
        self._coming = [
            self._at_a_sample(hit) if during == "write" else hit
            for hit, during in faults
            if during != "drain"
        ]
        self.played: list[Played] = []
        self.ending: Ending | None = None
        self.fell_behind: str | None = None
        self.ended_s = inf
        self.upstream_by_second: Counter[int] = Counter()
        # The latest that a live reading was fed.
        self.slip_s = 0.0
        self._offset_s = -monotonic()
        self._owed_from = 0
        self._fed_at_s = 0.0
        self._drain = Drain(readings, timing, 0.0, 0.0, 0)
        self._is_struck = asyncio.Event()

    @property
    def now_s(self) -> float:
        return monotonic() + self._offset_s

    @property
    def is_settled(self) -> bool:
        """Whether all that is missing is lost."""
        return self.ending is Ending.SETTLED

    @property
    def was_killed(self) -> bool:
        return any(not phase.has_power for played in self.played for phase in played.phases)

    @property
    def skipped_s(self) -> float:
        """How much time the plan skips before the last return."""
        plans = [phases_of(hits, self.timing.hold_s) for hits in absences_of(self._coming)]
        if not plans or self.timing.hold_s is None:
            return 0.0
        return plans[-1][-1].end_s - sum(phase.real_s for plan in plans for phase in plan)

    def redialled_after_s(self, played: Played) -> float:
        """How long after the link's return it next dialled; 0 if it never did."""
        waits_s = (at_s - played.real_end_s for at_s in self.gateway.relay.dials_s)
        return next((wait_s for wait_s in waits_s if wait_s >= 0), 0.0)

    def _at_a_sample(self, hit: Hit) -> Hit:
        start_s = self.readings.time_s(self.readings.samples_before(hit.start_s)) + INSTANT_S
        return Hit(hit.fault, hit.device, start_s, start_s + hit.fault.lasts)

    def _set_clock(self, time_s: float) -> None:
        self._offset_s = time_s - monotonic()

    async def start(self) -> None:
        self.gateway.start()
        await self.gateway.prove_ready(lambda: self.readings.canary(self.now_s))

    def on_arrival(self, numbers: Sequence[int], payload: bytes) -> None:
        self.gateway.was_heard.set()
        now_s, fed = self.now_s, len(self.readings.taken_s)
        if self.ended_s < inf or not (numbers := [each for each in numbers if each < fed]):
            return
        self.upstream_by_second[int(now_s)] += 1
        for number in numbers:
            self._drain.hear(number, now_s)
            self.readings.arrive(number, payload, now_s)
        due = next((hit for hit in self.awaiting_drain if hit.start_s <= now_s), None)
        is_online = self.gateway.relay.state is LinkState.UP and not self._is_struck.is_set()
        if due and is_online and self._drain.is_in_the_middle:
            self.awaiting_drain.remove(due)
            self._coming.append(Hit(due.fault, due.device, now_s, now_s + due.fault.lasts))
            self._is_struck.set()

    async def play(self, at_least_s: float) -> None:
        self._set_clock(0.0)
        try:
            while True:
                await self._stay_online(at_least_s)
                if not self._coming:
                    break
                absence = next(absences_of(self._coming))
                self._coming = [hit for hit in self._coming if all(hit is not h for h in absence)]
                await self._stay_away(phases_of(absence, self.timing.hold_s))
        except FellBehind as reason:
            self.fell_behind, self.ending = str(reason), None
        self.ended_s = self.now_s
        await self.gateway.kill()

    async def _stay_online(self, at_least_s: float) -> None:
        """Until the next fault, or until there is nothing more to learn."""
        readings, drain, may_skip = self.readings, self._drain, self.timing.hold_s is not None
        if not self.gateway.is_running:
            await self.start()
            readings.skip_to(readings.samples_before(self.now_s))
        until_s = min((hit.start_s for hit in self._coming), default=inf)
        if may_skip and not self.played:
            await self._skip_towards(until_s if self._coming else at_least_s)
            if self._coming:
                return
        while not self._is_struck.is_set():
            await self._feed_live(min(self.now_s, until_s))
            if self.now_s >= until_s:
                return
            self.ending = drain.ending(self.now_s)
            if self.ending and not self._coming and (may_skip or self.now_s >= at_least_s):
                return
            if self.ending and may_skip:
                if self.is_settled:
                    self._owed_from = readings.newest_arrived + 1
                return await self._skip_towards(until_s)
            if may_skip and self._is_idle():
                self._set_clock(min(readings.next_s, until_s))
            with suppress(TimeoutError):
                due_s = min(readings.next_s, until_s) - self.now_s
                async with asyncio.timeout(min(due_s, _LOOK_EVERY_S)):
                    await self._is_struck.wait()

    def _is_idle(self) -> bool:
        """Whether it has sent all that it will until a sample that is still far off."""
        readings, now_s = self.readings, self.now_s
        if readings.next_s - now_s < _LONGEST_IDLE_S or not self.gateway.relay.is_connected:
            return False
        if readings.has_newest_arrived and self._drain.is_whole:
            return True
        return now_s - max([self._drain.heard_s, *readings.taken_s[-1:]]) >= self.timing.settle_s

    async def _skip_towards(self, until_s: float) -> None:
        """Hours of readings fed at once would be a backlog, so only the last is taken."""
        readings = self.readings
        await self._until_delivered(until_s)
        if (last := readings.samples_before(until_s) - 1) >= readings.next_sample:
            readings.skip_to(last)
            self._set_clock(max(self.now_s, readings.next_s))
            await self._feed_live(until_s)
            if until_s - readings.taken_s[-1] > 2 * INSTANT_S:  # or a cut is to catch it in a write
                await self._until_delivered(inf)
        if not self._is_struck.is_set():
            self._set_clock(until_s)

    async def _until_delivered(self, until_s: float) -> None:
        wait_s = min(self.timing.settle_s, until_s - self.now_s)
        await _wait_for(lambda: self.readings.has_newest_arrived, wait_s)
        # The acknowledgement is still on its way back.
        await asyncio.sleep(min(self.readings.group.link.round_trip, wait_s))

    async def _feed_live(self, before_s: float) -> None:
        while (due_s := self.readings.next_s) < before_s:
            await self._feed(1, self.now_s - due_s)
            self.slip_s = max(self.slip_s, self.now_s - due_s)

    async def _feed(self, samples: int, behind_s: float) -> None:
        if behind_s > MOST_BEHIND_S:
            raise FellBehind(f"feeding fell more than {show_duration(MOST_BEHIND_S)} behind")
        try:
            async with asyncio.timeout(STALLED_AFTER_S):
                await self.gateway.feed.give(self.readings.take(samples))
        except TimeoutError:
            raise FellBehind(
                f"feeding fell behind: it kept readings waiting {show_duration(STALLED_AFTER_S)}"
            ) from None

    async def _stay_away(self, phases: list[Phase]) -> None:
        gateway, readings = self.gateway, self.readings
        self._is_struck.clear()
        self.played.append(played := Played(phases, monotonic()))
        for phase, following in zip(phases, [*phases[1:], None], strict=True):
            self._set_clock(phase.start_s)
            if phase.link is not gateway.relay.state or not gateway.is_running:
                played.real_steady_s = monotonic()
            gateway.relay.set_state(phase.link)
            real_end_s = monotonic() + phase.real_s
            if phase.has_power:
                if not gateway.is_running:
                    await self._restart_in_the_dark()
                await self._feed_in_the_dark(phase, real_end_s, following)
                if not (following and following.starts_in_write):
                    await asyncio.sleep(max(0.0, self._fed_at_s + _REACTION_S - monotonic()))
            else:
                if gateway.is_running:
                    await gateway.kill()
                    readings.lose_power(phase.starts_in_write)
                readings.skip_to(readings.samples_before(phase.end_s))
                await asyncio.sleep(real_end_s - monotonic())
        back_s, played.real_end_s = phases[-1].end_s, monotonic()
        self._set_clock(back_s)
        gateway.relay.set_state(LinkState.UP, phases[-1].ends_in_reset)
        down_for_s = played.real_end_s - played.real_start_s
        played.drain = self._drain = Drain(
            readings, self.timing, back_s, down_for_s, self._owed_from
        )

    async def _restart_in_the_dark(self) -> None:
        gateway, dials = self.gateway, len(self.gateway.relay.dials_s)
        gateway.start()
        await gateway.prove_listening(self.readings.canary(self.now_s))
        # A program that is still starting must not be handed hours of readings.
        await _wait_for(lambda: len(gateway.relay.dials_s) > dials, _FIRST_DIAL_WAIT_S)

    async def _feed_in_the_dark(
        self, phase: Phase, real_end_s: float, following: Phase | None
    ) -> None:
        """The last half of the real time runs at true speed, so that short timers are tested."""
        real_start_s = min(monotonic() + _REACTION_S * phase.is_compressed, real_end_s)
        tail_s = (real_end_s - real_start_s) / 2
        if is_killed_next := bool(following and not following.has_power):
            tail_s = max(tail_s, min(_TRUE_SPEED_BEFORE_A_CUT_S, phase.lasts_s))
        tail_from_s, real_tail_from_s = phase.end_s - tail_s, max(real_start_s, real_end_s - tail_s)
        await self._feed_evenly((phase.start_s, tail_from_s), (real_start_s, real_tail_from_s))
        if is_killed_next:
            real_end_s = max(real_end_s, monotonic() + tail_s)
        may_end_early = self.timing.has_worst_luck and phase.is_compressed and not following
        await self._feed_evenly(
            (tail_from_s, phase.end_s), (real_end_s - tail_s, real_end_s), may_end_early
        )

    async def _feed_evenly(self, span_s: Span, real_s: Span, may_end_early: bool = False) -> None:
        """Feed the samples of a span of the scenario over a span of real time."""
        readings, began_s, is_over = self.readings, monotonic(), False
        at_once = max(1, _MESSAGES_AT_ONCE // readings.messages_a_sample)
        while not is_over:
            await asyncio.sleep(min(_LOOK_EVERY_S, real_s[1] - monotonic()))
            is_over = monotonic() >= real_s[1] or (
                may_end_early and self._is_worst_moment(real_s[1])
            )
            until_s = span_s[1] if is_over else float(np.interp(monotonic(), real_s, span_s))
            while (wanted := readings.samples_before(until_s) - readings.next_sample) > 0:
                due_s = max(began_s, float(np.interp(readings.next_s, span_s, real_s)))
                # Once the last has been read by itself, all before it have been dealt with.
                await self._feed(min(at_once, wanted - 1) or 1, monotonic() - due_s)
                self._fed_at_s = monotonic()

    def _is_worst_moment(self, real_end_s: float) -> bool:
        """Whether a dial has just failed, and the next will probably come too late."""
        now_s, since_s = monotonic(), self.played[-1].real_steady_s
        dials_s = [dial_s for dial_s in self.gateway.relay.dials_s if dial_s > since_s]
        longest_s = max((to_s - from_s for from_s, to_s in pairwise(dials_s)), default=0.0)
        return longest_s > real_end_s - now_s > 0 and now_s - dials_s[-1] < 2 * _LOOK_EVERY_S


async def _wait_for(condition: Callable[[], bool], longest_s: float) -> None:
    deadline_s = monotonic() + longest_s
    while not condition() and monotonic() < deadline_s:
        await asyncio.sleep(_LOOK_EVERY_S / 2)
