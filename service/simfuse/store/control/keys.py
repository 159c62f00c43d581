"""The keys table.

A secret has 256 random bits, so one round of SHA-256 is enough to protect it.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from simfuse.store.database import get_advisory_lock_id
from simfuse.store.tables import keys

Scope = Literal["read", "write", "admin"]

ADMIN_KEY_ID = "admin"
TOKEN_ID_PREFIX = "oidc:"

_SELECT_KEYS = select(*(column for column in keys.c if column.name != "digest"))
_BY_DIGEST = _SELECT_KEYS.where(keys.c.digest == bindparam("digest"))


@dataclass(frozen=True)
class Key:
    """A caller: a row of the table, the admin key of the settings, or a token's subject."""

    id: str
    name: str
    scope: Scope
    datasets: list[str] | None = None  # None is all of them, and an empty list is none
    requests_per_second: float | None = None
    expires_at: float | None = None
    created_at: float = 0
    created_by: str | None = None  # the id of the key or token that created this key, if known

    @property
    def is_stored(self) -> bool:
        """Whether the key is a row of the table."""
        return self.id != ADMIN_KEY_ID and not self.id.startswith(TOKEN_ID_PREFIX)

    def can_access(self, dataset: str) -> bool:
        """Return whether the key may access the dataset of this name."""
        return self.datasets is None or dataset in self.datasets

    def can_access_all(self, datasets: list[str] | None) -> bool:
        """Return whether the key may access all of `datasets`. None means every dataset."""
        return self.datasets is None or (
            datasets is not None and all(map(self.can_access, datasets))
        )


def insert_key(connection: Connection, key: Key, secret: str) -> None:
    """Store `key` with the hash of `secret`."""
    connection.execute(insert(keys).values(**asdict(key), digest=_hash_secret(secret)))


def find_key(connection: Connection, secret: str) -> Key | None:
    """Return the key that has `secret`, even if it has expired, or None."""
    row = connection.execute(_BY_DIGEST, {"digest": _hash_secret(secret)}).first()
    return None if row is None else Key(*row)


def list_keys(connection: Connection) -> list[Key]:
    """Return all keys, oldest first."""
    return [Key(*row) for row in connection.execute(_SELECT_KEYS.order_by(keys.c.id))]


def is_unrevoked(connection: Connection, key_id: str) -> bool:
    """Return whether the key exists. It then cannot be revoked until the transaction ends."""
    _lock_keys(connection)
    return connection.scalar(select(keys.c.id).where(keys.c.id == key_id)) is not None


def revoke_keys(connection: Connection, key_ids: Collection[str]) -> list[str]:
    """Delete the keys in `key_ids` and all their descendants, and return the deleted ids."""
    _lock_keys(connection)
    subtree = select(keys.c.id).where(keys.c.id.in_(key_ids)).cte(recursive=True)
    subtree = subtree.union(select(keys.c.id).join(subtree, keys.c.created_by == subtree.c.id))
    statement = delete(keys).where(keys.c.id.in_(select(subtree.c.id))).returning(keys.c.id)
    return sorted(connection.scalars(statement))


def _lock_keys(connection: Connection) -> None:
    """Serialize creation with revocation, which would miss an uncommitted descendant."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer at a time
        connection.execute(select(func.pg_advisory_xact_lock(get_advisory_lock_id("keys"))))


def _hash_secret(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
