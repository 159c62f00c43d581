"""The datasets table."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, bindparam, select

from simfuse.errors import NotFound
from simfuse.store.database import build_insert
from simfuse.store.tables import datasets

_BY_NAME = select(datasets).where(datasets.c.name == bindparam("name"))
_skips_locked = ContextVar("skips_locked", default=False)


class DatasetLocked(Exception):
    """Another transaction is writing to the dataset. See `lock_without_waiting`."""


@dataclass(frozen=True)
class Dataset:
    """A row of the datasets table. `objects` is the number of objects."""

    id: str
    name: str
    revision: int
    objects: int
    had_writes: bool = False


def get_dataset(connection: Connection, name: str) -> Dataset:
    """Return the dataset of this name, or raise `NotFound`."""
    return _require_dataset(connection.execute(_BY_NAME, {"name": name}).first(), name)


def lock_dataset(connection: Connection, name: str) -> Dataset:
    """Return the dataset, and block its other writers until the transaction ends.

    On SQLite, a write transaction blocks all writers already. Raises `NotFound`.
    """
    query = _BY_NAME.with_for_update(key_share=True, skip_locked=_skips_locked.get())
    row = connection.execute(query, {"name": name}).first()
    if row is None and _skips_locked.get():
        get_dataset(connection, name)  # raises unless the row was skipped
        raise DatasetLocked
    return _require_dataset(row, name)


@contextmanager
def lock_without_waiting() -> Iterator[None]:
    """Make `lock_dataset` raise `DatasetLocked` instead of waiting for a PostgreSQL row lock."""
    with _skips_locked.set(True):
        yield


def get_dataset_by_id(connection: Connection, dataset_id: str) -> Dataset:
    """Return the dataset with this id, or raise `NotFound`."""
    row = connection.execute(select(datasets).where(datasets.c.id == dataset_id)).first()
    if row is None:
        raise NotFound("The dataset has been deleted.")
    return Dataset(*row)


def list_datasets_by_id(connection: Connection, dataset_ids: Collection[str]) -> list[Dataset]:
    """Return those of the datasets in `dataset_ids` that exist."""
    query = select(datasets).where(datasets.c.id.in_(dataset_ids))
    return [Dataset(*row) for row in connection.execute(query)]


def list_all_datasets(connection: Connection) -> list[Dataset]:
    """Return every dataset, in no defined order."""
    return [Dataset(*row) for row in connection.execute(select(datasets))]


def list_datasets(
    connection: Connection, *, after: str, limit: int, names: Sequence[str] | None
) -> list[Dataset]:
    """Return up to `limit` datasets whose names sort after `after`, by name.

    Unless `names` is None, only datasets with those names are returned.
    """
    query = select(datasets).where(datasets.c.name > after).order_by(datasets.c.name).limit(limit)
    if names is not None:
        query = query.where(datasets.c.name.in_(names))
    return [Dataset(*row) for row in connection.execute(query)]


def insert_dataset(connection: Connection, name: str) -> None:
    """Create an empty dataset, unless one of this name exists."""
    values = vars(Dataset(uuid4().hex, name, revision=0, objects=0))
    connection.execute(build_insert(connection, datasets).values(values).on_conflict_do_nothing())


def update_dataset(connection: Connection, dataset: Dataset) -> None:
    """Store the dataset's revision and object count."""
    counts = {"revision": dataset.revision, "objects": dataset.objects}
    connection.execute(datasets.update().where(datasets.c.id == dataset.id), counts)


def set_had_writes(connection: Connection, dataset_id: str) -> None:
    """Record that the database may hold bytes of this dataset's objects."""
    connection.execute(datasets.update().where(datasets.c.id == dataset_id), {"had_writes": True})


def delete_dataset(connection: Connection, dataset_id: str) -> None:
    """Delete the dataset and the rows that cascade from it, which excludes its tuples."""
    connection.execute(datasets.delete().where(datasets.c.id == dataset_id))


def _require_dataset(row: Sequence[Any] | None, name: str) -> Dataset:
    if row is None:
        raise NotFound(f"There is no dataset {name!r}.")
    return Dataset(*row)
