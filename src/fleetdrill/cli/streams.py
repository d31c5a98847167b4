"""Standard output and error, made safe: no raw control characters, and no need of a reader."""

import io
import os
import re
import sys
from typing import Any, TextIO

from fleetdrill.errors import CouldNotRun

# With the line separators, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str, but: str = "") -> str:
    """Control characters spelled as in JSON, so that JSON keeps its meaning."""
    return _CONTROLS.sub(lambda hit: hit[0] if hit[0] in but else f"\\u{ord(hit[0]):04x}", text)


class _Descriptor(io.FileIO):
    """Drops what cannot be written for the `harmless` reason, and all that follows any failure."""

    def __init__(self, number: int, harmless: type[OSError]) -> None:
        super().__init__(number, "w", closefd=False)
        self._harmless = harmless
        self._has_failed = False

    def write(self, data: Any) -> int:
        try:
            if not self._has_failed:
                return super().write(data)
        except OSError as error:
            self._has_failed = True
            if not isinstance(error, self._harmless):
                raise CouldNotRun(f"cannot write to standard output: {error.strerror}") from None
        return len(data)


class SafeStream(io.TextIOWrapper):
    def __init__(self, stream: TextIO | None, harmless: type[OSError]) -> None:
        # Python has no stream for a descriptor that was closed when it started.
        number = stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)
        buffer = io.BufferedWriter(_Descriptor(number, harmless))
        super().__init__(buffer, "utf-8", "backslashreplace")
        # For a writer that escapes its text itself, and then adds colours.
        self.unescaped = io.TextIOWrapper(buffer, "utf-8", "backslashreplace")

    def write(self, text: str) -> int:
        super().write(escaped(text, but="\n\t"))
        self.flush()
        return len(text)


def guard_streams() -> None:
    """After this, a reader that goes away cannot change the exit code."""
    sys.stdout = SafeStream(sys.stdout, BrokenPipeError)
    sys.stderr = SafeStream(sys.stderr, OSError)
