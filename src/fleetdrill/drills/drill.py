"""Running a drill: play the scenario, audit the store, keep the evidence."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleetdrill.backend.ledger import StoreError
from fleetdrill.backend.store import Store
from fleetdrill.backend.urls import create_store, lasting_url
from fleetdrill.checks import run_folder
from fleetdrill.checks.result import Outcome, TrialResult
from fleetdrill.checks.truth import DeviceTruth, TruthWriter
from fleetdrill.drills.judging.device_files import DeviceFiles
from fleetdrill.drills.judging.evidence import has_arrived
from fleetdrill.drills.judging.judge import DrillJudge, OnTruth, notes_on
from fleetdrill.drills.parts import prepared
from fleetdrill.drills.plugins import Plugins
from fleetdrill.drills.scenario.faults import BackendRestore, BrokerRestart
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.trials.playing import NO_TRIALS, Trials, worst_wear
from fleetdrill.drills.world.designs import FirmwareOf
from fleetdrill.drills.world.fleet import Parts
from fleetdrill.drills.world.network import Route
from fleetdrill.drills.world.signals import notes_on_replays
from fleetdrill.drills.world.simulation import (
    FleetWorld,
    Setup,
    World,
    fleet_settings,
    new_run_id,
    simulate,
)
from fleetdrill.errors import BadInput

# One address has no more ports than this to spare.
MAX_DEVICES_OVER_TCP = 25_000
PREDICTION = "a prediction: your backend was modelled, and not tested"


@dataclass(frozen=True)
class Options:
    route: Route = field(default_factory=Route)
    store_url: str | None = None
    queue_url: str | None = None
    # An empty folder for the truth and the store; None keeps neither.
    folder: Path | None = None
    # Called before time starts, with a world whose receiver is ours.
    on_world: Callable[[World], object] | None = None
    # The same, for every drill: in one of the user's backend, the fleet is all there is of a world.
    on_fleet: Callable[[FleetWorld], object] = lambda _: None
    # Called with each device as it is audited.
    on_audit: Callable[[DeviceTruth], object] = lambda _: None
    plugins: Plugins | None = None
    trials: bool = True
    # False makes every run of samples one long, which changes nothing but the time taken.
    makes_runs: bool = True
    # In place of the firmware that the scenario describes.
    firmware_of: FirmwareOf | None = None
    # A file that describes a gateway program, to drill in place of any firmware.
    program: Path | None = None
    settle_s: float | None = None
    on_progress: Callable[[str], object] = lambda _: None


def run_drill(source: Source, options: Options | None = None) -> Outcome:
    """By default on the virtual clock, and with nothing written."""
    options = options or Options()
    if options.program:
        return _drill_a_program(source, options.program, options)
    plugins = options.plugins or Plugins()
    scenario, parts = prepared(source, plugins)
    _refuse_what_cannot_run(scenario, options)
    files = DeviceFiles(options.folder, scenario.start.timestamp())
    firmware_of = options.firmware_of or parts.firmware_of
    parts = replace(parts, firmware_of=firmware_of, on_trial=files.add_trial)
    with _keeping_the_truth(options) as on_truth:
        if scenario.outside is not None and options.route.broker:
            outcome = _drill_their_backend(source, options, parts, on_truth, files)
        else:
            outcome = _drill_our_receiver(source.name, scenario, options, parts, on_truth, files)
    outcome.result.notes += [*notes_on_replays(parts.replays), *plugins.notes, *files.notes]
    return outcome


def _drill_our_receiver(
    name: str,
    scenario: Scenario,
    options: Options,
    parts: Parts,
    on_truth: OnTruth,
    files: DeviceFiles,
) -> Outcome:
    """Our backend, or the recorder, which needs no broker."""
    if parts.new_receiver:
        options = replace(options, route=Route())

    def on_world(world: World) -> None:
        options.on_fleet(world)
        if options.on_world:
            options.on_world(world)

    setup = Setup(
        options.route, parts, on_world, options.queue_url, options.makes_runs,
        has_arrived=has_arrived,
    )  # fmt: skip
    with _store_of_a_run(scenario, options.store_url) as store:
        world, ending = simulate(scenario, store, setup)
        judge = DrillJudge(world, ending)
        judge.read_store(store, on_truth)
        notes = notes_on(world, store, options.route)
        own = (judge.clauses(figures) for figures in (judge.figures, *judge.groups.values()))
        files.add("drill", (clause for clauses in own for clause in clauses), world.devices)
        trials, caveats = _trials(world, parts, options)
        is_prediction = scenario.outside is not None and scenario.backend.kind != "recorder"
        outcome = judge.outcome(
            trials,
            [*caveats, PREDICTION] if is_prediction else caveats,
            name=name,
            run_id=store.fleet,
            transport=options.route.name,
            notes=notes,
            store=options.store_url and lasting_url(options.store_url),
        )
        if options.folder and not options.store_url and not parts.new_receiver:
            store.backup(options.folder / run_folder.STORE).close()
    return outcome


def _drill_a_program(source: Source, program: Path, options: Options) -> Outcome:
    from fleetdrill.drills.gateway.drill import drill_programs  # only these runs pay for it

    if options.store_url or options.queue_url or options.plugins or options.firmware_of:
        raise BadInput("--program cannot go with --store, --queue or --plugin")
    if any(group.firmware.binary for group in source.scenario().all_groups):
        raise BadInput("--program cannot go with firmware.binary: each is the device under test")
    with _keeping_the_truth(options) as on_truth:
        return drill_programs(
            source, program, broker=options.route.broker, real_time=options.route.real_time,
            trials=options.trials, settle_s=options.settle_s, folder=options.folder,
            on_truth=on_truth, on_progress=options.on_progress,
        )  # fmt: skip


def _trials(world: World, parts: Parts, options: Options) -> tuple[list[TrialResult], list[str]]:
    """Their results, or else what the headline must say."""
    if not options.trials:
        return [], [NO_TRIALS]
    return Trials(world.scenario, world.plan, parts, worst_wear(world)).play(), []


@contextmanager
def _store_of_a_run(scenario: Scenario, url: str | None) -> Iterator[Store]:
    with closing(create_store(url, new_run_id(), fleet_settings(scenario))) as store:
        try:
            yield store
        except BaseException:
            with suppress(StoreError):  # the first failure is the one to report
                store.db.abandon()
                store.remove_fleet()
            raise


def _drill_their_backend(
    source: Source, options: Options, parts: Parts, on_truth: OnTruth, files: DeviceFiles
) -> Outcome:
    from fleetdrill.drills.outside import judge, play, preparation  # only these runs pay for it

    assert options.route.broker
    drill = preparation.prepare(source, options.route.broker, options.plugins or Plugins(), parts)
    world, ending = play.play(drill, options.on_fleet, options.settle_s)
    return judge.judge(world, ending, on_truth, options.trials, files)


@contextmanager
def _keeping_the_truth(options: Options) -> Iterator[OnTruth]:
    if not options.folder:
        yield options.on_audit
        return
    with closing(TruthWriter(options.folder / run_folder.TRUTH)) as truths:

        def keep(truth: DeviceTruth) -> None:
            truths.add(truth)
            options.on_audit(truth)

        yield keep


def _refuse_options(scenario: Scenario, options: Options) -> None:
    route = options.route
    if scenario.backend.kind == "recorder":
        if route.broker or route.real_time or options.store_url or options.queue_url:
            raise BadInput(
                "the recorder runs in memory, without --broker, --real-time, --store or --queue; "
                'to drill your own backend, leave out backend.kind = "recorder"'
            )
    elif scenario.outside is None:
        return
    elif not route.virtual and not route.broker:
        raise BadInput(
            "a scenario with [outside] needs your broker: run it with --broker URL, "
            "or with --virtual for a prediction"
        )
    elif options.store_url or options.queue_url:
        raise BadInput("--store and --queue are for our backend, and [outside] drills yours")


def _refuse_what_cannot_run(scenario: Scenario, options: Options) -> None:
    _refuse_options(scenario, options)
    if scenario.backend.kind == "recorder":
        return
    if scenario.outside is not None and options.route.virtual:
        for number, fault in enumerate(scenario.faults):
            if isinstance(fault, BackendRestore):
                raise BadInput(f"faults.{number}: the model of your backend has no backups")
    # A drill of the user's backend has its own, longer list.
    for number, fault in enumerate(scenario.faults if scenario.outside is None else ()):
        if isinstance(fault, BrokerRestart) and options.route.broker:
            raise BadInput(
                f"faults.{number}: a drill cannot restart your broker; leave out --broker"
            )
        if isinstance(fault, BackendRestore) and options.store_url:
            raise BadInput(
                f"faults.{number}: a drill will not roll your store back; leave out --store"
            )
    if not options.route.virtual and scenario.device_count > MAX_DEVICES_OVER_TCP:
        raise BadInput(
            f"{scenario.device_count:,} devices need --virtual; "
            f"the limit over MQTT is {MAX_DEVICES_OVER_TCP:,}"
        )
