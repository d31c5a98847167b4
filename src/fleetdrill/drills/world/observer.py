"""What the backend was seen to do, timed by the world's clock."""

from asyncio import AbstractEventLoop
from collections.abc import Sequence

from fleetdrill.backend.backend import Listeners
from fleetdrill.backend.ledger import Page
from fleetdrill.checks.contract import Contract
from fleetdrill.drills.scenario.plan import Hit
from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.default.live import live_stride
from fleetdrill.firmware_sim.hardware.device import Boot, Device
from fleetdrill.wire.messages import Live, Tempo


class Watch:
    """What was seen of one device."""

    __slots__ = (
        "away_s",
        "back_s",
        "device",
        "group",
        "heard_s",
        "index",
        "last_live",
        "latency_s",
        "pages",
    )

    def __init__(self, index: int, device: Device, group: Group) -> None:
        self.index, self.device, self.group = index, device, group
        # When it last went away, and came back.
        self.away_s = 0.0
        self.back_s: float | None = None
        # When a live message last came while it was awaited.
        self.heard_s = 0.0
        self.latency_s: float | None = None
        self.last_live: tuple[Boot, int] | None = None
        # Each page, with the true time of paging.
        self.pages: list[tuple[float, Page]] = []


class Observer:
    def __init__(self, loop: AbstractEventLoop, contract: Contract) -> None:
        self._now_s = loop.time
        self._fresh_within_s = contract.fresh_within
        self.watches: dict[str, Watch] = {}
        self._by_index: list[Watch] = []
        # The devices that have come back, and have not yet sent a new reading.
        self.awaited: dict[str, Watch] = {}
        self.lags_s: list[tuple[float, float]] = []
        self.tempos: list[tuple[float, float | None]] = []
        on_live = self._on_live if contract.live_latency is None else self._time_live
        self.listeners = Listeners(self._on_page, on_live, self._on_commit, self._on_tempo)

    def watch(self, devices: Sequence[Device], groups: Sequence[Group]) -> None:
        self._by_index = list(map(Watch, range(len(devices)), devices, groups))
        self.watches = {watch.device.id: watch for watch in self._by_index}

    def note_return(self, hit: Hit) -> list[Watch]:
        """Those that are back: one device, or after a fault of the service all of them."""
        watches = self._by_index if hit.device is None else [self._by_index[hit.device]]
        for watch in watches:
            watch.away_s, watch.back_s = hit.start_s, self._now_s()
            if watch.device.id not in self.awaited:
                self.awaited[watch.device.id] = watch
                watch.device.hurry(1)
        return watches

    def _on_live(self, device: str, live: Live) -> None:
        if self.awaited and (watch := self.awaited.get(device)) and (boot := watch.device.running):
            assert watch.back_s is not None
            watch.heard_s = now_s = self._now_s()
            taken_s = boot.sampler.time_of(live.sample)
            is_news = taken_s > watch.away_s and now_s - taken_s <= self._fresh_within_s
            if taken_s <= now_s and (is_news or taken_s >= watch.back_s):
                del self.awaited[device]
                watch.device.hurry(-1)

    def _time_live(self, device: str, live: Live) -> None:
        """Latency runs from when a message was first owed, so held and lost ones count too."""
        self._on_live(device, live)
        watch = self.watches.get(device)
        if not watch or not (boot := watch.device.running):
            return
        last, watch.last_live = watch.last_live, (boot, live.sample)
        if watch.back_s is not None and (session := watch.device.modem.session):
            stride = live_stride(watch.group.firmware.live_every, boot.sampler.period_ms)
            owed = min(live.sample, last[1] + stride) if last and last[0] is boot else 0
            owed_s = max(boot.sampler.time_of(owed), session.opened_s, watch.back_s)
            watch.latency_s = max(watch.latency_s or 0.0, self._now_s() - owed_s)

    def _on_page(self, page: Page) -> None:
        if page.device in self.watches:
            self.watches[page.device].pages.append((self._now_s(), page))

    def _on_commit(self, lag_s: float) -> None:
        self.lags_s.append((self._now_s(), lag_s))

    def _on_tempo(self, tempo: Tempo) -> None:
        self.tempos.append((self._now_s(), tempo.rate))
