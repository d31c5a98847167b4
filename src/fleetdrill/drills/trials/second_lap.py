"""For compiled firmware: outages until its flash has been filled once, and then one more."""

from collections.abc import Sequence
from math import ceil

from fleetdrill.checks.result import TrialResult
from fleetdrill.drills.scenario.tables import DAY_S, Group
from fleetdrill.drills.trials.moments import Moments
from fleetdrill.drills.trials.player import TrialPlayer, has_failed_on
from fleetdrill.drills.world.simulation import World
from fleetdrill.firmware_sim.hardware.flash import BLANK, SECTOR_BYTES, NorFlash

NAME = "second lap trial"
_LONGEST_LAP_S = 60 * DAY_S
# The pace of writing is measured over one outage, and may not keep up.
_SPARE_LAP = 1.1
_LEAST_ONLINE_S = 600.0


def play_second_lap(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    """A group that has already lost readings or crashed is spared it."""
    term_s, played = player.scenario.sla.no_loss_for, []
    for group in player.scenario.all_groups:
        if not (term_s and group.firmware.binary) or has_failed_on(earlier, group, "no_loss"):
            continue
        lap_s, online_s = _pace(player, group, term_s)
        if lap_s <= _LONGEST_LAP_S:
            outages = ceil(_SPARE_LAP * lap_s / (term_s + online_s)) + 1
            starts_s = [number * (term_s + online_s) for number in range(outages)]
            played.append(player.one_device(NAME, group, starts_s, term_s, "no_loss"))
    return played


def _pace(player: TrialPlayer, group: Group, term_s: float) -> tuple[float, float]:
    """How long its flash takes to fill, and ample time to send what the longest outage leaves."""
    dark_s, from_s, filled = min(term_s, DAY_S), Moments(group).settled_s, []

    def measure(world: World) -> None:
        (device,) = world.devices
        for at_s in (from_s, from_s + dark_s):
            world.loop.call_at(at_s, lambda: filled.append(_filled_bytes(device.settled_flash())))

    trial = player.one_device(NAME, group, [0.0], dark_s, "history_within", measure)
    lap_s = dark_s * group.firmware.flash_size / max(1e-9, filled[1] - filled[0])
    longest_s = player.scenario.longest_wait_s
    drained_s = next((c.measured for c in trial.clauses if c.name == "history_within"), None)
    if drained_s is None:
        return lap_s, longest_s
    return lap_s, min(longest_s, 2 * drained_s * term_s / dark_s + _LEAST_ONLINE_S)


def _filled_bytes(flash: NorFlash) -> int:
    return sum(len(flash.read(at, 0, SECTOR_BYTES).rstrip(BLANK)) for at in flash.used_sectors())
