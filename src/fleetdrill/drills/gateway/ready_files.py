"""The program files that `init` writes. The first line of each describes it."""

import json
import re
import sys
from importlib import resources

_INCLUDE = re.compile(r"^# include (\S+)\n", re.MULTILINE)


def ready_texts() -> dict[str, str]:
    """Each is whole by itself: the client that it runs is written into its `[files]`."""
    folder = resources.files(__package__) / "ready"

    def included(line: re.Match[str]) -> str:
        return f"\"{line[1]}\" = '''\n{(folder / line[1]).read_text('utf-8')}'''\n"

    # Our own Python is the one that is sure to have paho.
    python = json.dumps(sys.executable, ensure_ascii=False)
    return {
        file.name.removesuffix(".toml"): _INCLUDE.sub(
            included, file.read_text("utf-8").replace('"python3"', python)
        )
        for file in sorted(folder.iterdir(), key=lambda file: file.name.removesuffix(".toml"))
        if file.name.endswith(".toml")
    }
