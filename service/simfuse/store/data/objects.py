"""The objects table, which maps each object's public id (`name`) to a row id (`id`)."""

from collections.abc import Sequence

import polars as pl
from sqlalchemy import Connection, exists, select

from simfuse.errors import NotFound
from simfuse.store import bulk
from simfuse.store.tables import objects, tuples


def get_row_id(connection: Connection, dataset_id: str, name: str) -> int:
    """Return the row id of the object `name`, or raise `NotFound`."""
    query = select(objects.c.id).where(objects.c.dataset_id == dataset_id, objects.c.name == name)
    row_id: int | None = connection.scalar(query)
    if row_id is None:
        raise NotFound(f"There is no object {name!r} in this dataset.")
    return row_id


def read_objects(
    connection: Connection, dataset_id: str, names: Sequence[str] | None
) -> pl.DataFrame:
    """Return the `id`, `name` and `revision` of the existing objects in `names`, or of all."""
    conditions = [] if names is None else [bulk.is_in(connection, objects.c.name, names)]
    columns = [objects.c.id, objects.c.name, objects.c.revision]
    return bulk.read_frame(connection, columns, objects.c.dataset_id == dataset_id, *conditions)


def list_objects(
    connection: Connection,
    dataset_id: str,
    *,
    after: str,
    prefix: str,
    limit: int,
    element_id: int | None,
) -> dict[int, str]:
    """Return the names of up to `limit` objects by row id, in name order.

    The names sort after `after` and start with `prefix`. Unless `element_id` is None, only objects
    with tuples in that element are returned.
    """
    query = select(objects.c.id, objects.c.name).where(
        objects.c.dataset_id == dataset_id, objects.c.name > after
    )
    if prefix:
        query = query.where(objects.c.name >= prefix, objects.c.name <= prefix + "\U0010ffff")
    if element_id is not None:
        query = query.where(
            exists().where(tuples.c.element_id == element_id, tuples.c.object_id == objects.c.id)
        )
    rows = connection.execute(query.order_by(objects.c.name).limit(limit))
    return {row.id: row.name for row in rows}


def insert_objects(
    connection: Connection, dataset_id: str, names: Sequence[str], revision: int
) -> None:
    """Create the objects `names`, which must not exist, at `revision`."""
    rows = pl.DataFrame({"dataset_id": dataset_id, "name": sorted(names), "revision": revision})
    bulk.insert_frame(connection, objects, rows)


def set_revision(connection: Connection, row_ids: Sequence[int], revision: int) -> None:
    """Record that the objects with these row ids changed in `revision`."""
    if row_ids:
        has_id = bulk.is_in(connection, objects.c.id, row_ids)
        connection.execute(
            objects.update().where(has_id, objects.c.revision != revision).values(revision=revision)
        )


def delete_object(connection: Connection, object_id: int) -> None:
    """Delete the object and the rows that cascade from it, which excludes its tuples."""
    connection.execute(objects.delete().where(objects.c.id == object_id))
