"""A device's absence as phases of link and power, and the real time that each is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from fleetdrill.drills.gateway.relay import LinkState
from fleetdrill.drills.scenario.faults import Blackhole, Outage, PowerCut
from fleetdrill.drills.scenario.plan import Hit

INSTANT_S = 0.001
# A dead program runs no timers, so a longer wait would show nothing more.
_DEAD_FOR_S = 1.0


@dataclass(frozen=True)
class Phase:
    start_s: float
    end_s: float
    link: LinkState
    has_power: bool
    # After this phase, a connection that has lasted is reset.
    ends_in_reset: bool
    # The power fails at its start, in the middle of a write.
    starts_in_write: bool
    real_s: float

    @property
    def lasts_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def is_compressed(self) -> bool:
        return self.real_s < self.lasts_s


def _end_s(hit: Hit) -> float:
    return max(hit.end_s, hit.start_s + INSTANT_S)


def absences_of(hits: Sequence[Hit]) -> Iterator[list[Hit]]:
    """Hits that overlap or touch make one absence."""
    joined: list[Hit] = []
    back_s = 0.0
    for hit in sorted(hits, key=lambda hit: hit.start_s):
        if joined and hit.start_s > back_s:
            yield joined
            joined = []
        joined.append(hit)
        back_s = max(back_s, _end_s(hit))
    if joined:
        yield joined


def phases_of(absence: Sequence[Hit], hold_s: float | None) -> list[Phase]:
    """In order, and together no longer than `hold_s`. With None, each takes its true time."""
    edges_s = sorted({edge_s for hit in absence for edge_s in (hit.start_s, _end_s(hit))})
    phases = [_phase(absence, *span) for span in pairwise(edges_s)]
    if hold_s is None or edges_s[-1] - edges_s[0] <= hold_s:
        return phases
    wanted_s = [
        each.lasts_s if each.has_power else min(each.lasts_s, _DEAD_FOR_S) for each in phases
    ]
    # Short phases get all that they want, and the long ones share the rest equally.
    shortest_first = sorted(range(len(phases)), key=wanted_s.__getitem__)
    for turn, at in enumerate(shortest_first):
        phases[at] = replace(phases[at], real_s=min(wanted_s[at], hold_s / (len(phases) - turn)))
        hold_s -= phases[at].real_s
    return phases


def _phase(absence: Sequence[Hit], start_s: float, end_s: float) -> Phase:
    active = [hit for hit in absence if hit.start_s <= start_s < _end_s(hit)]
    holes = [hit.fault for hit in active if isinstance(hit.fault, Blackhole)]
    cuts = [(hit.start_s, hit.fault.during) for hit in active if isinstance(hit.fault, PowerCut)]
    is_cut = any(isinstance(hit.fault, Outage) for hit in active)
    return Phase(
        start_s,
        end_s,
        link=LinkState.BLACKHOLE if holes and not is_cut else LinkState.CUT,
        has_power=not cuts,
        ends_in_reset=any(hole.ending == "reset" for hole in holes),
        starts_in_write=(start_s, "write") in cuts,
        real_s=end_s - start_s,
    )
