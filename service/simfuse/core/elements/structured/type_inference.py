"""Infer the kind of each undeclared field from its values, and parse cells by kind."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from simfuse.core.data.element import Element
from simfuse.core.data.schema import FieldKind, FieldSchema, ValueTypeCounts
from simfuse.core.parsing.canonical_values import (
    BOOLEAN_TOKENS,
    MISSING_PLACEHOLDERS,
    format_date,
    normalize_word,
    to_boolean,
    to_epoch_seconds,
    to_number,
)
from simfuse.core.parsing.value_format import ValueFormat, ValueParseError

DOMINANT_FRACTION = 0.9
NUMBER_AMONG_DATES_MESSAGE = (
    "is a number among dates; save a spreadsheet's dates as dates, or declare the field's kind"
)
_MIXED_KIND_MESSAGES = {
    "numeric": NUMBER_AMONG_DATES_MESSAGE,
    "date": "is a date among numbers; if those are a spreadsheet's dates, save them as dates, "
    "or declare the field's kind; to delete stored ones, declare it as a date with on_error=skip",
}
_ACCOUNTING_NEGATIVE = re.compile(r"\([\d.,]+\)|[\d.,]+-")


def infer_field_schemas(element: Element) -> dict[str, FieldSchema]:
    """Return the declared or inferred schema of every field that has a value, by name."""
    text, numbers = pl.col("text"), element.plain_numbers
    is_quantity = pl.Series(np.isfinite(numbers) & (numbers != 0) & (numbers != 1))
    field_counts = (
        element.tuples.lazy()
        # All quantities count as numbers, so one value replaces them and is parsed only once.
        .with_columns(text=pl.when(is_quantity).then(pl.lit("2")).otherwise(text))
        .group_by("field", "text")
        .len()
        .with_columns(
            bounded=text.str.contains("^[<>]") & to_number(text).is_not_null(),
            number=to_number(text).is_not_null(),
            date=to_epoch_seconds(text).is_not_null(),
            boolean=to_boolean(text).is_not_null(),
            female=text.is_in(["F", "f"]),
        )
        .group_by("field")
        .agg(
            boolean=pl.col("boolean").all() & ~pl.col("female").all(),
            numbers=(pl.col("len") * (pl.col("number") & ~pl.col("bounded"))).sum(),
            dates=(pl.col("len") * pl.col("date")).sum(),
            total=(pl.col("len") * ~pl.col("bounded")).sum(),
        )
        .sort("field")
        .collect()
    )
    return {
        name: element.schema.fields.get(name)
        or FieldSchema(
            kind="boolean"
            if is_boolean
            else _infer_kind(ValueTypeCounts(*counts), DOMINANT_FRACTION)
        )
        for name, is_boolean, *counts in field_counts.iter_rows()
    }


def update_type_counts(
    cells: Mapping[str, int],
    previous: ValueTypeCounts,
    plain_counts: ValueTypeCounts,
    value_format: ValueFormat,
) -> ValueTypeCounts:
    """Add a field's plain numbers and its other `cells` (text to count) to `previous`.

    Censored values such as `<40` are not counted, because they are as often category names.
    """
    kind_counts: Counter[str] = Counter()
    for cell, count in cells.items():
        kind_counts[_classify_cell(cell, value_format)] += count
    numbers, dates = kind_counts["numeric"], kind_counts["date"]
    other_counts = ValueTypeCounts(
        numbers, dates, numbers + dates + kind_counts["categorical"], numbers
    )
    counts = ValueTypeCounts(*map(sum, zip(previous, plain_counts, other_counts, strict=True)))
    if not (
        counts.numbers
        and counts.dates
        and counts.numbers + counts.dates > DOMINANT_FRACTION * counts.total
    ):
        return counts
    # A spreadsheet may have saved some dates as serial numbers. That mix is not categorical: the
    # previous kind, or else the more frequent, is kept, and the other kind's cells are bad rows.
    kind = _infer_kind(previous, DOMINANT_FRACTION)
    if kind == "date" or (kind != "numeric" and counts.dates >= counts.numbers):
        total = counts.total - counts.numbers + previous.numbers
        return previous._replace(dates=counts.dates, total=total)
    return counts._replace(dates=previous.dates, total=counts.total - dates)


def is_date_field(counts: ValueTypeCounts) -> bool:
    """Return whether more than `DOMINANT_FRACTION` of the counted values are dates."""
    return _infer_kind(counts, DOMINANT_FRACTION) == "date"


def parse_non_numeric_cells(
    cells: Iterable[str], counts: ValueTypeCounts, value_format: ValueFormat
) -> dict[str, str | ValueParseError]:
    """Parse the cells of an undeclared field that are not plain numbers, as `parse_cell` does.

    The field's majority kind decides whether `1,5` is a number and `10-11-12` a date.
    """
    majority_kind, dominant_kind = _infer_kind(counts, 0.5), _infer_kind(counts, DOMINANT_FRACTION)
    field = FieldSchema(kind=majority_kind)
    parsed = {cell: parse_cell(cell, field, value_format) for cell in cells}
    for cell, result in parsed.items():
        if (
            isinstance(result, ValueParseError)
            and (cell_kind := _classify_cell(cell, value_format)) != majority_kind
        ):
            message = f"{result}, unlike over 90% of its values; declare it if it is categorical"
            message = _MIXED_KIND_MESSAGES.get(cell_kind, message)
            is_boolean = (
                majority_kind == "numeric"
                and not counts.quantities
                and cell.lower() in BOOLEAN_TOKENS
            )
            parsed[cell] = (
                ValueParseError(message)
                if dominant_kind == majority_kind and not is_boolean
                else normalize_word(cell)
            )
    return parsed


def parse_cell(cell: str, field: FieldSchema, value_format: ValueFormat) -> str | ValueParseError:
    """Return the stored form of `cell`, "" if it is missing, or the error that rejects it."""
    if field.kind in ("categorical", "ordinal"):
        return _match_level(cell, field.levels) if field.levels else normalize_word(cell)
    if cell.lower() in MISSING_PLACEHOLDERS:
        return ""
    if field.kind == "boolean":
        return cell if cell.lower() in BOOLEAN_TOKENS else ValueParseError("is not a boolean")
    try:
        if field.kind == "numeric":
            parts = value_format.parse_number(cell)
            return "".join(parts) if parts else ValueParseError("is not a number")
        seconds = value_format.parse_date(cell)
        return ValueParseError("is not a date") if seconds is None else format_date(seconds)
    except ValueParseError as error:
        return error


def _match_level(cell: str, levels: list[str]) -> str | ValueParseError:
    if cell in levels:
        return cell
    variants = (normalize_word(cell), cell.removesuffix(".0"))
    matches = (level for level in levels if normalize_word(level) in variants)
    return next(matches, ValueParseError("is not one of its declared levels"))


def _classify_cell(cell: str, value_format: ValueFormat) -> str:
    if cell.lower() in MISSING_PLACEHOLDERS:
        return "blank"
    if _ACCOUNTING_NEGATIVE.fullmatch(cell):
        return "unclear"  # not counted: a bad row among numbers, and a level among words
    with suppress(ValueParseError):
        parts = value_format.parse_number(cell)
        if parts is None:
            with suppress(ValueParseError):
                if value_format.parse_date(cell) is None:
                    return "categorical"
            return "date"
        if parts[0]:
            return "bounded"
    return "numeric"


def _infer_kind(counts: ValueTypeCounts, min_fraction: float) -> FieldKind:
    if counts.numbers > min_fraction * counts.total:
        return "numeric"
    return "date" if counts.dates > min_fraction * counts.total else "categorical"
