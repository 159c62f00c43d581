"""Rows whose value another record supplies, and the values that those records supplied."""

from collections.abc import Mapping, Sequence

import polars as pl
from sqlalchemy import Connection, exists, select

from simfuse.store import bulk
from simfuse.store.tables import link_values, links, objects

LINK_COLUMNS = ["ref", "link", "element", "type", "time"]


def has_links(connection: Connection, dataset_id: str) -> bool:
    """Return whether the dataset has a linked row."""
    return bool(connection.scalar(select(exists().where(links.c.dataset_id == dataset_id))))


def insert_links(connection: Connection, dataset_id: str, rows: pl.DataFrame) -> None:
    """Store `rows`, which has `object_id` and the columns `LINK_COLUMNS`."""
    rows = rows.select("object_id", *LINK_COLUMNS).fill_null("").unique()
    rows = rows.with_columns(dataset_id=pl.lit(dataset_id))
    bulk.delete_rows(connection, links, rows.filter(pl.col("ref") == ""))  # not deleted by ref
    bulk.insert_frame(connection, links, rows)


def delete_links(connection: Connection, dataset_id: str, refs: Sequence[str]) -> None:
    """Delete the linked rows that have one of `refs`."""
    has_ref = bulk.is_in(connection, links.c.ref, refs)
    connection.execute(links.delete().where(links.c.dataset_id == dataset_id, has_ref))


def read_links_to(connection: Connection, dataset_id: str, targets: Sequence[str]) -> pl.DataFrame:
    """Return the `object` and the `LINK_COLUMNS` of the rows that link to the refs `targets`."""
    frame = bulk.read_frame(
        connection,
        [objects.c.name, *(links.c[name] for name in LINK_COLUMNS)],
        links.c.dataset_id == dataset_id,
        links.c.object_id == objects.c.id,
        bulk.is_in(connection, links.c.link, targets),
    )
    return frame.rename({"name": "object"})


def read_link_values(
    connection: Connection, dataset_id: str, targets: Sequence[str]
) -> dict[str, str]:
    """Return the stored values of the refs `targets`, by ref."""
    frame = bulk.read_frame(
        connection,
        [link_values.c.ref, link_values.c.value],
        link_values.c.dataset_id == dataset_id,
        bulk.is_in(connection, link_values.c.ref, targets),
    )
    return dict(frame.iter_rows())


def save_link_values(connection: Connection, dataset_id: str, values: Mapping[str, str]) -> None:
    """Insert or replace the value of each ref in `values`."""
    frame = pl.DataFrame({"ref": list(values), "value": list(values.values())})
    frame = frame.with_columns(dataset_id=pl.lit(dataset_id))
    bulk.delete_rows(connection, link_values, frame.drop("value"))
    bulk.insert_frame(connection, link_values, frame)
