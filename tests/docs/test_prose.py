"""Commands named in sentences and tables never end, or take minutes. Each is taken to its start."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, ROOT, WITH_OUR_COMMANDS
from servers import find_program

INLINE = r"`(?:\w+=\w+ )?((?:fleetdrill|make|pytest|python) [^`]+)`"
NAMED = sorted({line for page in PAGES for line in re.findall(INLINE, page.read_text("utf-8"))})
STOPS_SHORT = {"fleetdrill": "--help", "make": "--dry-run", "pytest": "--collect-only"}


@pytest.mark.parametrize("line", NAMED)
def test_a_named_command_is_understood(line):
    program, *arguments = shlex.split(line)
    if program == "make":
        find_program("make")
    if program == "python":
        script, *sections = arguments
        code = f"import {Path(script).stem} as script"
        code += "".join(f"; script.SECTIONS[{section!r}]" for section in sections)
        command, folder = [sys.executable, "-c", code], (ROOT / script).parent
    else:
        command, folder = [program, *arguments, STOPS_SHORT[program]], ROOT
    done = subprocess.run(
        command, cwd=folder, env=WITH_OUR_COMMANDS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
