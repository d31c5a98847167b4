"""When steady live streams may travel as runs: only while that can change nothing.

A run reaches the backend late and costs it one message. That goes unnoticed while the backend has
time to spare and nobody is draining. So runs stop before each return and each fault of the
service, and begin again once every device has recovered.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fleetdrill.checks.evidence import Span, merged
from fleetdrill.drills.scenario.faults import Absence, BackendRestore
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.ending import KEEPING_UP_S, has_recovered, next_look_s
from fleetdrill.drills.world.injection import NOTICE_S
from fleetdrill.drills.world.observer import Observer, Watch
from fleetdrill.drills.world.service import Service
from fleetdrill.drills.world.traffic import Traffic
from fleetdrill.firmware_sim.hardware.board import Runs
from fleetdrill.firmware_sim.hardware.device import Device

# The most of the backend's capacity that the standing load may take.
_SPARE_SHARE = 1 / 3
# A live message of 32 channels, with its headers.
_LARGEST_LIVE_BITS = 8 * 600


def can_be_steady(scenario: Scenario) -> bool:
    """Whether an online fleet leaves links, cloud and backend with nothing to queue for."""
    cloud, backend = scenario.cloud, scenario.backend
    if cloud.messages_per_s or cloud.in_flight or scenario.sla.live_latency is not None:
        return False
    messages_per_s = readings_per_s = 0.0
    for group in scenario.all_groups:
        traffic, sending_s = Traffic.of(group), _LARGEST_LIVE_BITS / group.link.up
        if sending_s * traffic.live_per_s > 0.5 or sending_s + group.link.round_trip > NOTICE_S / 2:
            return False
        messages_per_s += group.devices * (traffic.live_per_s + traffic.history_per_s)
        readings_per_s += group.devices * (traffic.live_readings_per_s + traffic.readings_per_s)
    load = max(messages_per_s / backend.messages_per_s, readings_per_s / backend.readings_per_s)
    return load <= _SPARE_SHARE


def _unsteady_spans(plan: Plan) -> Iterator[Span]:
    for hit in plan.hits:
        if hit.device is None:
            yield hit.start_s - NOTICE_S, hit.end_s
            if isinstance(hit.fault, BackendRestore):
                yield hit.start_s - hit.fault.backup_age - NOTICE_S, hit.start_s
        elif isinstance(hit.fault, Absence) and not hit.fault.during:
            yield hit.end_s - NOTICE_S, hit.end_s


class Steadiness:
    def __init__(
        self,
        runs: Runs,
        is_possible: bool,
        plan: Plan,
        devices: Sequence[Device],
        service: Service,
        observer: Observer,
        loop: DrillLoop,
    ) -> None:
        self._runs = runs
        self._devices = devices
        self._service = service
        self._observer = observer
        self._loop = loop
        self._holds = 0 if is_possible else 1
        self._is_looking = False
        self._recovering: dict[Watch, None] = {}
        runs.when_steady = is_possible
        for from_s, to_s in merged(_unsteady_spans(plan)) if is_possible else ():
            loop.call_at(max(0.0, from_s), self.hold)
            loop.call_at(to_s, self._release)

    def hold(self) -> Callable[[], None]:
        """Every live message goes alone, until what this returns is called."""
        self._holds += 1
        if self._runs.when_steady:
            self._runs.when_steady = False
            for device in self._devices:
                if device.modem.session:
                    device.catch_up()
        return self._release

    def note_returns(self, watches: Iterable[Watch]) -> None:
        self._recovering |= dict.fromkeys(watches)

    def _release(self) -> None:
        self._holds -= 1
        if not self._holds and not self._is_looking:
            self._look_later()

    def _look_later(self) -> None:
        self._is_looking = True
        self._loop.call_at(next_look_s(self._loop.time()), self._look)

    def _look(self) -> None:
        self._is_looking = False
        if self._holds:
            return
        recovering, backend = self._recovering, self._service.backend
        while recovering and self._is_quiet(next(reversed(recovering))):
            recovering.popitem()
        if not recovering and backend and backend.tempo.is_normal and backend.lag_s < KEEPING_UP_S:
            self._runs.when_steady = True
        else:
            self._look_later()

    def _is_quiet(self, watch: Watch) -> bool:
        """A device that is away again will be noted again when it returns."""
        device = watch.device
        is_away = not device.running or not device.modem.has_coverage
        return is_away or has_recovered(watch, self._observer) is not False
