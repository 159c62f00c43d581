"""Ids that sort by creation time, and the conversion of stored epoch seconds."""

import time
from datetime import UTC, datetime
from secrets import token_hex


def generate_id() -> str:
    """Return 32 hexadecimal digits: the current epoch nanoseconds, then 64 random bits."""
    return f"{time.time_ns():016x}{token_hex(8)}"


def get_id_lower_bound(seconds: float) -> str:
    """Return a string that sorts before exactly the ids generated at `seconds` or later."""
    return f"{min(max(round(seconds * 1e9), 0), 2**64 - 1):016x}"


def get_id_timestamp(id_: str) -> float:
    """Return the epoch seconds at which an id was generated."""
    return int(id_[:16], 16) / 1e9


def format_timestamp(seconds: float) -> str:
    """Return epoch seconds as ISO 8601 text with the offset `+00:00`, as responses have it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def format_optional_timestamp(seconds: float | None) -> str | None:
    """Return `format_timestamp(seconds)`, or None for None."""
    return None if seconds is None else format_timestamp(seconds)
