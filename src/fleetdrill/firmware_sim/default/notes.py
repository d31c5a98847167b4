"""The firmware's account of its readings: which it still holds, and how it lost the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from fleetdrill.firmware_sim.default.block_log import BlockLog
from fleetdrill.firmware_sim.default.sealing import Sealer
from fleetdrill.firmware_sim.hardware.flash import NorFlash
from fleetdrill.firmware_sim.hardware.sampler import NEVER
from fleetdrill.wire.messages import Gap
from fleetdrill.wire.notes import HELD, IN_RAM, Note

RELEASED = "released before it was stored"
WIPED = "wiped"
FULL = "full"
FLASH_FAILED = "flash failed"


def notes_on(
    boots: Sequence[Sealer],
    wanted: Sequence[int],
    gaps: Sequence[Gap],
    flash: NorFlash,
    in_ram: bool,
) -> list[list[Note]]:
    mounted = [boot for boot in boots if hasattr(boot, "log")]
    newest = {boot.log.generation: boot.log for boot in mounted}
    declared, recovered = defaultdict(list), defaultdict(list)
    for gap in dict.fromkeys((gap.generation, gap.first, gap.end, gap.cause) for gap in gaps):
        declared[gap[0]].append(gap[1:])
    for boot in mounted:
        for block in boot.recovered:
            recovered[block.generation, block.boot].append(block)
    # Unless it was wiped, a flash is formatted again only when no sector header can be read.
    erased = IN_RAM if in_ram else WIPED if flash.wipes else "corrupt"

    def cause(log: BlockLog, sequence: int) -> str:
        if sequence < 0:
            return FLASH_FAILED if flash.worn else FULL
        is_current = log is mounted[-1].log
        if is_current and sequence >= log.released and log.read(sequence):
            return HELD
        for first, end, why in declared[log.generation]:
            if first <= sequence < end:
                return why
        if sequence < log.released:
            return RELEASED
        return log.hole_at(sequence)[1] if is_current else erased

    def notes(boot: Sealer) -> Iterator[Note]:
        if not hasattr(boot, "log"):
            yield Note(0, NEVER, IN_RAM)
            return
        log, unsealed = newest[boot.log.generation], boot.sealed * boot.channels
        causes = [cause(log, end - 1) for end in boot.ends]
        edges, at = [*boot.firsts, max(unsealed, boot.firsts[-1] + 1 if boot.firsts else 0)], 0
        for why, alike in groupby(causes):
            first, at = at, at + len(list(alike))
            yield Note(edges[first], edges[at], why)
        was_wiped = log is not mounted[-1].log and erased == WIPED and boot.log is log
        yield Note(edges[-1], NEVER, WIPED if was_wiped else IN_RAM)
        for block in recovered[log.generation, boot.log.boot]:
            first = block.first_sample * boot.channels + block.first_channel
            yield Note(first, first + block.samples * block.channels, cause(log, block.sequence))

    return [list(notes(boots[at])) for at in wanted]
