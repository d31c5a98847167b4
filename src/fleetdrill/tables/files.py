"""What the user named, as a plain file that can be read more than once."""

import gzip
import hashlib
import re
import sys
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from fleetdrill.errors import BadInput

STANDARD_INPUT = Path("-")
MOST_COPIED_BYTES = 16 * 2**30
_NOTHING = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*\]|\{\s*("\w+":\s*\[\s*\]\s*)?\})?\s*')


class NoRows(BadInput):
    """The file is empty, or holds a table with no rows. To some callers that is an answer."""


def shown(path: Path) -> Path:
    return Path("standard input") if path == STANDARD_INPUT else path


def plain_file(path: Path, scratch: Path) -> tuple[Path, str]:
    """The file or a copy in `scratch`, and the SHA-256 of the bytes as they came."""
    if path == STANDARD_INPUT:
        path = _copy(sys.stdin.buffer, scratch / "piped")
    elif path.exists() and not path.is_file():
        raise BadInput(
            "is not a regular file; to read a pipe, send it to standard input and name -"
        )
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_packed:
        try:
            with gzip.open(path) as unpacked:
                path = _copy(unpacked, scratch / "unpacked")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"is a damaged gzip file ({error})") from None
    if path.stat().st_size < 100 and _NOTHING.fullmatch(path.read_bytes()):
        raise NoRows("is empty")
    return path, digest


def _copy(source: BinaryIO | BufferedIOBase, target: Path) -> Path:
    with target.open("wb") as copy:
        while chunk := source.read(2**20):
            copy.write(chunk)
            if copy.tell() > MOST_COPIED_BYTES:
                raise BadInput(f"holds over {MOST_COPIED_BYTES >> 30} GiB; give it as a plain file")
    return target
