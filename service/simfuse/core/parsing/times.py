"""Parse the times of raw rows. Each element has one clock: numbers or dates."""

from functools import partial

import polars as pl

from simfuse.core.data.element import UNTIMED
from simfuse.core.parsing.canonical_values import MISSING_TOKENS
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.units import MAX_MAGNITUDE
from simfuse.core.parsing.value_format import (
    ValueFormat,
    ValueParseError,
    describe_parse_error,
    map_distinct,
)


def get_time_mask(cells: pl.Series, value_format: ValueFormat) -> pl.Series:
    """Return which cells have the form of a number or a date, including ambiguous ones."""

    def is_time(cell: str) -> bool:
        try:
            return (
                value_format.parse_date(cell) is not None
                or value_format.parse_number(cell) is not None
            )
        except ValueParseError:
            return True

    time_mask = cells.cast(pl.Float64, strict=False).is_finite().fill_null(False)
    other_indices = (~time_mask).arg_true()
    return time_mask.scatter(
        other_indices, map_distinct(cells[other_indices], is_time, pl.Boolean())
    )


def parse_time_column(
    rows: pl.DataFrame, context: ParseContext, field_is_time: bool
) -> pl.DataFrame:
    """Convert `time` to Float64, and add `dated`: whether it was a date, or null without a time.

    If `field_is_time`, the `field` column may contain the time. Rows with an invalid time, or with
    a time that does not match their element's clock, are rejected.
    """
    if not field_is_time and ("time" not in rows.columns or rows["time"].is_null().all()):
        return rows.with_columns(time=pl.lit(UNTIMED), dated=pl.lit(None, pl.Boolean))
    time_text = rows["time" if "time" in rows.columns else "field"]
    if field_is_time and "time" in rows.columns and (has_field := rows["field"] != "").any():
        conflict_mask = has_field & (time_text != "") & (rows["field"] != time_text)
        reason = "field and time are both set; put a series' channel in the column `channel`"
        rows = context.report.reject_rows(rows, conflict_mask, reason)
        time_text = rows["field"].zip_with(rows["field"] != "", rows["time"])
    time = time_text.cast(pl.Float64, strict=False)
    field = pl.lit("") if field_is_time else pl.col("field")
    if (
        time.has_nulls()
        or context.value_format.decimal == ","
        or not (time.abs() <= MAX_MAGNITUDE).all()
    ):
        rows = _parse_formatted_times(rows.with_columns(written=time_text, field=field), context)
    else:
        rows = rows.with_columns(time=time, dated=pl.lit(False), field=field)
    return _reject_clock_mismatches(rows, context)


def infer_clocks(rows: pl.DataFrame, context: ParseContext) -> None:
    """Set `clock` in the schema of each element that receives its first timed tuples."""
    if rows["dated"].null_count() == len(rows):
        return
    if context.map_schemas(rows, lambda schema: schema.clock is None, pl.Boolean).any():
        clocks = rows.group_by("element").agg(pl.col("dated").max()).drop_nulls()
        for element, is_date in clocks.iter_rows():
            context.update_schema(element, clock="date" if is_date else "number")


def parse_times(cells: pl.Series, value_format: ValueFormat) -> tuple[pl.Series, pl.Series]:
    """Return the Float64 time of each cell (null if invalid), and a mask of the dates."""
    cells = cells.str.strip_chars()
    times = value_format.parse_dates(cells)
    date_mask = times.is_not_null()
    other_indices = (~date_mask).arg_true()
    times.scatter(
        other_indices,
        map_distinct(
            cells[other_indices], partial(_parse_numeric_time, value_format), pl.Float64()
        ),
    )
    return times, date_mask


def describe_time_error(cell: str | None, value_format: ValueFormat) -> str:
    """Return the error message for a cell that `parse_times` cannot parse."""

    def parse_time(cell: str) -> object:
        return value_format.parse_date(cell) or _parse_numeric_time(value_format, cell)

    return "the time " + describe_parse_error(
        parse_time, (cell or "").strip(), "is neither a number nor a date"
    )


def _parse_numeric_time(value_format: ValueFormat, cell: str) -> float | None:
    parts = value_format.parse_number(cell)
    return (
        float(parts[1])
        if parts and not parts[0] and abs(float(parts[1])) <= MAX_MAGNITUDE
        else None
    )


def _parse_formatted_times(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    time, dated = parse_times(rows["written"], context.value_format)
    has_time = ~rows["written"].str.strip_chars().is_in(MISSING_TOKENS).fill_null(True)
    rows = rows.with_columns(time=time.fill_null(UNTIMED), dated=pl.when(has_time).then(dated))
    return context.report.reject_rows(
        rows,
        has_time & time.is_null(),
        lambda row: describe_time_error(row["written"], context.value_format),
    )


def _reject_clock_mismatches(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Reject rows whose time is not on their element's clock. A majority sets a new clock."""
    expects_date = context.map_schemas(
        rows, lambda schema: schema.clock and schema.clock == "date", pl.Boolean
    )
    if expects_date.has_nulls() and rows["dated"].any():
        majority = pl.col("dated").mean().over("element") > 0.5
        expects_date = rows.select(pl.lit(expects_date).fill_null(majority)).to_series()
    return context.report.reject_rows(
        rows,
        rows["dated"] != expects_date,
        lambda row: (
            "this time is a date, but the element's times are numbers"
            if row["dated"]
            else "this time is a number, but the element's times are dates"
        ),
    )
