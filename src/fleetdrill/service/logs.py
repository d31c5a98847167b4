"""Logs of a long-running command: one JSON object a line, on standard error."""

import logging
from datetime import UTC, datetime

import msgspec

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=str).decode()


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("fleetdrill").setLevel(logging.INFO)
