"""Building a firmware for the board, with the C compiler in the `ziglang` package."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fleetdrill.errors import BadInput

HEADER = Path(__file__).parent / "c" / "fleetdrill.h"
_BOARD = HEADER.with_name("board.c")
_STACK_BYTES = 128 * 1024
_FLAGS = (
    "--target=wasm32-wasi",
    "-mexec-model=reactor",
    f"-Wl,-z,stack-size={_STACK_BYTES}",
    "-O2",
    "-UNDEBUG",  # zig turns assert off when it optimises
    # A crash is reported with the name of every function on the stack.
    "-g",
    "-fno-inline",
    # An endless loop must reach the watchdog, and not be optimised away.
    "-fno-finite-loops",
    # Address 0 is ordinary memory in WebAssembly, so nothing else would notice NULL.
    "-fsanitize=null,array-bounds",
    "-fsanitize-trap=null,array-bounds",
    "-fno-strict-aliasing",
    "-fno-color-diagnostics",
)


def compile_firmware(
    sources: Sequence[Path], includes: Sequence[Path] = (), defines: Sequence[str] = ()
) -> tuple[bytes, str]:
    """The module, and the compiler's warnings."""
    for path in sources:
        if not path.is_file():
            raise BadInput(f"there is no file {path}")
    for path in includes:
        if not path.is_dir():
            raise BadInput(f"-I {path}: there is no such folder")
    with TemporaryDirectory() as folder:
        module = Path(folder) / "firmware.wasm"
        command = [
            *(sys.executable, "-m", "ziglang", "cc", *_FLAGS),
            *(f"-I{path.absolute()}" for path in (HEADER.parent, *includes)),
            *(f"-D{define}" for define in defines),
            *(str(path.absolute()) for path in (*sources, _BOARD)),
            *("-o", str(module)),
        ]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        said = done.stderr.strip()
        if done.returncode == 0:
            return module.read_bytes(), said
    if missing := sorted(set(re.findall(r"undefined symbol: (\S+)", said))):
        raise BadInput(f"neither the firmware nor the board defines {', '.join(missing)}")
    raise BadInput(f"the firmware does not compile:\n{said}")
