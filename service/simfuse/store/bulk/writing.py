"""Insert and delete the rows of a frame in SQL tables."""

from typing import Any

import polars as pl
from sqlalchemy import (
    Connection,
    Table,
)

from simfuse.store.bulk.columns import get_dtype

VALUES_PER_STATEMENT = 3000
POSTGRESQL_BATCH_SIZE = 100_000
SMALL_FRAME_ROWS = 500  # constant columns are detected only in frames with more rows

_ARRAY_ITEM_TYPES = {pl.Int64: "bigint", pl.Float64: "float8", pl.String: "text"}


def insert_frame(
    connection: Connection, table: Table, frame: pl.DataFrame, *, on_conflict: str | None = None
) -> None:
    """Insert the rows of `frame`, which is fastest if they are sorted by the primary key.

    `on_conflict` is the SQL that follows `ON CONFLICT`.
    """
    if frame.is_empty():
        return
    names = ", ".join(f'"{name}"' for name in frame.columns)
    target = f"{table.name} ({names})"
    if on_conflict:  # without the WHERE, SQLite would parse ON as a join constraint
        statement = f"INSERT INTO {target} {{}} WHERE true ON CONFLICT {on_conflict}"
        _execute_with_rows(connection, statement, table, frame)
    elif connection.dialect.name == "postgresql":
        _copy_to_postgresql(connection, target, frame)
    else:
        _execute_with_values(connection, f"INSERT OR FAIL INTO {target} {{}}", frame)


def delete_rows(connection: Connection, table: Table, keys: pl.DataFrame) -> None:
    """Delete the rows that equal a row of `keys` in its columns."""
    if len(keys):
        statement = f"DELETE FROM {table.name} WHERE ({', '.join(keys.columns)}) IN ({{}})"
        _execute_with_rows(connection, statement, table, keys)


def _execute_with_rows(
    connection: Connection, statement: str, table: Table, frame: pl.DataFrame
) -> None:
    """Execute `statement`, with its `{}` replaced by a SELECT of the rows of `frame`."""
    if connection.dialect.name == "sqlite":
        _execute_with_values(connection, statement, frame)
        return
    arrays = ", ".join(
        f"%b::{_ARRAY_ITEM_TYPES[get_dtype(table.c[name])]}[]" for name in frame.columns
    )
    for part in frame.iter_slices(POSTGRESQL_BATCH_SIZE):
        columns = tuple(column.to_list() for column in part)
        connection.exec_driver_sql(statement.format(f"SELECT * FROM unnest({arrays})"), columns)


def _execute_with_values(connection: Connection, statement: str, frame: pl.DataFrame) -> None:
    """Execute `statement` on SQLite, in batches. A constant column is sent once per batch."""
    constants = {
        column.name: column[0]
        for column in frame
        if len(column) > SMALL_FRAME_ROWS and column.eq_missing(column[0]).all()
    }
    varying_names = [name for name in frame.columns if name not in constants] or frame.columns[:1]
    constants.pop(varying_names[0], None)
    select_list = [
        "?" if name in constants else f"column{varying_names.index(name) + 1}"
        for name in frame.columns
    ]
    column_count = len(varying_names)
    row_placeholder = f"({','.join('?' * column_count)})"
    batch_size = VALUES_PER_STATEMENT // column_count
    for part in frame[varying_names].iter_slices(batch_size * 100):
        flat_values: list[Any] = [None] * (len(part) * column_count)
        for column_index, column in enumerate(part):
            flat_values[column_index::column_count] = column.to_list()
        start = 0
        while start < len(part):
            # Powers of two give few distinct statements, which all fit in the driver's cache.
            remaining_count = len(part) - start
            row_count = batch_size
            if remaining_count < batch_size:
                row_count = 1 << remaining_count.bit_length() - 1
            placeholders = ",".join([row_placeholder] * row_count)
            source = f"SELECT {', '.join(select_list)} FROM (VALUES {placeholders})"
            values = flat_values[start * column_count : (start + row_count) * column_count]
            connection.exec_driver_sql(statement.format(source), (*constants.values(), *values))
            start += row_count


def _copy_to_postgresql(connection: Connection, target: str, frame: pl.DataFrame) -> None:
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
        for part in frame.iter_slices(POSTGRESQL_BATCH_SIZE):
            copy.write(part.write_csv(include_header=False, quote_style="non_numeric"))
