"""What the backend was seen to do, timed by the world's clock and checked against its truth."""

from asyncio import AbstractEventLoop
from collections.abc import Sequence
from math import inf

from fleetdrill.backend.backend import Listeners
from fleetdrill.backend.ledger import Page
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Return
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.world.device import Boot, Device
from fleetdrill.firmware_sim.live import live_stride
from fleetdrill.wire.messages import Live, Tempo


class Watch:
    """What was seen of one device."""

    __slots__ = ("awaited_s", "device", "last_live", "latency_s", "pages", "returns", "seen_s")

    def __init__(self, device: Device, returns: list[Return]) -> None:
        self.device = device
        self.returns = returns
        # For each return so far, when a fresh reading next reached the alarm engine.
        self.seen_s: list[float] = []
        self.awaited_s = returns[0].at_s if returns else inf
        self.latency_s: float | None = None
        self.last_live: tuple[Boot, int] | None = None
        # Each page, with the true time of paging.
        self.pages: list[tuple[float, Page]] = []

    def boot_of(self, generation: int, boot: int) -> Boot | None:
        for candidate in reversed(self.device.boots):
            if (candidate.firmware.log.generation, candidate.firmware.log.boot) == (
                generation,
                boot,
            ):
                return candidate
        return None


class Observer:
    def __init__(self, loop: AbstractEventLoop, contract: Contract) -> None:
        self._now_s = loop.time
        self._fresh_within_s = contract.fresh_within
        self.watches: dict[str, Watch] = {}
        # The moment of every return, last first, less one for each that has been seen.
        self._returns_s = [inf]
        self.lags_s: list[tuple[float, float]] = []
        self.tempos: list[tuple[float, float | None]] = []
        on_live = self._on_live if contract.live_latency is None else self._time_live
        self.listeners = Listeners(self._on_page, on_live, self._on_commit, self._on_tempo)

    def watch(self, devices: Sequence[Device], plan: Plan) -> None:
        for index, device in enumerate(devices):
            watch = self.watches[device.id] = Watch(device, plan.returns(index))
            self._returns_s += [back.at_s for back in watch.returns]
        self._returns_s.sort(reverse=True)

    def _on_live(self, device: str, live: Live) -> None:
        now_s = self._now_s()
        if now_s < self._returns_s[-1]:  # nobody is awaited
            return
        watch = self.watches.get(device)
        if not watch or now_s < watch.awaited_s:
            return
        boot = watch.boot_of(live.generation, live.boot)
        if boot and 0 <= now_s - boot.sampler.time_of(live.sample) <= self._fresh_within_s:
            while now_s >= watch.awaited_s:
                self._returns_s.pop()
                watch.seen_s.append(now_s)
                seen = len(watch.seen_s)
                watch.awaited_s = watch.returns[seen].at_s if seen < len(watch.returns) else inf

    def _time_live(self, device: str, live: Live) -> None:
        """Latency runs from when a message was first owed, so held and lost ones count too."""
        self._on_live(device, live)
        watch = self.watches.get(device)
        if not watch or not (boot := watch.boot_of(live.generation, live.boot)):
            return
        last, watch.last_live = watch.last_live, (boot, live.sample)
        session, now_s = watch.device.modem.session, self._now_s()
        back_s = max((back.at_s for back in watch.returns if back.at_s <= now_s), default=None)
        if back_s is not None and session:
            stride = live_stride(watch.device.design.config, boot.sampler.period_ms)
            owed = min(live.sample, last[1] + stride) if last and last[0] is boot else 0
            owed_s = max(boot.sampler.time_of(owed), session.opened_s, back_s)
            watch.latency_s = max(watch.latency_s or 0.0, now_s - owed_s)

    def _on_page(self, page: Page) -> None:
        if page.device in self.watches:
            self.watches[page.device].pages.append((self._now_s(), page))

    def _on_commit(self, lag_s: float) -> None:
        self.lags_s.append((self._now_s(), lag_s))

    def _on_tempo(self, tempo: Tempo) -> None:
        self.tempos.append((self._now_s(), tempo.rate))
