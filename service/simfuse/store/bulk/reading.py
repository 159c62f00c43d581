"""Read frames from SQL tables."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Text,
    and_,
    cast,
    func,
    literal_column,
    not_,
    select,
)

from simfuse.store.bulk.columns import get_dtype

FETCH_BATCH_SIZE = 100_000

# SQLite formats integers as text three times as fast as it returns rows, but cannot format a float
# exactly. So floats of up to four decimals, as nearly all measurements are, are read as integers.
_SCALE, _SHIFT = 10_000, 10**14
_MINUS_INFINITY = np.iinfo(np.int64).min  # the result of casting -inf in SQLite


def read_frame(
    connection: Connection, columns: Sequence[Column[Any]], *conditions: ColumnElement[bool]
) -> pl.DataFrame:
    """Return `columns` of the rows that match `conditions`, in no defined order.

    The columns must not contain nulls. The database aggregates each into one string.
    """
    if connection.dialect.name == "postgresql":
        aggregates = connection.execute(
            select(*map(_aggregate_in_postgresql, columns)).where(*conditions)
        ).one()
        return pl.DataFrame(list(map(_parse_aggregate, columns, aggregates, strict=True)))
    exact_conditions = [
        _is_exact_as_integer(column) for column in columns if get_dtype(column) == pl.Float64
    ]
    aggregates = connection.execute(
        select(*map(_aggregate_in_sqlite, columns)).where(*conditions, *exact_conditions)
    ).one()
    frame = pl.DataFrame(list(map(_parse_sqlite_aggregate, columns, aggregates, strict=True)))
    count_query = select(func.count()).select_from(columns[0].table).where(*conditions)
    if not exact_conditions or connection.scalar(count_query) == len(frame):
        return frame
    inexact_rows = connection.execute(
        select(*columns).where(*conditions, not_(and_(*exact_conditions)))
    )
    parts = [frame]
    while rows := inexact_rows.cursor.fetchmany(FETCH_BATCH_SIZE):
        parts.append(pl.DataFrame(rows, schema=frame.schema, orient="row"))
    inexact_rows.close()
    return pl.concat(parts, rechunk=True)


def _aggregate_in_postgresql(column: Column[Any]) -> ColumnElement[str]:
    if get_dtype(column) == pl.String:
        return cast(func.json_agg(column), Text)
    return func.string_agg(cast(column, Text), ",")


def _aggregate_in_sqlite(column: Column[Any]) -> ColumnElement[str]:
    if get_dtype(column) == pl.String:
        return func.json_group_array(column)
    return func.group_concat(literal_column(_build_integer_cast(column)))


def _build_integer_cast(column: Column[Any]) -> str:
    if get_dtype(column) == pl.Int64:
        return column.name
    if column.name == "time":
        return "CAST(time AS INTEGER)"
    return f"(CAST({column.name} * {_SCALE}.0 + {_SHIFT}.5 AS INTEGER) - {_SHIFT})"


def _is_exact_as_integer(column: Column[Any]) -> ColumnElement[bool]:
    if column.name == "time":
        return literal_column(f"({_build_integer_cast(column)} = time OR time = -9e999)")
    return literal_column(f"({_build_integer_cast(column)} / {_SCALE}.0 = {column.name})")


def _parse_aggregate(column: Column[Any], aggregate: str | None, dtype: Any = None) -> pl.Series:
    dtype = dtype or get_dtype(column)
    if not aggregate:
        return pl.Series(column.name, [], dtype=dtype)
    if dtype == pl.String:
        return pl.Series(column.name, msgspec.json.decode(aggregate), dtype=dtype)
    if dtype == pl.Int64:
        return pl.Series(column.name, np.fromstring(aggregate, dtype=np.int64, sep=","))
    values: pl.Series = pl.Series([aggregate]).str.split(",")[0]
    return values.cast(dtype).alias(column.name)


def _parse_sqlite_aggregate(column: Column[Any], aggregate: str | None) -> pl.Series:
    if get_dtype(column) != pl.Float64:
        return _parse_aggregate(column, aggregate)
    integers = _parse_aggregate(column, aggregate, pl.Int64).to_numpy()
    if column.name == "time":
        return pl.Series(column.name, np.where(integers == _MINUS_INFINITY, -np.inf, integers))
    return pl.Series(column.name, integers / _SCALE)
