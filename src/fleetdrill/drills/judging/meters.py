"""What a device used of its flash and its data plan."""

from fleetdrill.backend.readings import DeviceHistory
from fleetdrill.checks.evidence import merged
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.drills.scenario.tables import DAY_S
from fleetdrill.drills.world.fleet import line_of
from fleetdrill.drills.world.simulation import Ending, FleetWorld
from fleetdrill.firmware_sim.hardware.flash import ENDURANCE_ERASES
from fleetdrill.firmware_sim.hardware.link import MESSAGE_OVERHEAD_BYTES, PACKET_BYTES


def read_meters(
    figures: DeviceFigures, world: FleetWorld, ending: Ending, index: int, history: DeviceHistory
) -> None:
    device, ran_s = world.devices[index], ending.at_s
    flash, days, data_bytes = device.flash, ran_s / DAY_S, ending.data_bytes[index]
    figures.block_bytes, figures.block_readings = history.block_bytes, history.block_readings
    # Mounting writes a record too, but once a boot and not once a day.
    figures.flash_writes_per_day = max(0, ending.flash_writes[index] - len(device.boots)) / days
    if flash.erases:
        # Until the ring has turned, the worst sector's one erase overstates its pace.
        erases = max(max(flash.erases.values()) - 1, sum(flash.erases.values()) / flash.sectors)
        figures.flash_life_years = ENDURANCE_ERASES / erases * days / 365.25
    said_dead = any(ledger.hello and ledger.hello.holds_s == 0 for ledger in history.ledgers)
    figures.dead_buffer = said_dead or len(flash.worn) >= flash.sectors - 1

    # History and its acks cost the same with or without an outage. The rest stops while the
    # device has no broker, but not while only the backend is down.
    blocks = sum(len(ledger.blocks) for ledger in history.ledgers)
    history_bytes = figures.block_bytes + blocks * (MESSAGE_OVERHEAD_BYTES + PACKET_BYTES)
    history_bytes = min(data_bytes, history_bytes + line_of(device).received_bytes)
    offline = merged([*world.plan.absences(index), *world.plan.broker_restarts])
    online_s = ran_s - sum(back_s - away_s for away_s, back_s in offline)
    bytes_per_s = history_bytes / ran_s + (data_bytes - history_bytes) / max(1.0, online_s)
    figures.data_bytes_per_month = bytes_per_s * 30 * DAY_S
