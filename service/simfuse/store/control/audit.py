"""The audit tables. The API can only insert and search entries."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict, cast

import polars as pl
from sqlalchemy import ColumnElement, Connection, delete, func, select

from simfuse.store import bulk
from simfuse.store.database import build_insert
from simfuse.store.ids import get_id_lower_bound
from simfuse.store.tables import audit, audit_objects

Access = Literal["read", "write", "erase", "admin"]

MAX_LISTED_OBJECTS = 100
MAX_INDEXED_OBJECTS = 100_000  # a request that accesses more counts as dataset-wide
MAX_TEXT_LENGTH = 512
_COLUMNS = [str(column.name) for column in audit.c]


@dataclass(frozen=True)
class AuditRecord:
    """The audit entry of one request. The field names are column names."""

    id: str
    key: str | None
    key_name: str | None
    access: Access
    action: str
    dataset: str | None
    target: str | None
    objects: Sequence[str]
    status: int
    request: str | None
    address: str | None


class StoredEntry(TypedDict):
    """A row of the audit table. `objects` holds the first of the `object_count` ids."""

    id: str
    key: str | None
    key_name: str | None
    access: Access
    action: str
    dataset: str | None
    target: str | None
    objects: list[str]
    object_count: int
    status: int
    request: str | None
    address: str | None


@dataclass(frozen=True, kw_only=True)
class EntryFilter:
    """The conditions of a search. None, or an empty `before_id`, sets no condition."""

    key: str | None
    dataset: str | None
    access: Access | None
    visible_datasets: Collection[str] | None
    object_id: str | None
    include_dataset_wide: bool  # with `object_id`: also entries whose objects are not indexed
    refused: bool | None
    since: datetime | None
    until: datetime | None
    before_id: str


def insert_entries(connection: Connection, entries: Sequence[AuditRecord]) -> None:
    """Insert `entries`, and index their objects.

    Existing entries are skipped, because a commit that raised may have succeeded.
    """
    connection.execute(
        build_insert(connection, audit).on_conflict_do_nothing(), list(map(_build_row, entries))
    )
    indexed_entries = [entry for entry in entries if 0 < len(entry.objects) <= MAX_INDEXED_OBJECTS]
    if indexed_entries:
        index_rows = {
            "object": [
                _sanitize_text(object_id)
                for entry in indexed_entries
                for object_id in sorted(entry.objects)
            ],
            "entry_id": [entry.id for entry in indexed_entries for _ in entry.objects],
        }
        bulk.insert_frame(
            connection, audit_objects, pl.DataFrame(index_rows), on_conflict="DO NOTHING"
        )


def search_entries(
    connection: Connection, entry_filter: EntryFilter, limit: int
) -> list[StoredEntry]:
    """Return the entries that match `entry_filter`, newest first."""
    query = select(audit).where(*_build_conditions(entry_filter))
    rows = connection.execute(query.order_by(audit.c.id.desc()).limit(limit))
    return [cast(StoredEntry, dict(zip(_COLUMNS, row, strict=True))) for row in rows]


def list_erase_entry_ids(connection: Connection) -> set[str]:
    """Return the ids of the entries whose access is `erase`."""
    return set(connection.scalars(select(audit.c.id).where(audit.c.access == "erase")))


def get_oldest_entry_id(connection: Connection) -> str | None:
    """Return the id of the oldest entry, or None if there is none."""
    oldest: str | None = connection.scalar(select(func.min(audit.c.id)))
    return oldest


def delete_entries_before(connection: Connection, entry_id: str) -> None:
    """Delete the entries whose id sorts before `entry_id`."""
    connection.execute(delete(audit_objects).where(audit_objects.c.entry_id < entry_id))
    connection.execute(delete(audit).where(audit.c.id < entry_id))


def _sanitize_text(text: str) -> str:
    """Truncate `text` and replace what a database would reject.

    A refused request may contain any text, and one entry must not fail its batch.
    """
    return text[:MAX_TEXT_LENGTH].encode(errors="replace").decode().replace("\0", "\ufffd")


def _build_conditions(entry_filter: EntryFilter) -> Iterator[ColumnElement[bool]]:
    for name in ("key", "dataset", "access"):
        if (value := getattr(entry_filter, name)) is not None:
            yield audit.c[name] == _sanitize_text(value)
    if entry_filter.visible_datasets is not None:
        yield audit.c.dataset.in_(entry_filter.visible_datasets)
    if entry_filter.object_id is not None:
        is_match = audit_objects.c.object == _sanitize_text(entry_filter.object_id)
        has_object = audit.c.id.in_(select(audit_objects.c.entry_id).where(is_match))
        is_indexed = audit.c.object_count.between(1, MAX_INDEXED_OBJECTS)
        is_dataset_wide = audit.c.dataset.is_not(None) & ~is_indexed
        yield has_object | is_dataset_wide if entry_filter.include_dataset_wide else has_object
    if entry_filter.refused is not None:
        yield audit.c.status >= 400 if entry_filter.refused else audit.c.status < 400
    if entry_filter.since is not None:
        yield audit.c.id >= get_id_lower_bound(entry_filter.since.timestamp())
    if entry_filter.until is not None:
        yield audit.c.id < get_id_lower_bound(entry_filter.until.timestamp())
    if entry_filter.before_id:
        yield audit.c.id < entry_filter.before_id


def _build_row(entry: AuditRecord) -> dict[str, Any]:
    row = {
        name: _sanitize_text(value) if isinstance(value, str) else value
        for name, value in vars(entry).items()
    }
    listed_ids = [_sanitize_text(name) for name in entry.objects[:MAX_LISTED_OBJECTS]]
    return row | {"objects": listed_ids, "object_count": len(entry.objects)}
