"""What is kept of compiled firmware that went wrong: each such device's output and its flash."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.verdict import Clause
from fleetdrill.firmware_sim.compiled.console import Console
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES
from fleetdrill.units import iso_time

FOLDER = "devices"


def console_of(device: Device) -> Console | None:
    """Only compiled firmware has one."""
    return getattr(device.boots[-1].firmware, "console", None) if device.boots else None


def clock_time(at_s: float) -> str:
    """Since the start of the drill, as in 8:10:03.250."""
    minutes, milliseconds = divmod(round(at_s * 1000), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


class DeviceFiles:
    """With no folder it keeps nothing, and still has its notes."""

    def __init__(self, run_folder: Path | None, start_s: float) -> None:
        self._folder = run_folder
        self._start_s = start_s
        self._mistakes: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}
        self._kept: list[str] = []

    def add_trial(self, result: TrialResult, devices: Sequence[Device]) -> None:
        clauses = (c for own in (result.clauses, *result.groups.values()) for c in own)
        self.add(result.name, clauses, devices)

    def add(self, played: str, clauses: Iterable[Clause], devices: Sequence[Device]) -> None:
        """Keep the first device, the first to make each mistake, and the worst of each failure."""
        wanted = {c.worst_device for c in clauses if c.verdict in ("fail", "inconclusive")}
        consoles = [(device, c) for device in devices if (c := console_of(device))]
        for device, console in consoles:
            self._mistakes.update(console.mistakes)
            for kind, (at_s, what) in console.firsts.items():
                if kind not in self._firsts:
                    where = f"{device.id} at {clock_time(at_s)} of the {played}"
                    self._firsts[kind] = f"{where}: {what}"
                    wanted.add(device.id)
        for device, console in consoles:
            if device.id in wanted or (played == "drill" and device is consoles[0][0]):
                self._keep(Path(FOLDER, played.replace(" ", "-"), device.id), device, console)

    def _keep(self, place: Path, device: Device, console: Console) -> None:
        if not self._folder:
            return
        folder = self._folder / place
        folder.mkdir(parents=True, exist_ok=True)
        self._kept.append(place.as_posix())
        with (folder / "console.log").open("w", encoding="utf-8") as log:
            if dropped := console.printed - len(console.lines):
                log.write(f"[{dropped:,} earlier lines were not kept]\n")
            for at_s, line in console.lines:
                text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in _as_text(line))
                log.write(f"{clock_time(at_s):>13}  {iso_time(self._start_s + at_s)}  {text}\n")
        with (folder / "flash.bin").open("wb") as image:
            for sector in range(device.flash.sectors):
                image.write(device.flash.read(sector, 0, SECTOR_BYTES))

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{count:,} {kind}. The first was on {self._firsts[kind]}."
            for kind, count in self._mistakes.items()
        ]
        if self._kept:
            places = ", ".join(dict.fromkeys(self._kept))
            notes.append(f"The printf output and the flash image of a device are in: {places}.")
        return notes


def _as_text(line: bytes) -> str:
    return line.decode(errors="backslashreplace")
