"""The manual's `sh`, `python` and `toml` examples run as written, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
from manual import PAGES, ROOT, WITH_OUR_COMMANDS, blocks

from fleetdrill.drills.scenario.source import Source


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


def shell(script, folder):
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(
        command, cwd=folder, env=WITH_OUR_COMMANDS, capture_output=True, text=True, timeout=280
    )


@pages_with("sh")
def test_shell_examples_run(page, tmp_path):
    done = shell("".join(blocks(page, "sh")), tmp_path)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


@pages_with("python")
def test_python_examples_run(page, tmp_path):
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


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
