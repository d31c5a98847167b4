"""The `buffer_holds` test: a device of each group, alone and dark for the full term."""

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.readings import device_history
from fleetdrill.drills.contract import Contract
from fleetdrill.drills.judging.audit import DeviceAudit, truth_of
from fleetdrill.drills.judging.clauses import BufferTest
from fleetdrill.drills.scenario.faults import Outage
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.scenario.tables import BackendTable, CloudTable
from fleetdrill.drills.stores import create_store
from fleetdrill.drills.world.device import Device
from fleetdrill.drills.world.simulation import Setup, World, simulate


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
    alone = world.scenario.model_copy(
        update={
            "groups": [group.model_copy(update={"devices": 1})],
            "faults": [Outage.model_construct(lasts=dark_s)],
            "at_least": 0.0,
            "backend": BackendTable(),
            "cloud": CloudTable(),
            "sla": Contract(),
        }
    )
    setup = Setup(
        replays={group.name: replay} if replay else {},
        prepare=lambda twin: twin.devices[0].flash.worn.update(device.flash.worn),
    )
    store = create_store(None, "buffer-test", FleetSettings())
    twin, ending = simulate(alone, store, setup)
    history = device_history(store.ledgers(twin.devices[0].id), store.settings)
    store.close()
    lost = DeviceAudit(twin, ending, 0, truth_of(twin, 0), history).figures.lost
    held_s = max(0.0, dark_s - lost / group.probes * group.sample_every)
    return BufferTest(device.id, group.name, lost, held_s)
