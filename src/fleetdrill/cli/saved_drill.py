"""A drill that leaves a folder with its evidence, its result and its report."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import tomli_w

from fleetdrill.checks.result import HashedFile, Outcome, Result
from fleetdrill.checks.run_folder import SCENARIO, claimed, write_outcome
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.cli.file_results import address, hashed
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.reports.comparison import leaves
from fleetdrill.reports.result_report import write_report
from fleetdrill.wire.channels import Channel

# The scenario's keys that name a file, and what that file is.
_ROLES = {"trace": "trace", "binary": "firmware"}


def _named_files(source: Source) -> list[HashedFile]:
    named = dict.fromkeys(
        (_ROLES[last], source.folder / value)
        for key, value in leaves(source.table)
        if (last := key.rpartition(".")[2]) in _ROLES and isinstance(value, str)
    )
    return [file for role, path in named for file in hashed(role, path)]


def drill_and_save(
    source: Source,
    options: Options,
    folder: Path,
    title: str = "",
    customer: str = "",
    files: Sequence[HashedFile] = (),
    run: Callable[[Source, Options], Outcome] = run_drill,
) -> Result:
    """`files` are those that the command line named."""
    files = [*files, *_named_files(source)]
    channels: dict[str, tuple[Channel, ...]] = {}

    def on_audit(truth: DeviceTruth) -> None:
        channels[truth.group] = truth.channels
        options.on_audit(truth)

    with claimed(folder) as staging:
        outcome = run(source, replace(options, folder=staging, on_audit=on_audit))
        result = outcome.result
        settings = tomli_w.dumps(result.scenario).encode()
        (staging / SCENARIO).write_bytes(settings)
        played = HashedFile("settings as played", SCENARIO, hashlib.sha256(settings).hexdigest())
        result.files, result.channels = [played, *files, *result.files], channels
        address(result, folder, title, customer)
        write_outcome(outcome, staging)
        write_report(outcome, staging, options.store_url)
    return result
