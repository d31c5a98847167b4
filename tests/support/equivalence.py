"""One scenario played with the longest runs of samples, and with runs of one."""

from types import SimpleNamespace

from msgspec.structs import asdict

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES

# A run is billed as so many of its newest message, whose values may have more or fewer digits.
_BILL_TOLERANCE = 0.02


def played_both_ways(source):
    return [_played(source, makes_runs) for makes_runs in (True, False)]


def _played(source, makes_runs):
    worlds = []
    options = Options(on_world=worlds.append, trials=False, makes_runs=makes_runs)
    result, details = run_drill(source, options)
    (world,) = worlds
    flashes = [device.flash for device in world.devices]
    return SimpleNamespace(
        flash=[{s: f.read(s, 0, SECTOR_BYTES) for s in f.used_sectors()} for f in flashes],
        verdicts={clause.name: clause.verdict for clause in result.clauses},
        figures=[asdict(result.metrics), *map(asdict, details.devices)],
        commits=len(world.observer.lags_s),
    )


def differences(one, other):
    found = [part for part in ("flash", "verdicts") if getattr(one, part) != getattr(other, part)]
    for ours, theirs in zip(one.figures, other.figures, strict=True):
        found += [
            (ours.get("device"), name, ours[name], theirs[name])
            for name in ours
            if not _is_alike(name, ours[name], theirs[name])
        ]
    return found


def _is_alike(name, ours, theirs):
    if ours == theirs or ours is None or theirs is None:
        return ours == theirs
    if name == "data_bytes_per_month":
        return abs(ours - theirs) <= _BILL_TOLERANCE * theirs
    if isinstance(ours, tuple | list) and len(ours) == len(theirs):
        return all(_is_alike(name, *pair) for pair in zip(ours, theirs, strict=True))
    return name.endswith("_s") and not name.endswith("per_s") and abs(ours - theirs) <= 1
