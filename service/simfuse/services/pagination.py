"""Pages of a list, and the one encoding of their cursors.

A cursor is the hexadecimal UTF-8 encoding of the sort key of the previous page's last item, so it
needs no escaping in a URL.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypedDict

from simfuse.errors import Invalid


class ItemPage[Item](TypedDict):
    """A page of a list. `next` is the cursor of the following page, or None on the last."""

    items: list[Item]
    next: str | None


def build_page[Item](items: list[Item], limit: int, key: Callable[[Item], str]) -> ItemPage[Item]:
    """Return the first `limit` items, with a cursor if `items` has more.

    Callers fetch `limit + 1` items. `key` returns an item's sort key.
    """
    cursor = encode_cursor(key(items[limit - 1])) if len(items) > limit else None
    return {"items": items[:limit], "next": cursor}


def encode_cursor(sort_key: str) -> str:
    """Return the cursor of the page that follows the item with `sort_key`."""
    return sort_key.encode().hex()


def decode_cursor(cursor: str | None) -> str:
    """Return the sort key in `cursor`, or "" for the first page. Raise `Invalid` if malformed."""
    with suppress(ValueError):
        sort_key = bytes.fromhex(cursor or "").decode()
        if "\0" not in sort_key:  # PostgreSQL rejects it, and no sort key contains it
            return sort_key
    raise _build_cursor_error()


def decode_offset_cursor(cursor: int) -> int:
    """Return the offset in the cursor of a list that is paged by position; 0 is the first page.

    `encode_cursor(str(offset))` consists of decimal digits, so the parameter can be an integer.
    """
    offset = decode_cursor(str(cursor)) if cursor else "0"
    if not offset.isdecimal():
        raise _build_cursor_error()
    return int(offset)


def _build_cursor_error() -> Invalid:
    # The value is omitted because it may encode an object id.
    return Invalid("cursor: must be the `next` value of a previous page of this list.")
