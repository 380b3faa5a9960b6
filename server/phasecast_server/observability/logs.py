"""Structured logging: one JSON object per line, on standard error."""

import json
import logging
from datetime import UTC, datetime


def start_logging(level: str) -> None:
    """Log the server's records from `level`, and other libraries' from WARNING or higher."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(
        handlers=[handler], level=max(logging.WARNING, _parse_level(level)), force=True
    )
    logging.getLogger("phasecast_server").setLevel(_parse_level(level))
    logging.captureWarnings(True)


def _parse_level(level: str) -> int:
    return logging.getLevelNamesMapping()[level.upper()]


def make_log_fields(**fields: object) -> dict[str, object]:
    """Return a logger's `extra` argument that adds `fields` to the JSON record."""
    return {"log_fields": fields}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
            **getattr(record, "log_fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)
