"""The log: one JSON object a line, on standard error."""

import logging
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)

_ABOUT_CODE = (AttributeError, ImportError, NameError)


def configure_logs(level: str) -> None:
    """A program that has set up logging of its own keeps its handlers."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    # The libraries stay at `warning`: below it, they write out statements with their values.
    logging.getLogger("app").setLevel(level.upper())
    logging.getLogger("uvicorn.error").setLevel(max(logging.INFO, logging.getLogger("app").level))


class JsonLines(logging.Formatter):
    """A record's `extra={"fields": {...}}` become keys of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if request_id := REQUEST_ID.get():
            line["request_id"] = request_id
        if record.exc_info:
            line["trace"] = list(_trace(record.exc_info[1]))
        return orjson.dumps(line, option=orjson.OPT_UTC_Z).decode()


def _trace(error: BaseException | None) -> Iterator[str]:
    """Types and frames, innermost first. Most exceptions' messages may quote a caller's data."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield type(error).__name__ + (f": {error}" if isinstance(error, _ABOUT_CODE) else "")
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            yield f"{frame.filename}:{frame.lineno} in {frame.name}"
        error = error.__cause__ or error.__context__
