"""The progress bar, on standard error. It reads the drill from its own thread."""

from collections.abc import Iterable

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.cli.terminal import console
from fleetdrill.drills.world.simulation import World
from fleetdrill.units import show_duration


class DrillProgress(Progress):
    def __init__(self) -> None:
        self._world: World | None = None
        self._audited = 0
        out = console(stderr=True)
        columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(
            *columns, console=out, transient=True, refresh_per_second=4, disable=not out.is_terminal
        )
        self._bar = self.add_task("starting", total=None)

    def on_world(self, world: World) -> None:
        self._world = world

    def on_audit(self, _: DeviceTruth) -> None:
        self._audited += 1

    def get_renderables(self) -> Iterable[RenderableType]:
        if self._world:
            stage, done, total = self._stage(self._world)
            self.update(self._bar, description=stage, completed=done, total=total)
        return super().get_renderables()

    def _stage(self, world: World) -> tuple[str, float, float]:
        now_s, over_s = world.loop.time(), world.scenario.faults_over_s
        if self._audited:
            return "auditing every reading", self._audited, len(world.devices) + 1
        if now_s < over_s:
            return f"{show_duration(round(now_s))} into the drill", now_s, over_s
        some = world.devices[:: len(world.devices) // 200 + 1]
        logs = [device.boots[-1].firmware.log for device in some if device.boots]
        sent, sealed = sum(log.released for log in logs), sum(log.sendable_end for log in logs)
        return f"draining for {show_duration(round(now_s - over_s))}", sent, sealed + 1
