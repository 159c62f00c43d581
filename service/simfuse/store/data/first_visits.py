"""The time of the visit from which each field or label of a visit table was read."""

import polars as pl
from sqlalchemy import Connection

from simfuse.store import bulk
from simfuse.store.tables import first_visits

KEY_COLUMNS = ["object_id", "element_id", "field"]


def join_first_visit_times(connection: Connection, frame: pl.DataFrame) -> pl.DataFrame:
    """Add the column `known` to `frame`: the stored visit time, or null.

    `frame` has the columns `KEY_COLUMNS`.
    """
    conditions = [
        bulk.is_in(connection, first_visits.c[name], frame[name].unique().to_list())
        for name in KEY_COLUMNS[:2]
    ]
    stored_times = bulk.read_frame(connection, list(first_visits.columns), *conditions).rename(
        {"time": "known"}
    )
    return frame.join(stored_times, on=KEY_COLUMNS, how="left", maintain_order="left")


def save_first_visit_times(connection: Connection, updates: pl.DataFrame) -> None:
    """Store the column `visit` of `updates`, a frame from `join_first_visit_times`."""
    updates = updates.unique(KEY_COLUMNS).sort(KEY_COLUMNS)
    bulk.delete_rows(connection, first_visits, updates.drop_nulls("known")[KEY_COLUMNS])
    bulk.insert_frame(connection, first_visits, updates.select(*KEY_COLUMNS, time="visit"))
