"""Where a reading that the store lacks has gone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.ledger import FleetSettings, StreamLedger
from fleetdrill.backend.readings import Indices, Readings, device_history
from fleetdrill.drills.world.device import Boot, Device
from fleetdrill.firmware_sim.block_log import BLOCK, RECOVERED_BLOCK
from fleetdrill.firmware_sim.ring import survey

RELEASED = "released before it was stored"
WIPED = "wiped"
FULL = "full"
FLASH_FAILED = "flash failed"


def still_to_send(device: Device) -> list[Readings]:
    """The readings in the blocks that the flash's bytes hold and the device has not released."""
    log = device.boots[-1].firmware.log
    blocks = [
        (record.number, 0.0, record.payload)
        for record in survey(device.flash).records
        if record.kind in (BLOCK, RECOVERED_BLOCK) and record.number >= log.released
    ]
    ledger = StreamLedger(log.generation, 0, blocks, [], [], [], [], None)
    return device_history([ledger], FleetSettings()).boots


def causes_of_loss(
    device: Device, boot: Boot, cells: Indices, ledgers: Sequence[StreamLedger]
) -> NDArray[np.str_]:
    """A cause for each of these readings, none of which is stored or still to be sent."""
    recorder, generation = boot.firmware.recorder, boot.firmware.log.generation
    last = next(b for b in reversed(device.boots) if b.firmware.log.generation == generation)
    log, reformatted = last.firmware.log, last is not device.boots[-1]
    # Unless it was wiped, a flash is formatted again only when no sector header can be read.
    erased = WIPED if device.flash.wipes else "corrupt"
    gaps = [gap for ledger in ledgers if ledger.generation == generation for gap in ledger.gaps]

    def cause(block: int) -> str:
        if block < 0:
            return erased if reformatted else "never written"
        sequence = recorder.sequences[block]
        if sequence < 0:
            return FLASH_FAILED if device.flash.worn else FULL
        for gap in gaps:
            if gap.first <= sequence < gap.end:
                return gap.cause
        if sequence < log.released:
            return RELEASED
        return erased if reformatted else log.hole_at(sequence)[1]

    blocks = np.searchsorted(recorder.firsts, cells, "right") - 1
    blocks[cells >= recorder.sealed * device.fridge.probes] = -1
    distinct, of_cell = np.unique(blocks, return_inverse=True)
    return np.array([cause(block) for block in distinct.tolist()])[of_cell]
