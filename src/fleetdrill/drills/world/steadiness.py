"""When steady live streams may travel as runs, and how late: only while that changes nothing.

A run reaches the backend late, so its stream counts as a standing load on the backend, not
message by message. A fault of the service would notice the difference, so runs stop before each.

While nobody is draining, the devices that are due to seal a block also wake together, a few
seconds late, and share one commit. The meters still count each message at its own moment.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fleetdrill.backend.capacity import Capacity
from fleetdrill.checks.evidence import Span, merged
from fleetdrill.drills.scenario.faults import Absence, BackendRestore
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.ending import KEEPING_UP_S, has_recovered, next_look_s
from fleetdrill.drills.world.injection import NOTICE_S
from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.drills.world.service import Service
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.firmware_sim.hardware.device import Device
from fleetdrill.firmware_sim.hardware.runs import Runs

# The most of the backend's capacity that an online fleet may take.
_SPARE_SHARE = 1 / 3
# A live message of 32 channels with its headers, and a reading in a block at its largest.
_LARGEST_LIVE_BITS, _LARGEST_READING_BITS = 8 * 600, 8 * 7
_LATEST_S = 8.0
# So little is committed together that no lag shows.
_LONGEST_COMMIT_S = 0.1


def _load(scenario: Scenario, capacity: Capacity, with_live: bool) -> float:
    """The share of the backend that the fleet takes while it is all online."""
    messages_per_s = readings_per_s = 0.0
    for group in scenario.all_groups:
        traffic = Traffic.of(group)
        messages_per_s += group.devices * (traffic.history_per_s + with_live * traffic.live_per_s)
        readings_per_s += group.devices * (
            traffic.readings_per_s + with_live * traffic.live_readings_per_s
        )
    return capacity.load_of(messages_per_s, readings_per_s)


def can_be_steady(scenario: Scenario, capacity: Capacity) -> bool:
    """Whether an online fleet leaves links, cloud and backend with nothing to queue for."""
    cloud = scenario.cloud
    if cloud.messages_per_s or cloud.in_flight or scenario.sla.live_latency is not None:
        return False
    for group in scenario.all_groups:
        sending_s = _LARGEST_LIVE_BITS / group.link.up
        if (
            sending_s * Traffic.of(group).live_per_s > 0.5
            or sending_s + group.link.round_trip > NOTICE_S / 2
        ):
            return False
    return _load(scenario, capacity, with_live=True) <= _SPARE_SHARE


def _lateness_s(scenario: Scenario, capacity: Capacity) -> float:
    """A block that is this late is still acknowledged before the next sample."""

    def of_group_s(group: Group) -> float:
        traffic, tempo = Traffic.of(group), scenario.backend.tempo
        bits = max(_LARGEST_READING_BITS, 8 * (group.firmware.bytes_per_reading or 0))
        answered_s = (
            bits * traffic.samples_per_block * group.probes / group.link.up
            + group.link.round_trip
            + 1
        )
        if answered_s > NOTICE_S / 2 or (tempo is not None and tempo < 2 * traffic.history_per_s):
            return 0.0
        return max(0.0, group.sample_every - NOTICE_S) / 2

    together_s = _LONGEST_COMMIT_S / max(1e-9, _load(scenario, capacity, with_live=False))
    return min(_LATEST_S, together_s, *map(of_group_s, scenario.all_groups))


def _service_faults(plan: Plan) -> Iterator[Span]:
    for hit in plan.hits_on(None):
        yield hit.start_s - NOTICE_S, hit.end_s
        if isinstance(hit.fault, BackendRestore):
            yield hit.start_s - hit.fault.backup_age - NOTICE_S, hit.start_s


def _returns(plan: Plan) -> Iterator[Span]:
    for hit in plan.hits:
        if isinstance(hit.fault, Absence) and not hit.fault.during:
            yield hit.end_s - NOTICE_S - _LATEST_S, hit.end_s


class Steadiness:
    def __init__(
        self,
        scenario: Scenario,
        plan: Plan,
        runs: Runs,
        is_in_memory: bool,
        devices: Sequence[Device],
        cloud: Cloud,
        service: Service,
        observer: Observer,
    ) -> None:
        self._runs = runs
        self._devices = devices
        self._cloud = cloud
        self._service = service
        self._observer = observer
        self._loop = loop = cloud.loop
        is_possible = is_in_memory and can_be_steady(scenario, service.capacity)
        self._late_by_s = _lateness_s(scenario, service.capacity) if is_possible else 0.0
        self._holds, self._returns_due = int(not is_possible), 0
        self._is_looking = False
        self._recovering: dict[Watch, None] = {}
        runs.when_steady, runs.late_by_s = is_possible, self._late_by_s
        cloud.on_streams = self._charge_streams
        for from_s, to_s in merged(_service_faults(plan)) if is_possible else ():
            loop.call_at(max(0.0, from_s), self.hold)
            loop.call_at(to_s, self._release)
        for from_s, to_s in merged(_returns(plan)) if self._late_by_s else ():
            loop.call_at(max(0.0, from_s), self._expect_returns, 1)
            loop.call_at(to_s, self._expect_returns, -1)

    def hold(self) -> Callable[[], None]:
        """Every live message goes alone, until what this returns is called."""
        self._holds += 1
        self._runs.late_by_s = 0.0
        if self._runs.when_steady:
            self._runs.when_steady = False
            self._charge_streams()
            for device in self._devices:
                if device.modem.session:
                    device.catch_up()
        return self._release

    def note_returns(self, watches: Iterable[Watch]) -> None:
        self._recovering |= dict.fromkeys(watches)

    def _charge_streams(self) -> None:
        standing = self._cloud.streams_per_s if self._runs.when_steady else (0.0, 0.0)
        self._service.capacity.set_standing(*standing)

    def _release(self) -> None:
        self._holds -= 1
        self._look_later()

    def _expect_returns(self, more: int) -> None:
        self._returns_due += more
        self._runs.late_by_s = 0.0
        self._look_later()

    def _look_later(self) -> None:
        if not (self._is_looking or self._holds):
            self._is_looking = True
            self._loop.call_at(next_look_s(self._loop.time()), self._look)

    def _look(self) -> None:
        self._is_looking = False
        if self._holds:
            return
        recovering, backend = self._recovering, self._service.backend
        if backend and backend.tempo.is_normal and backend.lag_s < KEEPING_UP_S:
            self._runs.when_steady = True
            self._charge_streams()
            while recovering and self._is_quiet(next(reversed(recovering))):
                recovering.popitem()
            if not recovering and not self._returns_due:
                self._runs.late_by_s = self._late_by_s
                return
        self._look_later()

    def _is_quiet(self, watch: Watch) -> bool:
        """A device that is away again will be noted again when it returns."""
        device = watch.device
        is_away = not device.running or not device.modem.has_coverage
        return is_away or has_recovered(watch, self._observer) is not False
