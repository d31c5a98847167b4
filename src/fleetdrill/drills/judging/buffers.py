"""The `buffer_holds` test: a device of each group, alone and dark for the full term.

It stands for the whole group and for an outage at any moment, so it gets the worst of each chance.
"""

from random import Random

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import create_store
from fleetdrill.checks.clauses import BufferTest
from fleetdrill.checks.contract import Contract
from fleetdrill.drills.judging.audit import DeviceAudit, truth_of
from fleetdrill.drills.scenario.faults import Outage
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.scenario.tables import BackendTable, CloudTable
from fleetdrill.drills.world.device import Device
from fleetdrill.drills.world.simulation import Setup, World, simulate
from fleetdrill.firmware_sim.fridge import Fridge


class _Highest(Random):
    """Makes the fridge that swings widest and fastest, whose readings pack worst."""

    def uniform(self, a: float, b: float) -> float:
        return b


def buffer_tests(world: World) -> list[BufferTest]:
    """The device tested is the group's most worn, with the wear that the drill left it."""
    dark_s = world.scenario.sla.no_loss_for
    if dark_s is None:
        return []
    return [
        _keep_dark(world, max((world.devices[i] for i in indices), key=_wear), dark_s)
        for indices in members(world.scenario).values()
    ]


def _wear(device: Device) -> int:
    return len(device.flash.worn)


def _keep_dark(world: World, device: Device, dark_s: float) -> BufferTest:
    group, replay = device.design.group, device.design.replay
    firmware, announced_s = group.firmware, world.scenario.backend.jitter
    # The block that was open when the network went waits too, and all wait out the jitter.
    jitter_s = firmware.jitter if announced_s is None else announced_s
    waiting_s = firmware.block_every + dark_s + firmware.reconnect_max + jitter_s
    # A flash is full at the same moment either way, and this way what it kept says when.
    tested_firmware = firmware.model_copy(update={"jitter": 0.0, "when_full": "drop_newest"})
    alone = world.scenario.model_copy(
        update={
            "groups": [group.model_copy(update={"devices": 1, "firmware": tested_firmware})],
            "faults": [Outage.model_construct(at=0.0, lasts=waiting_s)],
            "at_least": 0.0,
            "backend": BackendTable(),
            "cloud": CloudTable(),
            "sla": Contract(),
        }
    )

    def prepare(twin: World) -> None:
        (tested,) = twin.devices
        tested.fridge = Fridge(group.probes, device.design.config.limits, _Highest(0), (), replay)
        # A backlog that begins at the very end of a sector is erased with it, a sector early.
        good = set(range(device.flash.sectors)) - device.flash.worn
        tested.flash.worn.update(device.flash.worn, [max(good, default=0)])

    store = create_store(None, "buffer-test", FleetSettings())
    twin, ending = simulate(alone, store, Setup(prepare=prepare))
    history = device_history(store.ledgers(twin.devices[0].id), store.settings)
    store.close()
    lost = DeviceAudit(twin, ending, 0, truth_of(twin, 0), history).figures.lost
    held_s = max(0.0, dark_s - lost / group.probes * group.sample_every)
    return BufferTest(device.id, group.name, lost, held_s)
