"""Results of format 1, in which runs, audits and checks of a fleet each had their own shape."""

from typing import Any

_FINDING_KEYS = {"celsius": "value", "exported_celsius": "exported_value"}


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """The same result, in the fields of `Result`."""
    if old.get("kind", "run") == "run":
        groups = old["scenario"].get("groups") or [old["scenario"]["fleet"]]
        devices = sum(group["devices"] for group in groups)
        return old | {"devices": devices, "contract": old["scenario"]["sla"]}
    not_kept = {"lost_by_cause": {}, "longest_outage_s": 0.0, "backlog_readings": 0}
    pending = old["metrics"]["readings_pending"] or 0
    return old | {
        "format": 1,
        "version": "",
        "name": old["input"]["name"],
        "groups": [],
        "metrics": old["metrics"] | not_kept | {"readings_pending": pending},
        "findings": list(map(_finding, old.get("findings", ()))),
    }


def _finding(old: dict[str, Any]) -> dict[str, Any]:
    finding = {_FINDING_KEYS.get(key, key): value for key, value in old.items()}
    return finding | {"readings": 1}
