"""How large a full-term trial must be: a few devices, and more while their share leaves doubt."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import ceil, inf

from fleetdrill.backend.tempo import CALM_BELOW_S
from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.verdict import Clause
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.trials.full_term import OVERTIME, CommonPowerCut, FullTerm, Played
from fleetdrill.drills.trials.player import TrialPlayer
from fleetdrill.drills.trials.scripts import FULL_TERM_DEVICES
from fleetdrill.drills.trials.share import bursts_s
from fleetdrill.drills.trials.storm import refused_for_s
from fleetdrill.drills.world.designs import has_our_pace
from fleetdrill.drills.world.traffic import Traffic

# For a contract with no term.
_SHORTEST_DARK_S = 3600.0
# About how many devices each size has, and the figures that it cannot decide, as shares of a limit.
_SIZES = ((0, (0.5, inf)), (32, (0.8, 1.2)), (300, (0.93, 1.07)))
# A figure that a larger fleet brought down by more than this may come down further.
_STILL_FALLING = 1.1
# Work is counted in messages. A hundred readings take about as long to play as one.
_READINGS_A_MESSAGE = 100
_QUICK_WORK, _MOST_WORK = 400_000, 5_000_000
_TOO_LARGE = "only a fleet too large to play could decide it; play that outage"
_SHORTER_BY = 8
# How often a drain that depends on chance is played again: a small one, and a large one.
_REPLAYS, _FEWEST_REPLAYS = 3, 1
# A few seeds can agree, and miss a rare drain that is slower by this share of the limit.
_UNSEEN_SHARE = 0.05
# A user's own pace gets so many devices, unless a few took less than this share of the limit.
_MANY, _FAR_FROM_LATE = 64, 0.25
# A fleet in step is played by at least so many, and by enough that a block takes its share 1 s.
_FEWEST_IN_STEP, _LONGEST_BLOCK_S = 32, 1.0
# The clauses that a shared backend bears on.
_SHARED = {
    name
    for name, rule in RULES.items()
    if rule.needs in (Fact.ARRIVALS, Fact.METERS) and not rule.of_load
}


def play_full_term(player: TrialPlayer) -> list[TrialResult]:
    scenario = player.scenario
    term_s, refused_s = scenario.sla.no_loss_for or _SHORTEST_DARK_S, refused_for_s(scenario)
    fewest = _sizes(scenario, 0)
    # Where the term is a lot of work, a design that fails sooner is spared it.
    terms_s = [term_s]
    while _work(scenario, fewest, terms_s[0]) > _QUICK_WORK and terms_s[0] > _SHORTEST_DARK_S / 8:
        terms_s.insert(0, ceil(terms_s[0] / _SHORTER_BY))
    played: list[TrialResult] = []
    for dark_s in terms_s:
        if played and _work(scenario, fewest, dark_s) > _most_work(scenario):
            why = "the full term is too much to play; shorten no_loss_for, or play that outage"
            return [_doubted(result, RULES, why) for result in played]
        trial = FullTerm(_with_term(player, dark_s), dark_s, refused_s)
        stand_ins = trial.play_stand_ins()
        played = [*_confirmed(trial, scenario, dark_s, _has_failed(stand_ins)), *stand_ins]
        if dark_s < term_s:
            played = [_of_a_longer_term(result, scenario) for result in played]
        if _has_failed(played):
            break
    return played


def play_own_pace(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    """Which device waits longest under a pace of the user's own is unknown, so many are tried."""
    scenario = player.scenario
    is_in_doubt = max(map(_drain_share, earlier)) >= _FAR_FROM_LATE and not _has_failed(earlier)
    if not is_in_doubt or has_our_pace(player.parts.firmware_of, scenario):
        return []
    term_s = scenario.sla.no_loss_for or _SHORTEST_DARK_S
    affordable = int(FULL_TERM_DEVICES * _MOST_WORK / _work(scenario, _sizes(scenario, 0), term_s))
    trial = FullTerm(player, term_s, refused_for_s(scenario))
    return [trial.play_many(max(FULL_TERM_DEVICES, min(_MANY, affordable)))]


def play_common_power_cut(player: TrialPlayer, earlier: Sequence[TrialResult]) -> list[TrialResult]:
    """Devices that boot together sample together, and their bursts can hold the tempo down."""
    scenario = player.scenario
    live_s, blocks_s = bursts_s(scenario)
    if live_s <= CALM_BELOW_S or scenario.device_count == 1 or _has_failed(earlier):
        return []
    term_s = scenario.sla.no_loss_for or _SHORTEST_DARK_S
    fewest = max(_FEWEST_IN_STEP, ceil(blocks_s / _LONGEST_BLOCK_S))
    if _work(scenario, _sizes(scenario, fewest), term_s) > _most_work(scenario):
        _doubted(earlier[0], _SHARED, _TOO_LARGE)
        return []
    trial = CommonPowerCut(player, term_s)
    return _confirmed(trial, scenario, term_s, has_failed=False, fewest=fewest)


