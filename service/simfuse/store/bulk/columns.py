"""Helpers that relate SQL columns to Python lists and polars types."""

from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Text,
    any_,
    func,
    literal,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY


def is_in(
    connection: Connection, column: Column[Any], values: Sequence[Any]
) -> ColumnElement[bool]:
    """Return the condition `column IN values`, for any number of values."""
    if connection.dialect.name == "postgresql":
        item_type = Text if isinstance(column.type, Text) else BigInteger
        return column == any_(literal(list(values), ARRAY(item_type)))
    value_table = func.json_each(msgspec.json.encode(list(values)).decode()).table_valued("value")
    return column.in_(select(value_table.c.value))


def get_dtype(column: Column[Any]) -> type[pl.DataType]:
    """Return the polars type of `column`."""
    if isinstance(column.type, Double):
        return pl.Float64
    return pl.String if isinstance(column.type, Text) else pl.Int64
