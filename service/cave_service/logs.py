"""Log one JSON object a line, on standard output. JSON's escaping keeps users' text as text."""

import json
import logging
import sys
from datetime import UTC, datetime

log = logging.getLogger("cave")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter())
    # Libraries stay at "warning": at "debug", Pillow and the multipart parser log file contents.
    logging.basicConfig(
        level=max(logging.WARNING, logging.getLevelName(level.upper())),
        handlers=[handler],
        force=True,
    )
    logging.captureWarnings(True)
    # The request's own line tells of an answer that we cut off.
    logging.getLogger("uvicorn.error").addFilter(lambda r: "without completing" not in str(r.msg))
    log.setLevel(level.upper())
