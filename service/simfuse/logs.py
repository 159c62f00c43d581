"""Logging: one JSON object per line on standard error, without patient ids or values."""

import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict


def configure_logs(level: str) -> None:
    """Send simfuse's records from `level` up, and library warnings, to standard error."""
    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        _remove_exception_text,
    ]
    renderer = structlog.processors.JSONRenderer(_to_json)
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.__stderr__),
    )
    # Libraries log from WARNING up, because their lower levels quote URLs and SQL statements.
    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=processors)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)


def log_failure(event: str, error: BaseException, **fields: object) -> None:
    """Log `event` as an error, with the exception's type and traceback but not its message."""
    structlog.get_logger().error(
        event, exc_info=(type(error), error, error.__traceback__), **fields
    )


def _remove_exception_text(_: object, __: str, event: EventDict) -> EventDict:
    """Replace `exc_info` with its type and locations, as its message may quote patient values."""
    error_type, _, trace = event.pop("exc_info", None) or (None, None, None)
    if error_type is not None:
        event["cause"] = error_type.__name__
        event["trace"] = [
            f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(trace)
        ]
    return event


def _to_json(event: EventDict, **_: Any) -> str:
    return msgspec.json.encode(event, enc_hook=str).decode()
