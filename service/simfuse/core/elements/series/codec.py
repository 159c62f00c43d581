"""The values of a series: timed numbers, in one channel or in several named channels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, override

import numpy as np
import polars as pl

from simfuse.core.data.element import UNTIMED
from simfuse.core.data.schema import Schema
from simfuse.core.elements.codec import Cell, Codec, StoredTuple, format_time, to_cell_text
from simfuse.core.parsing.canonical_values import MISSING_PLACEHOLDERS, simplify_number
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.units import convert_units, reject_out_of_range
from simfuse.core.parsing.value_format import describe_parse_error, map_distinct
from simfuse.errors import Invalid

_SHAPE_MESSAGE = 'a series is [[time, value], ...], or {"channel": [[time, value], ...], ...}'


class SeriesCodec(Codec):
    """`field` is the channel, and `text` is the comparator of a value such as `<0.1`."""

    field_is_time = True
    has_points = True
    can_index_by_first_time = True

    @override
    def get_columns(self, schema: Schema) -> tuple[str, ...]:
        return ("field", "time", "number") if schema.channels else ("time", "number")

    @override
    def to_cells(self, value: Any) -> Iterator[Cell]:
        if not isinstance(value, Mapping):
            yield from _points_to_cells(value, None)
            return
        for key, item in value.items():
            if isinstance(item, list | tuple | np.ndarray):
                yield from _points_to_cells(item, to_cell_text(key))
            else:
                yield Cell(to_cell_text(item), time=to_cell_text(key))

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        rows = context.report.reject_rows(
            rows, rows["time"] == UNTIMED, "a point of a series needs a time"
        )
        rows = _parse_numbers(_parse_channels(rows, context), context)
        return reject_out_of_range(convert_units(rows, context), context)

    @override
    def format_value(self, tuples: Sequence[StoredTuple], schema: Schema) -> Any:
        channels: dict[str, list[Any]] = {}
        for channel, time, number, text in tuples:
            value = f"{text}{simplify_number(number)}" if text else simplify_number(number)
            channels.setdefault(channel, []).append([format_time(time, schema), value])
        return channels if schema.channels else channels[""]

    @override
    def to_text_expression(self) -> pl.Expr:
        return pl.col("text") + pl.col("number").cast(pl.String)


def _points_to_cells(points: Any, channel: str | None) -> list[Cell]:
    """Convert `[time, value]` pairs to cells. Numbers without times get the times 0, 1, 2, ..."""
    points = points.tolist() if isinstance(points, np.ndarray) else points
    if not isinstance(points, list | tuple):
        raise Invalid(_SHAPE_MESSAGE)
    if not (points and isinstance(points[0], list | tuple)):
        points = list(enumerate(points))
    if not all(isinstance(point, (list, tuple)) and len(point) == 2 for point in points):
        raise Invalid(_SHAPE_MESSAGE)
    return [Cell(to_cell_text(value), None, to_cell_text(time), channel) for time, value in points]


def _parse_channels(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    if "channel" in rows.columns:
        rows = rows.with_columns(field=pl.col("channel").fill_null(""))
        channel_lists = (
            rows.filter(pl.col("field") != "").group_by("element").agg(pl.col("field").unique())
        )
        for element, channels in channel_lists.iter_rows():
            schema = context.schemas[element]
            if schema.channels or schema.clock is None:  # otherwise it is a plain series
                context.update_schema(element, channels=sorted({*schema.channels, *channels}))
    elif not any(schema.channels for schema in context.schemas.values()):
        return rows
    has_channels = context.map_schemas(rows, lambda schema: bool(schema.channels), pl.Boolean)
    return context.report.reject_rows(
        rows,
        has_channels == (rows["field"] == ""),
        lambda row: (
            "this series has no channels" if row["field"] else "this series needs a channel"
        ),
    )


def _parse_numbers(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    value_format = context.value_format
    number = rows["value"].cast(pl.Float64, strict=False)
    if not number.has_nulls() and value_format.decimal != ",":
        return rows.with_columns(number=number)

    def canonicalize(cell: str) -> str | None:
        parts = value_format.parse_number(cell)
        return "" if cell.lower() in MISSING_PLACEHOLDERS else parts and "".join(parts)

    non_plain_indices = (number.is_null() | (value_format.decimal == ",")).arg_true()
    text = rows["value"].clone()
    text.scatter(
        non_plain_indices, map_distinct(text[non_plain_indices], canonicalize, pl.String())
    )
    rows = context.report.omit_missing(rows.with_columns(text=text), text == "")
    rows = context.report.reject_rows(
        rows,
        rows["text"].is_null(),
        lambda row: describe_parse_error(
            value_format.parse_number, row["value"], "is not a number"
        ),
    )
    return rows.with_columns(
        number=pl.col("text").str.strip_chars_start("<>=").cast(pl.Float64),
        text=pl.col("text").str.head(2).str.strip_chars_end("0123456789.+-eEiInNaA"),
    )


CODEC = SeriesCodec()
