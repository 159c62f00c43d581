"""Create, list and revoke API keys, and get the admin key.

An admin who is restricted to datasets manages only the keys that are restricted to those.
"""

import math
import secrets
import time
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import TypedDict

from simfuse.errors import Forbidden, Invalid, NotFound, Unauthorized
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.pagination import ItemPage, build_page, decode_cursor
from simfuse.settings import Settings
from simfuse.store.control import keys
from simfuse.store.control.keys import Key, Scope
from simfuse.store.ids import format_optional_timestamp, format_timestamp, generate_id

KEY_PREFIX = "simfuse_"  # identifies a key to secret scanners, and distinguishes it from a token
MAX_EXPIRY_TIMESTAMP = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


class KeyResponse(TypedDict):
    """A key without its secret."""

    id: str
    name: str
    scope: Scope
    datasets: list[str] | None
    requests_per_second: float | None
    expires_at: str | None
    created_at: str
    created_by: str | None


class NewKeyResponse(KeyResponse):
    """A new key. `key` is its secret, which is not stored."""

    key: str


def create_key(
    context: Context,
    creator: Key,
    *,
    name: str,
    scope: Scope,
    datasets: list[str] | None,
    expires_at: datetime | None,
    requests_per_second: float | None,
) -> NewKeyResponse:
    """Create a key whose datasets, expiry and rate are within those of `creator`."""
    if not creator.can_access_all(datasets):
        requested = "all datasets" if datasets is None else datasets
        raise Forbidden(
            f"datasets: must be among the caller's datasets {creator.datasets}, got {requested}."
        )
    if expires_at is not None and not time.time() < expires_at.timestamp() < MAX_EXPIRY_TIMESTAMP:
        raise Invalid(
            f"expires_at: must be between now and the year 9000, got {expires_at.isoformat()}."
        )
    key = Key(
        id=generate_id(),
        name=name,
        scope=scope,
        datasets=None if datasets is None else sorted(set(datasets)),
        requests_per_second=_get_tightest_bound(requests_per_second, creator.requests_per_second),
        expires_at=_get_tightest_bound(
            expires_at.timestamp() if expires_at else None, creator.expires_at
        ),
        created_at=time.time(),
        created_by=creator.id,
    )
    secret = KEY_PREFIX + secrets.token_urlsafe(32)
    response = _build_response(key)
    with context.database.control.begin_write() as connection:
        # The creator was authenticated before the request's body was read.
        if creator.is_stored and not keys.is_unrevoked(connection, creator.id):
            raise Unauthorized("The key of this request has been revoked.")
        keys.insert_key(connection, key, secret)
    request_context.set_audit_target(key.id)
    return {**response, "key": secret}


def list_keys(
    context: Context, caller: Key, *, limit: int, cursor: str | None
) -> ItemPage[KeyResponse]:
    """Return a page of the keys that `caller` manages, oldest first."""
    after_id = decode_cursor(cursor)
    remaining_keys = [key for key in _list_managed_keys(context, caller) if key.id > after_id]
    return build_page(
        [_build_response(key) for key in remaining_keys[: limit + 1]], limit, itemgetter("id")
    )


def revoke_key(context: Context, caller: Key, key_id: str) -> None:
    """Revoke a key and its descendants."""
    if all(key.id != key_id for key in _list_managed_keys(context, caller)):
        raise NotFound(f"There is no key {key_id!r}.")
    with context.database.control.begin_write() as connection:
        keys.revoke_keys(connection, [key_id])


def revoke_keys_created_by(context: Context, caller: Key, creator_id: str) -> list[str]:
    """Revoke the keys that `creator_id` created and their descendants, and return their ids."""
    request_context.set_audit_target(creator_id)
    key_ids = [
        key.id for key in _list_managed_keys(context, caller) if key.created_by == creator_id
    ]
    with context.database.control.begin_write() as connection:
        return keys.revoke_keys(connection, key_ids)


def find_valid_key(context: Context, secret: str) -> Key | None:
    """Return the unexpired key that has `secret`, or None.

    The table is read on every call, so that a revocation applies at once in every process.
    """
    with context.database.control.connect() as connection:
        key = keys.find_key(connection, secret)
    return key if key is not None and (key.expires_at or math.inf) > time.time() else None


def _list_managed_keys(context: Context, caller: Key) -> list[Key]:
    with context.database.control.connect() as connection:
        return [key for key in keys.list_keys(connection) if caller.can_access_all(key.datasets)]


def _get_tightest_bound(*bounds: float | None) -> float | None:
    return min((bound for bound in bounds if bound is not None), default=None)


def _build_response(key: Key) -> KeyResponse:
    return {
        "id": key.id,
        "name": key.name,
        "scope": key.scope,
        "datasets": key.datasets,
        "requests_per_second": key.requests_per_second,
        "expires_at": format_optional_timestamp(key.expires_at),
        "created_at": format_timestamp(key.created_at),
        "created_by": key.created_by,
    }


def get_admin_key_path(settings: Settings) -> Path:
    """Return the path of the generated admin key."""
    return settings.data / "admin.key"


def get_admin_key(settings: Settings) -> str:
    """Return the admin key of `settings`, or else the one in the data directory.

    That one is generated on first use.
    """
    if settings.admin_key is not None:
        return settings.admin_key.get_secret_value()
    path = get_admin_key_path(settings)
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text().strip()
