"""Who may log in to the embedded broker, and which topics each may use.

The rules come from the ACL file that Mosquitto uses, so the two brokers cannot drift apart.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from paho.mqtt.matcher import MQTTMatcher

from fleetdrill.broker.credentials import read_secret
from fleetdrill.errors import BadInput

_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_PBKDF2_HASH = re.compile(rf"\$7\$([1-9]\d{{0,6}})\$({_BASE64})\$({_BASE64})")
_ANY_HASH = re.compile(r"\$\w+\$")


class Rights:
    """One user's topics."""

    def __init__(self, user: str, acl: list[list[str]]) -> None:
        self._granted = {action: MQTTMatcher() for action in ("read", "write")}  # type: ignore[no-untyped-call]
        section = None
        for rule in acl:
            match rule:
                case ["user", name]:
                    section = name
                case ["pattern", action, pattern]:
                    self._granted[action][pattern.replace("%u", user)] = True
                case ["topic", action, topic_filter]:
                    if section == user:
                        self._granted[action][topic_filter] = True
                case _:
                    raise ValueError(f"unsupported ACL rule: {' '.join(rule)}")

    def allow(self, action: str, topic: str) -> bool:
        return any(self._granted[action].iter_match(topic))  # type: ignore[no-untyped-call]


class Users:
    """A file of `user:password` lines, plain or as hashed by `mosquitto_passwd`."""

    def __init__(self, path: Path) -> None:
        self._checks: dict[str, Callable[[bytes], bool]] = {}
        for number, line in enumerate(read_secret(path, str(path)).split("\n"), start=1):
            if not line.strip() or line.startswith("#"):
                continue
            place = f"{path}, line {number}"
            user, _, secret = line.partition(":")
            if not user or not secret:
                raise BadInput(f"{place}: expected user:password")
            if set(user) & set("+#/"):
                raise BadInput(f"{place}: a user names a topic level, so it cannot hold + # or /")
            if user in self._checks:
                raise BadInput(f"{place}: this user is listed twice")
            self._checks[user] = _password_check(secret, place)
        if not self._checks:
            raise BadInput(f"{path} lists no users")
        acl = files("fleetdrill.broker").joinpath("mosquitto/acl").read_text(encoding="utf-8")
        self._acl = [line.split() for line in acl.splitlines() if line and line[0] != "#"]

    def log_in(self, user: str | None, password: str | None) -> Rights | None:
        if user in self._checks and password and self._checks[user](password.encode()):
            return Rights(user, self._acl)
        return None


def _password_check(secret: str, place: str) -> Callable[[bytes], bool]:
    if hashed := _PBKDF2_HASH.fullmatch(secret):
        rounds = int(hashed[1])
        salt, digest = base64.b64decode(hashed[2]), base64.b64decode(hashed[3])
        return lambda password: hmac.compare_digest(
            hashlib.pbkdf2_hmac("sha512", password, salt, rounds), digest
        )
    if _ANY_HASH.match(secret):
        raise BadInput(f"{place}: unknown hash; use mosquitto_passwd -H sha512-pbkdf2")
    return lambda password: hmac.compare_digest(password, secret.encode())
