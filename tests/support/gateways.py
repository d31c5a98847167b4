"""Short drills of real gateway programs, and a small program that can be given faults."""

import sys
import tomllib
from dataclasses import dataclass

import tomli_w

from fleetdrill.drills.gateway.drill import drill_programs
from fleetdrill.drills.gateway.ready_files import ready_texts
from fleetdrill.drills.scenario.source import Source

# A test gives the last lines, which read standard input.
_CLIENT = """
import os, sys, time
from paho.mqtt.client import CallbackAPIVersion, Client
client = Client(CallbackAPIVersion.VERSION2, "{device}", clean_session=False)
client.reconnect_delay_set(0.2, 0.2)
client.connect_async("127.0.0.1", {relay_port}, keepalive=5)
client.loop_start()
def send(text):
    client.publish("up/{device}", text.strip(), qos=1)
"""


def python_program(code="for line in sys.stdin: send(line)", **keys):
    files = {"main.py": _CLIENT + code}
    return {"command": [sys.executable, "main.py"], "feed": "stdin", "files": files, **keys}


def ready_program(name, **keys):
    return tomllib.loads(ready_texts()[name]) | {"hold": "1s", **keys}


def scenario_table(*faults, **tables):
    """One device on a quick link, with a sample each second."""
    fleet = {"devices": 1, "sample_every": "1s", "probes": 1, "link": "ethernet"}
    return tables | {"fleet": fleet | tables.get("fleet", {}), "faults": list(faults)}


def write_toml(path, table):
    path.write_text(tomli_w.dumps(table))
    return path


@dataclass
class ProgramDrill:
    result: object
    truths: list

    def __post_init__(self):
        self.metrics = self.result.metrics
        self.clauses = {clause.name: clause for clause in self.result.clauses}
        self.verdicts = {name: clause.verdict for name, clause in self.clauses.items()}
        self.notes = " ".join(self.result.notes)


def drill_program(tmp_path, program, scenario, **options):
    file, truths = write_toml(tmp_path / "gateway.toml", {"hold": "1s"} | program), []
    options = {"trials": False, "settle_s": 2.0, "on_truth": truths.append} | options
    return ProgramDrill(drill_programs(Source("test", scenario), file, **options).result, truths)
