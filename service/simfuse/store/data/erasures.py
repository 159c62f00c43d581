"""The erasures table, which also determines the object ids that uploads skip."""

import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from simfuse.store.data.datasets import Dataset
from simfuse.store.database import build_insert
from simfuse.store.ids import generate_id
from simfuse.store.tables import datasets, erasures, hash_keys

Status = Literal["queued", "running", "succeeded", "failed"]

_IS_SUPPRESSING = erasures.c.digest.is_not(None) & erasures.c.lifted_at.is_(None)
_PENDING_OBJECT_ERASURES = select(erasures).where(
    erasures.c.scrubbed_at.is_(None),
    erasures.c.dataset_id == bindparam("dataset_id"),
    erasures.c.object.is_not(None),
)


@dataclass(frozen=True)
class Erasure:
    """A row of the erasures table. The field names are column names."""

    id: str
    dataset_id: str
    dataset: str
    digest: str | None
    object: str | None
    revision: int
    status: Status
    erased_at: float
    due_at: float
    scrubbed_at: float | None
    lifted_at: float | None = None
    error: str | None = None

    @property
    def is_suppressing(self) -> bool:
        """Whether uploads skip the erased id."""
        return self.digest is not None and self.lifted_at is None


def record_erasure(connection: Connection, dataset: Dataset, object_id: str | None) -> Erasure:
    """Record the erasure of an object, or of the whole dataset if `object_id` is None.

    `dataset.revision` must be the first revision without the erased data.
    """
    digest = None
    if object_id is not None:
        if not _list_hash_keys(connection, dataset.name):
            add_hash_key(connection, dataset.name, secrets.token_hex(32))
        digest = create_hasher(connection, dataset.name)(object_id)[0]
    erasure = Erasure(
        id=generate_id(),
        dataset_id=dataset.id,
        dataset=dataset.name,
        digest=digest,
        object=object_id,
        revision=dataset.revision,
        status="queued",
        erased_at=time.time(),
        due_at=0,
        scrubbed_at=None,
    )
    insert_erasure(connection, erasure)
    return erasure


def insert_erasure(connection: Connection, erasure: Erasure) -> None:
    """Insert `erasure` unchanged."""
    connection.execute(build_insert(connection, erasures), vars(erasure))


def add_hash_key(connection: Connection, dataset_name: str, secret: str) -> None:
    """Store a hash key of `dataset_name`, unless it is stored already."""
    statement = build_insert(connection, hash_keys).on_conflict_do_nothing()
    connection.execute(statement, {"dataset": dataset_name, "secret": secret})


def list_suppressing(connection: Connection, dataset_name: str, object_id: str) -> list[Erasure]:
    """Return the erasures that keep `object_id` out of datasets of this name, newest first."""
    has_digest = erasures.c.digest.in_(create_hasher(connection, dataset_name)(object_id))
    return _select_erasures(
        connection, erasures.c.dataset == dataset_name, has_digest, _IS_SUPPRESSING
    )


def create_suppression_check(
    connection: Connection, dataset_id: str
) -> Callable[[str], bool] | None:
    """Return a test for the ids suppressed under this dataset's name, or None if there are none."""
    query = (
        select(erasures.c.dataset, erasures.c.digest)
        .join(datasets, datasets.c.name == erasures.c.dataset)
        .where(datasets.c.id == dataset_id, _IS_SUPPRESSING)
    )
    if not (rows := connection.execute(query).all()):
        return None
    digests = {row.digest for row in rows}
    compute_digests = create_hasher(connection, rows[0].dataset)
    return lambda id_: not digests.isdisjoint(compute_digests(id_))


def list_pending_object_erasures(connection: Connection, dataset_id: str) -> list[Erasure]:
    """Return the dataset's erasures whose object may still be in the files of a result."""
    return [
        Erasure(*row)
        for row in connection.execute(_PENDING_OBJECT_ERASURES, {"dataset_id": dataset_id})
    ]


def list_erasures(
    connection: Connection,
    *,
    dataset_names: Collection[str] | None = None,
    status: str | None = None,
    before_id: str = "",
    limit: int | None = None,
) -> list[Erasure]:
    """Return the erasures that match every filter given, newest first."""
    conditions: list[ColumnElement[bool]] = []
    if dataset_names is not None:
        conditions.append(erasures.c.dataset.in_(dataset_names))
    if status is not None:
        conditions.append(erasures.c.status == status)
    if before_id:
        conditions.append(erasures.c.id < before_id)
    return _select_erasures(connection, *conditions, limit=limit)


def list_unscrubbed(connection: Connection) -> list[Erasure]:
    """Return the erasures of all datasets whose scrub has not ended, newest first."""
    return _select_erasures(connection, erasures.c.scrubbed_at.is_(None))


def has_erasures(connection: Connection, dataset_id: str) -> bool:
    """Return whether the dataset has had an erasure."""
    return bool(_select_erasures(connection, erasures.c.dataset_id == dataset_id, limit=1))


def update_erasures(connection: Connection, targets: Collection[Erasure], **values: Any) -> None:
    """Set the columns named in `values` for each of `targets`."""
    if targets:
        query = update(erasures).where(erasures.c.id == bindparam("erasure_id")).values(values)
        connection.execute(query, [{"erasure_id": erasure.id} for erasure in targets])


def create_hasher(connection: Connection, dataset_name: str) -> Callable[[str], list[str]]:
    """Return a function from an object's id to its digest under each of the name's hash keys."""
    keys = [bytes.fromhex(secret) for secret in _list_hash_keys(connection, dataset_name)]
    return lambda id_: [blake2b(id_.encode(), key=key, digest_size=20).hexdigest() for key in keys]


def _list_hash_keys(connection: Connection, dataset_name: str) -> list[str]:
    query = select(hash_keys.c.secret).where(hash_keys.c.dataset == dataset_name)
    return list(connection.scalars(query))


def _select_erasures(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Erasure]:
    query = select(erasures).where(*conditions).order_by(erasures.c.id.desc()).limit(limit)
    return [Erasure(*row) for row in connection.execute(query)]
