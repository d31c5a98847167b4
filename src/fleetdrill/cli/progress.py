"""A drill's progress, on standard error. It reads the drill from a thread of its own."""

import threading
from collections.abc import Iterable

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.cli.terminal import console, print_lines
from fleetdrill.drills.world.simulation import FleetWorld
from fleetdrill.units import show_duration

_FIRST_LINE_S, _LINE_EVERY_S = 5.0, 30.0


class DrillProgress(Progress):
    """A bar on a terminal. Elsewhere, a drill that takes real time prints a line now and then."""

    def __init__(self, takes_real_time: bool = False) -> None:
        self._world: FleetWorld | None = None
        self._said = ""
        self._audited = 0
        out = console(stderr=True)
        columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(
            *columns, console=out, transient=True, refresh_per_second=4, disable=not out.is_terminal
        )
        self._bar = self.add_task("starting", total=None)
        self._prints_lines = takes_real_time and not out.is_terminal
        self._stopped = threading.Event()
        self._printer = threading.Thread(target=self._print_lines, daemon=True)

    def start(self) -> None:
        super().start()
        if self._prints_lines:
            self._printer.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._printer.is_alive():
            self._printer.join()
        super().stop()

    def on_progress(self, text: str) -> None:
        """For work that has no world to read."""
        self._said = text

    def on_world(self, world: FleetWorld) -> None:
        self._world = world

    def on_audit(self, _: DeviceTruth) -> None:
        self._audited += 1

    def get_renderables(self) -> Iterable[RenderableType]:
        if now := self._now():
            stage, done, total = now
            self.update(self._bar, description=stage, completed=done, total=total)
        return super().get_renderables()

    def _print_lines(self) -> None:
        wait_s = _FIRST_LINE_S
        while not self._stopped.wait(wait_s):
            if now := self._now():
                stage, done, total = now
                print_lines(f"{stage} ({done / total:.0%})" if total else stage, stderr=True)
                wait_s = _LINE_EVERY_S

    def _now(self) -> tuple[str, float, float | None] | None:
        if self._said:
            return self._said, 0, None
        return self._stage(self._world) if self._world else None

    def _stage(self, world: FleetWorld) -> tuple[str, float, float]:
        now_s, over_s = world.loop.time(), world.scenario.faults_over_s
        if self._audited:
            return "auditing every reading", self._audited, len(world.devices) + 1
        if now_s < over_s:
            return f"{show_duration(round(now_s))} into the drill", now_s, over_s
        return f"draining for {show_duration(round(now_s - over_s))}", world.progress(), 1
