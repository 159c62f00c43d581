"""The tuple table."""

from collections.abc import Sequence
from typing import Literal

import polars as pl
from sqlalchemy import Connection, LargeBinary, cast, func, literal_column, select

from simfuse.core.data.element import TUPLE_COLUMNS
from simfuse.store import bulk
from simfuse.store.tables import tuples

KEY_COLUMNS = ["element_id", "object_id", "field", "time", "number", "ref"]
COLUMNS = pl.Schema(
    {"element_id": pl.Int64(), "object_id": pl.Int64(), **TUPLE_COLUMNS, "ref": pl.String()}
)

_MIN_BATCH_ROWS = 2000


def read_object_tuples(
    connection: Connection, element_ids: Sequence[int], object_ids: Sequence[int]
) -> pl.DataFrame:
    """Return all `COLUMNS` of these objects' tuples in these elements."""
    if not (element_ids and object_ids):
        return pl.DataFrame(schema=COLUMNS)
    return bulk.read_frame(
        connection,
        [tuples.c[name] for name in COLUMNS],
        bulk.is_in(connection, tuples.c.element_id, element_ids),
        bulk.is_in(connection, tuples.c.object_id, object_ids),
    )


def read_element_tuples(
    connection: Connection, element_id: int, objects: range | Sequence[int], columns: Sequence[str]
) -> pl.DataFrame:
    """Return `object_id` and `columns` of the element's tuples. `objects` holds row ids."""
    return bulk.read_frame(
        connection,
        [tuples.c[name] for name in ("object_id", *columns)],
        tuples.c.element_id == element_id,
        tuples.c.object_id.between(objects.start, objects.stop - 1)
        if isinstance(objects, range)
        else bulk.is_in(connection, tuples.c.object_id, objects),
    )


def measure_sizes(
    connection: Connection,
    element_ids: Sequence[int],
    object_ids: Sequence[int],
    *,
    group_by: Literal["element_id", "object_id"],
) -> dict[int, tuple[int, int]]:
    """Return the tuple count and the bytes of `field` and `text`, by element or by object."""
    field_bytes, text_bytes = (
        func.length(cast(column, LargeBinary))
        if connection.dialect.name == "sqlite"
        else func.octet_length(column)
        for column in tuples.c["field", "text"]
    )
    query = select(tuples.c[group_by], func.count(), func.sum(field_bytes + text_bytes)).where(
        bulk.is_in(connection, tuples.c.element_id, element_ids),
        bulk.is_in(connection, tuples.c.object_id, object_ids),
    )
    rows = connection.execute(query.group_by(tuples.c[group_by]))
    return {id_: (tuple_count, byte_count) for id_, tuple_count, byte_count in rows}


def read_ref_owners(
    connection: Connection, element_ids: Sequence[int], refs: Sequence[str]
) -> pl.DataFrame:
    """Return the distinct `element_id`, `object_id` and `ref` of the tuples with one of `refs`."""
    frame = bulk.read_frame(
        connection,
        [tuples.c.element_id, tuples.c.object_id, tuples.c.ref],
        tuples.c.ref != literal_column("''"),  # must match the partial index literally
        bulk.is_in(connection, tuples.c.ref, refs),
    )
    return frame.filter(pl.col("element_id").is_in(element_ids)).unique()


def insert_tuples(connection: Connection, frame: pl.DataFrame) -> None:
    """Insert `frame`, which is sorted by `KEY_COLUMNS`.

    Large elements are inserted separately: their constant columns are then sent only once.
    """
    if len(frame) < _MIN_BATCH_ROWS:
        bulk.insert_frame(connection, tuples, frame)
        return
    start = 0
    for end in frame["element_id"].rle().struct.field("len").cum_sum():
        if end - start >= _MIN_BATCH_ROWS or end == len(frame):
            bulk.insert_frame(connection, tuples, frame[start:end])
            start = end


def delete_tuples(connection: Connection, frame: pl.DataFrame) -> None:
    """Delete the tuples whose `KEY_COLUMNS` are in `frame`."""
    bulk.delete_rows(connection, tuples, frame[KEY_COLUMNS])


def delete_element_tuples(connection: Connection, element_ids: Sequence[int]) -> None:
    """Delete all tuples of these elements."""
    connection.execute(
        tuples.delete().where(bulk.is_in(connection, tuples.c.element_id, element_ids))
    )
