"""Make the random passwords that docker-compose.yml needs. Those that exist are kept."""

import argparse
import os
import secrets
import sys
from pathlib import Path

PASSWORDS = ("broker", "grafana", "postgres", "queue", "reader", "store")


def make_secrets(folder: Path, devices: int, notify: list[str] | None) -> None:
    # Each container reads as a user of its own, so the folder guards the files.
    folder.mkdir(mode=0o700, exist_ok=True)

    def write(name: str, text: str) -> None:
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)

    for owner in PASSWORDS:
        if not (folder / f"{owner}_password").exists():
            write(f"{owner}_password", secrets.token_hex(24))
    write("queue_login", f"requirepass {(folder / 'queue_password').read_text()}\n")
    if urls := notify or os.environ.get("FLEETDRILL_NOTIFY", "").split():
        write("notify", "\n".join(urls))
    elif not (folder / "notify").exists() or not (folder / "notify").read_text():
        write("notify", "")
        print("The backend will not start until --notify URL names a channel.", file=sys.stderr)
    listed = folder / "device_passwords"
    lines = listed.read_text().splitlines(keepends=True) if listed.exists() else []
    lines += [f"dev-{n + 1:06d}:{secrets.token_hex(24)}\n" for n in range(len(lines), devices)]
    write(listed.name, "".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "secrets")
    parser.add_argument("--devices", type=int, default=50)
    parser.add_argument("--notify", action="append", metavar="URL", help="where alarms go")
    make_secrets(**vars(parser.parse_args()))
