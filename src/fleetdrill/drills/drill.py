"""Running a drill: play the scenario, audit the store, keep the evidence."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.urls import create_store, lasting_url
from fleetdrill.checks import run_folder
from fleetdrill.checks.result import Outcome
from fleetdrill.checks.truth import DeviceTruth, TruthWriter
from fleetdrill.drills.judging.judge import DrillJudge, OnTruth, notes_on
from fleetdrill.drills.scenario.faults import BackendRestore, BrokerRestart
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.drills.world.fleet import load_replays
from fleetdrill.drills.world.network import Route
from fleetdrill.drills.world.simulation import Setup, World, new_run_id, simulate
from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.fridge import Replay

if TYPE_CHECKING:
    from fleetdrill.drills.plugins import Plugins

# One address has no more ports than this to spare.
MAX_DEVICES_OVER_TCP = 25_000


@dataclass(frozen=True)
class Options:
    route: Route = field(default_factory=Route)
    store_url: str | None = None
    queue_url: str | None = None
    # An empty folder for the truth and the store; None keeps neither.
    folder: Path | None = None
    # Called with the world before its time starts, and with each device as it is audited.
    on_world: Callable[[World], object] | None = None
    on_audit: Callable[[DeviceTruth], object] = lambda _: None
    plugins: "Plugins | None" = None

    def prepare(self, world: World) -> None:
        if self.plugins:
            self.plugins.install(world.devices)
        if self.on_world:
            self.on_world(world)


def fleet_settings(scenario: Scenario) -> FleetSettings:
    backend, limit_s = scenario.backend, scenario.sla.time_error
    if limit_s is None:
        return FleetSettings(backend.timestamps, backend.max_drift_ppm)
    return FleetSettings(backend.timestamps, backend.max_drift_ppm, limit_s)


def run_drill(source: Source, options: Options | None = None) -> Outcome:
    """By default on the virtual clock, and with nothing written."""
    options = options or Options()
    scenario = source.scenario()
    _refuse_what_cannot_run(scenario, options)
    if scenario.outside is not None:
        return _drill_their_backend(source, options)
    replays = load_replays(scenario, source.folder)
    setup = Setup(options.route, replays, options.prepare, options.queue_url)
    with ExitStack() as stack:
        store = create_store(options.store_url, new_run_id(), fleet_settings(scenario))
        stack.callback(store.close)
        world, ending = simulate(scenario, store, setup)

        def audit(on_truth: OnTruth) -> Outcome:
            judge = DrillJudge(world, ending)
            judge.read_store(store, on_truth)
            notes, transport = notes_on(world, store, options.route), options.route.name
            return judge.outcome(
                [], [], name=source.name, run_id=store.fleet, transport=transport, notes=notes
            )

        outcome = _judged(audit, options, replays)
        if options.store_url:
            outcome.result.store = lasting_url(options.store_url)
        elif options.folder:
            store.backup(options.folder / run_folder.STORE).close()
        return outcome


def _drill_their_backend(source: Source, options: Options) -> Outcome:
    from fleetdrill.drills.outside import judge, play, script

    assert options.route.broker
    encoder = options.plugins.encoder if options.plugins else None
    ready = script.script_of(source, options.route.broker, encoder, options.prepare)
    audit = partial(judge.judge, source.name, ready, *play.play(ready))
    return _judged(audit, options, ready.replays)


def _judged(
    audit: Callable[[Callable[[DeviceTruth], object]], Outcome],
    options: Options,
    replays: Mapping[str, Replay],
) -> Outcome:
    """Run the audit, and keep each device's truth as it goes by."""
    if options.folder:
        with closing(TruthWriter(options.folder / run_folder.TRUTH)) as truths:

            def keep(truth: DeviceTruth) -> None:
                truths.add(truth)
                options.on_audit(truth)

            outcome = audit(keep)
    else:
        outcome = audit(options.on_audit)
    outcome.result.notes += dict.fromkeys(note for each in replays.values() for note in each.notes)
    if options.plugins:
        outcome.result.notes += options.plugins.notes
    return outcome


def _refuse_options(is_outside: bool, options: Options) -> None:
    if not is_outside:
        if options.plugins and options.plugins.encoder:
            raise BadInput(
                "our backend cannot read a plugin's encoding; "
                "describe your own backend in an [outside] table"
            )
    elif options.route.virtual or not options.route.broker:
        raise BadInput("a scenario with [outside] needs your broker: run it with --broker URL")
    elif options.store_url or options.queue_url:
        raise BadInput("--store and --queue are for our backend, and [outside] drills yours")


def _refuse_what_cannot_run(scenario: Scenario, options: Options) -> None:
    _refuse_options(scenario.outside is not None, options)
    # An outside drill has its own, longer list.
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
