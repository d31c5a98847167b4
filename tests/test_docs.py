"""The manual's examples run, and its links lead somewhere.

`sh` blocks run as written. `console` blocks need servers or minutes: the built-in drills among
them run here on a small fleet, and the tests of each feature run the rest on ports of their own.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fleetdrill.drills.cli import build_app
from fleetdrill.drills.scenario.source import Source

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_OUR_COMMANDS = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


def shell(script, folder):
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(
        command, cwd=folder, env=WITH_OUR_COMMANDS, capture_output=True, text=True, timeout=280
    )


def console_commands(page):
    lines = "".join(blocks(page, "console")).replace("\\\n", " ").splitlines()
    return [shlex.split(line.removeprefix("$ "), comments=True) for line in lines if line]


@pages_with("sh")
def test_shell_examples_run(page, tmp_path):
    done = shell("".join(blocks(page, "sh")), tmp_path)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


@pages_with("python")
def test_python_examples_run(page, tmp_path):
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pages_with("console")
def test_commands_that_need_servers_or_minutes_are_real_commands(page):
    for program, *arguments in console_commands(page):
        if program == "fleetdrill":
            typer.main.get_command(build_app()).commands[arguments[0]].make_context(
                "fleetdrill", arguments[1:]
            )
        elif program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        elif program.startswith("python"):
            assert (ROOT / arguments[0]).is_file()


def test_the_incidents_commands_run_on_a_small_fleet(fleetdrill):
    small = "--set", "fleet.devices=3", "--set", "sla.no_loss_for=1h"
    exit_codes = [
        fleetdrill(*arguments, *small * (arguments[0] == "run")).returncode
        for _, *arguments in console_commands(ROOT / "docs/incident.md")
    ]
    assert exit_codes == [1, 0, 0]


@pytest.mark.parametrize("name", ["docs/scenarios.md", "docs/your-backend.md"])
def test_scenario_examples_are_valid(name, tmp_path):
    for text in blocks(ROOT / name, "toml"):
        (tmp_path / "example.toml").write_text(text)
        assert Source.find(str(tmp_path / "example.toml")).scenario().faults


def test_links_lead_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}
                assert heading in slugs, f"{page.name}: {file}#{heading}"
