"""Fitting a scenario to an outside backend, and refusing what cannot be made to fit."""

from typing import Any

from fleetdrill.drills.outside.message import Extent, Message, Sample
from fleetdrill.drills.outside.payload_format import PayloadFormat
from fleetdrill.drills.outside.templates import NO_TOPIC_LEVEL, is_topic_level
from fleetdrill.drills.scenario.faults import Absence, Blackhole, DeviceFault, MessageLoss, Outage
from fleetdrill.drills.scenario.plan import Hit, Plan, device_id
from fleetdrill.drills.scenario.tables import BackendTable, Firmware, Fleet, Scenario
from fleetdrill.drills.world.fleet import stagger_s
from fleetdrill.errors import BadInput

# Those that devices keep to, and the capacity that a prediction assumes.
_BACKEND_KEYS = ("kind", "tempo", "jitter", "messages_per_s", "readings_per_s")


def adapt_scenario(scenario: Scenario, payload_format: PayloadFormat) -> Scenario:
    """The scenario as it will really run, which is what the result records."""
    if not all(group.firmware.binary for group in scenario.all_groups):
        _check_formats(scenario, payload_format)
    _check_backend_table(scenario.backend)
    changes: dict[str, Any] = {"outside": payload_format.table.model_dump()}
    changes["groups"] = [
        group.model_copy(
            update={"firmware": _adapted_firmware(group.firmware, group, payload_format)}
        )
        for group in scenario.groups
    ]
    if not scenario.groups:
        changes["firmware"] = _adapted_firmware(scenario.firmware, scenario.fleet, payload_format)
    return scenario.model_copy(update=changes)


def _check_formats(scenario: Scenario, payload_format: PayloadFormat) -> None:
    table, probes = payload_format.table, max(group.probes for group in scenario.all_groups)
    for name, stream in (("live", payload_format.live), ("history", payload_format.history)):
        if stream.lacks("device") and scenario.device_count > 1 and table.credentials is None:
            raise BadInput(
                f"outside.{name} has no {{device}}, so only a login can tell devices apart; "
                "name a file of logins in outside.credentials"
            )
        if stream.extent is Extent.READING and probes > 1 and stream.lacks("channel", "probe"):
            raise BadInput(f"outside.{name} needs {{channel}} to tell {probes} probes apart")
    if "message" in (payload_format.live.names or payload_format.live.topic.names):
        raise BadInput("outside.live: only history has a {message} number")
    if payload_format.will and payload_format.will.extent is Extent.READING:
        raise BadInput("outside.will is one message, so it cannot be about one channel")
    in_topics = {name for stream in payload_format.streams for name in stream.topic.names}
    for channel in (each for group in scenario.all_groups for each in group.all_channels):
        for name, text in (("channel", channel.name), ("unit", channel.unit)):
            if name in in_topics and not is_topic_level(text):
                raise BadInput(f"the {name} {text!r} {NO_TOPIC_LEVEL}")
    if table.ack and payload_format.history.lacks("message"):
        raise BadInput("outside.history needs {message}, the number that an ack gives back")


def _check_backend_table(backend: BackendTable) -> None:
    usual = BackendTable()
    for key, value in backend:
        if key not in _BACKEND_KEYS and value != getattr(usual, key):
            raise BadInput(f"backend.{key} sets up our backend, and this drill is of yours")


def check_names(payload_format: PayloadFormat, plan: Plan) -> None:
    """Find an id or a channel that a text line cannot hold now, and not in mid-drill."""
    streams = [stream for stream in payload_format.streams if stream.names is not None]
    for device, group in zip(plan.ids, plan.groups, strict=True):
        sample = Sample(0, 0, 0, [0.0] * group.probes)
        message = Message("0", device, "live", 0, 0, 0, 0, 0, [sample], group.all_channels)
        for stream in streams:
            stream.render(message)


def _adapted_firmware(firmware: Firmware, fleet: Fleet, payload_format: PayloadFormat) -> Firmware:
    """A block must be exactly one message, or tempo and window would count the wrong thing."""
    if firmware.binary:
        return firmware
    needs: dict[str, tuple[object, str]] = {}
    if not payload_format.table.ack:
        without_acks = "sent" if firmware.release_on == "sent" else "puback"
        needs["release_on"] = without_acks, "there is no [outside.ack]"
    if payload_format.history.extent is Extent.SAMPLE:
        needs["readings_per_message"] = fleet.probes, "a history message holds one sample"
    elif payload_format.history.extent is Extent.READING:
        why = "a history message holds one reading"
        needs["readings_per_message"] = 1, why
        if fleet.probes > 1:
            needs["encoding"] = "json", why
    for key, (value, why) in needs.items():
        if key in firmware.model_fields_set and getattr(firmware, key) != value:
            raise BadInput(f"firmware.{key} must be {value!r} or left out, because {why}")
    return firmware.model_copy(update={key: value for key, (value, _) in needs.items()})


def plan_from_the_past(scenario: Scenario) -> tuple[Plan, float]:
    """The plan, and the moment in it that is "now": the first return of the network.

    Nothing can be sent in the past. So a device that is away just before then is dark from the
    start, and any other is first switched on then.
    """
    for number, fault in enumerate(scenario.faults):
        if not isinstance(fault, DeviceFault):
            raise BadInput(
                f"faults.{number}: a drill cannot inject {fault.kind} into your own service; "
                "leave it out, and cause it yourself while the drill runs"
            )
    plan = Plan(scenario)
    now_s = _first_return_s(plan)
    for index, group in enumerate(plan.groups):
        is_away = any(away_s < now_s <= back_s for away_s, back_s in plan.absences(index))
        on_by_s = 0.0 if is_away or not now_s else now_s + stagger_s(group)
        for hit in plan.hits_on(index):
            if reason := _why_not_injected(hit, now_s, on_by_s):
                number = next(n for n, fault in enumerate(scenario.faults) if fault is hit.fault)
                raise BadInput(f"faults.{number} on {device_id(index)}: {reason}")
        if is_away:
            plan.add(Hit(Outage(), index, 0.0, now_s))
        else:
            plan.late_starts_s[index] = now_s
    return plan, now_s


def _first_return_s(plan: Plan) -> float:
    def returns_s(kinds: tuple[type[Absence], ...]) -> list[float]:
        return [
            back_s
            for hit in plan.hits
            if hit.device is not None and isinstance(hit.fault, kinds)
            for away_s, back_s in plan.absences(hit.device)
            if away_s <= hit.start_s <= back_s
        ]

    return min(returns_s((Outage, Blackhole)) or returns_s((Absence,)), default=0.0)


def _why_not_injected(hit: Hit, now_s: float, on_by_s: float) -> str | None:
    if hit.start_s < on_by_s:
        return (
            "the outage spares this device, so it starts only when the network returns; "
            "aim the fault at the outage's devices, or put it a sampling period after the return"
        )
    if isinstance(hit.fault, MessageLoss) and hit.end_s <= now_s:
        return "it ends before the network returns, and no message is sent until then"
    return None
