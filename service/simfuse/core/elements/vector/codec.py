"""The value of a vector: a list of numbers, stored as the base64 of its float64 bytes."""

import re
from base64 import b64decode, b64encode
from typing import Any, override

import numpy as np
import polars as pl

from simfuse.core.elements.common.timed_codec import LIST_TYPES, TimedCodec
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.times import parse_time_column
from simfuse.core.parsing.value_format import ValueParseError, map_distinct
from simfuse.core.utils.array_types import Floats
from simfuse.core.utils.serialization import to_json
from simfuse.errors import Invalid

MAX_LENGTH = 65_536
MAX_MAGNITUDE = 1e15  # so that a sum of squares fits float32


class VectorCodec(TimedCodec):
    """A table has a vector in one cell, or one number per cell with `field` as its dimension."""

    field_is_time = False
    replacement_key = ("time",)
    accepts_wide_columns = True
    shape_message = "a vector is [number, ...], or [[time, [number, ...]], ...]"

    @override
    def is_single_value(self, value: Any) -> bool:
        return isinstance(value, LIST_TYPES) and not any(
            isinstance(item, LIST_TYPES) for item in list(value)[:2]
        )

    @override
    def to_cell(self, value: Any) -> str:
        numbers = value.tolist() if isinstance(value, np.ndarray) else value
        try:
            return to_json(numbers).decode()
        except TypeError:
            raise Invalid(self.shape_message) from None

    @override
    def format_item(self, text: str) -> Any:
        return decode_vector(text).tolist()

    @override
    def to_text_expression(self) -> pl.Expr:
        return pl.col("text").map_elements(
            lambda text: self.to_cell(decode_vector(text)), pl.String
        )

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        rows = rows.with_columns(numbers=_split_numbers(_canonicalize_numbers(rows, context)))
        rows = context.report.reject_rows(
            rows,
            ~rows["numbers"]
            .list.eval((pl.element().abs() <= MAX_MAGNITUDE).fill_null(False))
            .list.all(),
            lambda row: (
                f"{row['value'][:40]!r} is not a list of numbers within {MAX_MAGNITUDE:.0e}"
            ),
        )
        rows = _validate_lengths(_assemble_vectors(rows, context), context)
        texts = pl.Series(
            [encode_vector(numbers.to_numpy()) for numbers in rows["numbers"]], dtype=pl.String
        )
        return rows.with_columns(text=texts, field=pl.lit(""))


def encode_vector(numbers: Floats) -> str:
    """Encode `numbers` as little-endian float64 in base64."""
    return b64encode(numbers.astype("<f8").tobytes()).decode()


def decode_vector(text: str) -> Floats:
    """Decode the result of `encode_vector`."""
    return np.frombuffer(b64decode(text), dtype="<f8")


def _canonicalize_numbers(rows: pl.DataFrame, context: ParseContext) -> pl.Expr:
    """Parse a cell with a `field` as one number where possible, so `1,200` is never a list."""

    def canonicalize(cell: str) -> str:
        try:
            parts = context.value_format.parse_number(cell)
        except ValueParseError:
            return ""
        return "".join(parts) if parts else cell

    cells = rows["value"]
    is_non_plain = cells.cast(pl.Float64, strict=False).is_null() | (
        context.value_format.decimal == ","
    )
    indices = (is_non_plain & (rows["field"] != "") & ~cells.str.starts_with("[")).arg_true()
    return pl.lit(
        cells.clone().scatter(indices, map_distinct(cells[indices], canonicalize, pl.String()))
    )


def _split_numbers(cell: pl.Expr) -> pl.Expr:
    """Split at semicolons, else at commas, else at spaces."""
    stripped = cell.str.strip_chars("[]{} \n")
    comma_separated = (
        pl.when(stripped.str.contains(";", literal=True))
        .then(stripped.str.replace_many([",", ";"], [".", ","]))
        .when(stripped.str.contains(",", literal=True))
        .then(stripped)
        .otherwise(stripped.str.replace_all(r"\s+", ","))
    )
    return comma_separated.str.split(",").list.eval(
        pl.element().str.strip_chars().cast(pl.Float64, strict=False)
    )


def _assemble_vectors(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Return one row per vector. For a cell with a whole vector, `field` is its time."""
    has_field = rows["field"] != ""
    if not has_field.any():
        return rows
    is_scalar = rows["numbers"].list.len() == 1
    timed = parse_time_column(
        rows.filter(has_field & ~is_scalar).drop("time"), context, field_is_time=True
    )
    components = rows.filter(has_field & is_scalar)
    key = ["object", "element", "time"]
    joined = (
        components.with_columns(
            sort_key=map_distinct(components["field"], _to_natural_sort_key, pl.String())
        )
        .unique([*key, "field"], keep="last", maintain_order=True)
        .sort("sort_key", "field")
        .group_by(key, maintain_order=True)
        .agg(pl.exclude("numbers").first(), pl.col("numbers").list.first())
    )
    dimension_count = pl.col("field").n_unique().over("element")
    with_dimensions = joined.join(
        components.select("element", dimension_count=dimension_count).unique(),
        on="element",
        maintain_order="left",
    )
    joined = context.report.reject_rows(
        with_dimensions,
        with_dimensions["numbers"].list.len() < with_dimensions["dimension_count"],
        lambda row: (
            f"this vector has only {len(row['numbers'])} of the {row['dimension_count']} numbers"
        ),
    )
    frames = [rows.filter(~has_field), timed, joined]
    return pl.concat([frame.select(rows.columns) for frame in frames]).sort(
        "row", maintain_order=True
    )


def _to_natural_sort_key(name: str) -> str:
    """Pad the numbers in `name` with zeros, so that e2 sorts before e10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _validate_lengths(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Reject vectors of another length. A new element takes its most frequent length."""
    rows = rows.with_columns(length=pl.col("numbers").list.len())
    rows = context.report.reject_rows(
        rows, rows["length"] > MAX_LENGTH, f"a vector has at most {MAX_LENGTH} numbers"
    )
    for element, length in rows.group_by("element").agg(pl.col("length").mode().max()).iter_rows():
        if context.schemas[element].length is None:
            context.update_schema(element, length=length)
    return context.report.reject_rows(
        rows,
        rows["length"] != context.map_schemas(rows, lambda schema: schema.length, pl.UInt32),
        lambda row: (
            f"this vector has {row['length']} numbers, "
            f"but the element's have {context.schemas[row['element']].length}"
        ),
    )
