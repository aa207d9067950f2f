"""Structured logging as JSON lines, without patient data."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_TRUSTED_LOGGERS = ("nearkin", "uvicorn")


class JsonLinesFormatter(logging.Formatter):
    """Formats each record as one JSON object.

    Exception text and third-party messages may quote patient data, so only their source locations are logged.
    """

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as one line of JSON, omitting null fields."""
        is_trusted = record.name.partition(".")[0] in _TRUSTED_LOGGERS
        log_fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage()
            if is_trusted
            else f"A library's message was withheld ({_format_source_location(record)})",
            "process": record.process,
            "request_id": request_id.get(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            log_fields["error"] = f"{type(error).__module__}.{type(error).__qualname__}"
            log_fields["stack"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps({name: value for name, value in log_fields.items() if value is not None})


def _format_source_location(record: logging.LogRecord) -> str:
    if record.name == "py.warnings":
        return record.getMessage().partition(": ")[0]
    return f"{record.pathname}:{record.lineno}"


def configure_logging() -> None:
    """Send all log records and warnings of this process to standard error as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("nearkin").setLevel(logging.INFO)
