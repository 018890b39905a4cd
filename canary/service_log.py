"""The scheduler's log: one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

from canary.clock import rfc3339
from canary.nccl.secrets import scrub

_logger = logging.getLogger("canary")


def info(event: str, **fields: object) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, bug: BaseException | None = None, **fields: object) -> None:
    _logger.warning(event, exc_info=bug, extra={"fields": fields})


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at.replace("+00:00", "Z"), "level": record.levelname.lower()}
        if fields := getattr(record, "fields", None):
            line |= {"event": record.msg, **fields}
        elif record.name == _logger.name:
            line["event"] = record.msg
        else:
            line |= {"event": "library", "logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        safe = {key: scrub(text) if isinstance(text, str) else text for key, text in line.items()}
        return json.dumps(safe, default=lambda v: rfc3339(v) if isinstance(v, datetime) else str(v))


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    # It warns whenever a part is still at work at its next turn, which is as intended.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
