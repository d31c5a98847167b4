"""A drill that leaves a folder with its evidence, its result and its report."""

from dataclasses import replace
from pathlib import Path

from fleetdrill.checks.result import Result
from fleetdrill.checks.run_folder import claimed, write_outcome
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.reports.run_report import write_report


def drill_and_save(source: Source, options: Options, folder: Path) -> Result:
    with claimed(folder) as staging:
        outcome = run_drill(source, replace(options, folder=staging))
        outcome.result.folder = str(folder)
        write_outcome(outcome, staging)
        write_report(outcome, staging)
    return outcome.result
