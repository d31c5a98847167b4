"""Starting every copy, playing them all at once, and leaving nothing behind."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import count
from math import inf
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.descriptors import raise_descriptor_limit
from fleetdrill.drills.gateway.feeds import open_feed
from fleetdrill.drills.gateway.gateway import Gateway
from fleetdrill.drills.gateway.player import Player
from fleetdrill.drills.gateway.program import Program
from fleetdrill.drills.gateway.readings import Readings
from fleetdrill.drills.gateway.recorder import Recorder
from fleetdrill.drills.gateway.relay import LinkState, Relay
from fleetdrill.drills.gateway.stages import Stage
from fleetdrill.drills.gateway.timing import Timing
from fleetdrill.drills.world.signals import Replays, signals_of
from fleetdrill.errors import FleetdrillError

_STARTS_AT_ONCE = 16


@dataclass
class Run:
    run_id: str
    program: Program
    program_file: Path
    stages: Sequence[Stage]
    replays: Replays
    broker: BrokerAddress | None
    is_real_time: bool
    settle_s: float
    on_progress: Callable[[str], object]
    _recorder: Recorder = field(default_factory=Recorder)
    _feed_ports: set[int] = field(default_factory=set)

    @property
    def players(self) -> list[Player]:
        return [player for stage in self.stages for player in stage.players]

    def play(self) -> None:
        """Leaves each stage's players as they were at its end."""
        raise_descriptor_limit()
        try:
            with TemporaryDirectory(prefix="fleetdrill-", ignore_cleanup_errors=True) as folder:
                asyncio.run(self._play(Path(folder)))
        except asyncio.CancelledError:
            raise SystemExit(128 + signal.SIGTERM) from None
        except ExceptionGroup as errors:
            first: Exception = errors.subgroup(FleetdrillError) or errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            raise first from None

    async def _play(self, folder: Path) -> None:
        if threading.current_thread() is threading.main_thread():
            own_task = asyncio.current_task()
            assert own_task
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, own_task.cancel)
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            endless = [tasks.create_task(self._report_progress())]
            if self.broker:
                subscribed, topic = asyncio.Event(), self.program.upstream_topic
                listening = self._recorder.listen(self.broker, topic, subscribed)
                endless.append(tasks.create_task(listening))
                await subscribed.wait()
            numbers = count()
            for stage in self.stages:
                for index in range(len(stage.plan.ids)):
                    player = await self._new_player(
                        stage, index, next(numbers), folder, stack, tasks
                    )
                    stage.players.append(player)
            await self._start_all()
            async with asyncio.TaskGroup() as playing:
                for stage in self.stages:
                    # Readings are back-dated, and catch up with the clock at the last return.
                    start_s = time.time() - max(player.skipped_s for player in stage.players)
                    for player in stage.players:
                        player.readings.start_s = round(start_s, 3)
                        playing.create_task(player.play(self._at_least_s(stage)))
            for task in endless:
                task.cancel()

    def _at_least_s(self, stage: Stage) -> float:
        scenario = stage.scenario
        return max(scenario.faults_over_s, scenario.at_least if self.is_real_time else 0.0)

    async def _new_player(
        self,
        stage: Stage,
        index: int,
        number: int,
        folder: Path,
        stack: AsyncExitStack,
        tasks: asyncio.TaskGroup,
    ) -> Player:
        scenario, plan, program, recorder = stage.scenario, stage.plan, self.program, self._recorder
        device, group = plan.ids[index], plan.groups[index]
        # Trials never write to the user's backend.
        upstream = (None if stage.is_trial else self.broker) or await recorder.serve(stack)
        relay = await stack.enter_async_context(Relay(upstream, group.link))
        feed = await open_feed(program.feed, stack, self._feed_ports)
        gateway = Gateway(device, program, self.program_file, folder / device, feed, relay, tasks)
        stack.callback(gateway.close)
        rng = Random(f"{scenario.seed}/device/{index}")
        signals = signals_of(plan, index, group.all_channels, self.replays, rng)
        readings = Readings(
            device, group, signals, round(rng.uniform(0, group.sample_every), 3), program.template,
            recorder.tokens, number, self.run_id,
        )  # fmt: skip
        timing = Timing(
            scenario.sla,
            hold_s=None if self.is_real_time else program.hold * stage.share_of_hold,
            settle_s=self.settle_s,
            jitter_s=group.firmware.jitter * ("jitter" in group.firmware.model_fields_set),
            longest_wait_s=scenario.longest_wait_s,
            has_worst_luck=stage.is_trial,
        )
        player = Player(gateway, readings, plan.hits_on(index), timing)
        recorder.listeners[number] = player.on_arrival
        return player

    async def _start_all(self) -> None:
        turns = asyncio.Semaphore(_STARTS_AT_ONCE)

        async def start(player: Player) -> None:
            async with turns:
                await player.gateway.install()
                await player.start()

        async with asyncio.TaskGroup() as starting:
            for player in self.players:
                starting.create_task(start(player))

    async def _report_progress(self) -> None:
        while True:
            self.on_progress(_progress(self.players))
            await asyncio.sleep(1)


def _progress(players: Sequence[Player]) -> str:
    if not (fed := sum(len(player.readings.taken_s) for player in players)):
        return "starting the copies"
    arrived = fed - sum(player.readings.arrivals.count(0) for player in players)
    playing = [player for player in players if player.ended_s == inf]
    dark = sum(player.gateway.relay.state is not LinkState.UP for player in playing)
    return (
        f"copies running: {len(playing)} of {len(players)}, {dark} dark; "
        f"{arrived:,} of {fed:,} messages have arrived"
    )