def _confirmed(
    trial: FullTerm, scenario: Scenario, dark_s: float, has_failed: bool, fewest: int = 0
) -> list[TrialResult]:
    earlier: dict[str, float] = {}
    ladder = _ladder(scenario, fewest)
    sizes, (low, high) = next(ladder)
    while True:
        played = trial.play(sizes)
        result = played.result
        shares = {c.name: _share_of_limit(c) for c in result.clauses if c.name in _SHARED}
        in_doubt = {
            name
            for name, share in shares.items()
            if low <= share <= high or high < share < earlier.get(name, 0) / _STILL_FALLING
        }
        # A slow share can also overflow a buffer, or make a page late.
        others_failed = any(c.verdict == "fail" and c.name not in _SHARED for c in result.clauses)
        if not played.was_held_up or (not in_doubt and (earlier or not others_failed)):
            is_quick = _work(scenario, sizes, dark_s) <= _QUICK_WORK
            replays = 0 if has_failed else _REPLAYS if is_quick else _FEWEST_REPLAYS
            return _replayed(trial, sizes, played, replays)
        earlier, (sizes, (low, high)) = shares, next(ladder)
        if has_failed or others_failed:
            most_work: float = _QUICK_WORK
            why = "another clause failed, so no larger fleet was tried"
        else:
            most_work, why = _most_work(scenario), _TOO_LARGE
        if _work(scenario, sizes, dark_s) > most_work:
            return [_doubted(result, in_doubt, why)]


def with_spread(figures: Sequence[float]) -> float:
    """The worst of some seeds' figures, and as much again as they differ."""
    return 2 * max(figures) - min(figures)


def _replayed(trial: FullTerm, sizes: list[int], first: Played, replays: int) -> list[TrialResult]:
    """A tempo that hunts, or acks that time out, can leave the backend idle half of the time.

    How long they do is chance, so the limit must have more to spare than the seeds differ. So is
    whether one device's backlog gets ahead of another's live data.
    """
    results = [first.result]
    if first.was_congested and (trial.queues_live_data or _drain_share(first.result) >= 0.5):
        while len(results) <= replays and not _has_failed(results):
            results.append(trial.play(sizes, replay=len(results)).result)
    shares = list(map(_drain_share, results))
    if len(results) > 1 and not _has_failed(results) and with_spread(shares) + _UNSEEN_SHARE > 1:
        why = "a congested drain varies by chance, and another could take longer than the limit"
        _doubted(results[shares.index(max(shares))], ["history_within"], why)
    return results


def _ladder(scenario: Scenario, fewest: int) -> Iterator[tuple[list[int], tuple[float, float]]]:
    """It ends with the whole fleet, which no share holds up."""
    last: list[int] = []
    start = max(at for at, (devices, _) in enumerate(_SIZES) if devices <= fewest)
    for devices, undecided in _SIZES[start:]:
        sizes = _sizes(scenario, max(devices, fewest))
        if not last or sum(last) < sum(sizes) <= scenario.device_count / 2:
            last = sizes
            yield sizes, undecided
    yield _sizes(scenario, scenario.device_count), (inf, inf)


def _sizes(scenario: Scenario, devices: int) -> list[int]:
    return [
        min(g.devices, max(FULL_TERM_DEVICES, ceil(g.devices * devices / scenario.device_count)))
        for g in scenario.all_groups
    ]


def _work(scenario: Scenario, sizes: Sequence[int], dark_s: float) -> float:
    traffic = map(Traffic.of, scenario.all_groups)
    return dark_s * sum(
        max(size, FULL_TERM_DEVICES)
        * (each.history_per_s + each.readings_per_s / _READINGS_A_MESSAGE)
        for size, each in zip(sizes, traffic, strict=True)
    )


def _most_work(scenario: Scenario) -> float:
    """A trial may always be as much work as the scenario is."""
    own = _work(scenario, _sizes(scenario, scenario.device_count), scenario.faults_over_s)
    return max(_MOST_WORK, own)


def _has_failed(results: Sequence[TrialResult]) -> bool:
    return any(clause.verdict == "fail" for result in results for clause in result.clauses)


def _share_of_limit(clause: Clause) -> float:
    if clause.measured is None:
        return OVERTIME
    return clause.measured / clause.limit if clause.limit else 0.0


def _drain_share(result: TrialResult) -> float:
    drains = (clause for clause in result.clauses if clause.name == "history_within")
    return max(map(_share_of_limit, drains), default=0.0)


def _every_clause(result: TrialResult) -> Iterator[Clause]:
    return (clause for own in (result.clauses, *result.groups.values()) for clause in own)


def _doubted(result: TrialResult, names: Collection[str], why: str) -> TrialResult:
    for clause in _every_clause(result):
        if clause.name in names:
            clause.verdict, clause.detail = "inconclusive", why
    return result


def _with_term(player: TrialPlayer, term_s: float) -> TrialPlayer:
    scenario = player.scenario
    if scenario.sla.no_loss_for in (None, term_s):
        return player
    sla = scenario.sla.model_copy(update={"no_loss_for": term_s})
    return replace(player, scenario=scenario.model_copy(update={"sla": sla}))


def _of_a_longer_term(result: TrialResult, scenario: Scenario) -> TrialResult:
    """What a shorter outage breaks is broken. A limit that it could not reach stays in doubt."""
    for clause in _every_clause(result):
        limit = RULES[clause.name].limit(scenario.sla)
        if limit != clause.limit and clause.verdict == "pass":
            clause.verdict, clause.detail = "inconclusive", "a shorter outage broke another clause"
        clause.limit = limit
    return result
