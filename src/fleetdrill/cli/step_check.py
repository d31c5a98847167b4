"""Checking a scheduled step's command line before its day comes."""

import typer
import typer.core
import typer.main

from fleetdrill.backend.urls import lasting_url, open_queue
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.cli.main import command_named
from fleetdrill.drills.scenario.source import Source, parse_settings
from fleetdrill.errors import BadInput
from fleetdrill.schedule.steps import Step

_OWN_OPTIONS = ("--out", "--json", "--help", "--")


def check_command(step: Step) -> None:
    """Refuse what the command itself would refuse, short of reading files that come later."""
    for word in step.words:
        if (option := word.partition("=")[0]) in _OWN_OPTIONS:
            raise BadInput(f"leave out {option}; the scheduler keeps each step's output")
    try:
        given = command_named(step.kind).make_context(step.kind, list(step.words)).params
    except typer.TyperException as error:
        raise BadInput(getattr(error, "format_message", error.__str__)()) from None
    if given.get("broker"):
        BrokerAddress.parse(given["broker"])
        if given.get("virtual"):
            raise BadInput("--virtual cannot go with --broker")
    if step.kind == "sla" and bool(given["outage"]) == bool(given["outages"]):
        raise BadInput("give either --outage START END or --outages FILE")
    store = given.get("store") or given.get("source") or ""
    # Commands that only read a store take a file or a run's folder too.
    if "://" in store or (store and step.kind == "run"):
        lasting_url(store)
    if given.get("queue"):
        open_queue(given["queue"], fleet="", consumer="")  # connects to nothing yet
    if "scenario" in given and not step.placeholders:
        settings = parse_settings(given["settings"] or [])
        Source.find(given["scenario"]).with_settings(settings).scenario()
