"""The values of a structured element: named fields, each stored as canonical text."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, override

import polars as pl

from simfuse.core.data.schema import FieldSchema, Schema, ValueTypeCounts
from simfuse.core.elements.codec import Cell, Codec, StoredTuple, to_cell_text
from simfuse.core.elements.structured.type_inference import (
    NUMBER_AMONG_DATES_MESSAGE,
    is_date_field,
    parse_cell,
    parse_non_numeric_cells,
    update_type_counts,
)
from simfuse.core.parsing.canonical_values import BOOLEAN_TOKENS, simplify_number
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.units import convert_units, reject_out_of_range
from simfuse.core.parsing.value_format import ValueParseError
from simfuse.errors import Invalid

# Leading zeros and long runs of digits mark a code, which a JSON number would damage.
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class StructuredCodec(Codec):
    """A field may have values at several times, of which the latest is used."""

    replacement_key = ("field", "time")
    has_fields = True
    accepts_wide_columns = True
    can_index_by_part = True

    @override
    def get_columns(self, schema: Schema) -> tuple[str, ...]:
        return ("field", "time", "text")

    @override
    def to_cells(self, value: Any) -> list[Cell]:
        if not isinstance(value, Mapping):
            raise Invalid('a structured element is {"field": value, ...}')
        return [Cell(to_cell_text(item), to_cell_text(field)) for field, item in value.items()]

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        rows = context.report.reject_rows(
            rows, rows["field"] == "", "a structured value needs a field"
        )
        rows = _parse_values(rows, context)
        if "unit" in rows.columns:
            rows = convert_units(rows.with_columns(original="number"), context)
            comparator = pl.col("text").str.extract("^([<>=]*)")
            converted = comparator + pl.col("number").cast(pl.String).str.strip_suffix(".0")
            is_converted = pl.col("number") != pl.col("original")
            rows = rows.with_columns(text=pl.when(is_converted).then(converted).otherwise("text"))
        return reject_out_of_range(rows, context).drop("number")

    @override
    def format_value(self, tuples: Sequence[StoredTuple], schema: Schema) -> Any:
        latest = {field: text for field, _, _, text in tuples}
        return {
            name: _format_field_value(text, schema.fields.get(name))
            for name, text in latest.items()
        }


def _parse_values(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Add `text`, and `number` where it is a quantity. Plain numbers are stored as written."""
    number = rows["value"].cast(pl.Float64, strict=False)
    is_non_plain = number.is_null() | _is_declared_non_numeric(rows, context)
    value_format = context.value_format
    if value_format.decimal == ",":
        is_non_plain |= rows["value"].str.contains(".", literal=True)
    indices = is_non_plain.arg_true()
    cells = list(
        zip(
            *(rows[column][indices].to_list() for column in ("element", "field", "value")),
            strict=True,
        )
    )
    cell_counts: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for (element, field, cell), count in Counter(cells).items():
        cell_counts[element, field][cell] = count

    parsed_cells: dict[tuple[str, str], dict[str, str | ValueParseError]] = {}
    type_counts: dict[str, dict[str, ValueTypeCounts]] = defaultdict(dict)
    plain_numbers = pl.DataFrame(
        [rows["element"], rows["field"], number.set(is_non_plain, None).alias("number")]
    )
    is_quantity = (pl.col("number") != 0) & (pl.col("number") != 1)
    counts = plain_numbers.group_by("element", "field").agg(
        pl.col("number").count(), n=is_quantity.sum()
    )
    mixed_date_fields: list[str] = []  # the date fields that received plain numbers
    for element, field, numbers, quantities in counts.iter_rows():
        schema, field_cells = context.schemas[element], cell_counts[element, field]
        if declared := schema.fields.get(field):
            parsed_cells[element, field] = {
                cell: parse_cell(cell, declared, value_format) for cell in field_cells
            }
            continue
        field_counts = schema.tallies.get(field, ValueTypeCounts())
        # Query objects cannot change a field's kind.
        if not (context.is_query and field_counts.total):
            field_counts = update_type_counts(
                field_cells,
                field_counts,
                ValueTypeCounts(numbers, 0, numbers, quantities),
                value_format,
            )
        parsed_cells[element, field] = parse_non_numeric_cells(
            field_cells, field_counts, value_format
        )
        type_counts[element][field] = field_counts
        if numbers and is_date_field(field_counts):
            mixed_date_fields.append(f"{element}\0{field}")
    for element, element_counts in type_counts.items():
        merged = context.schemas[element].tallies | element_counts
        context.update_schema(element, tallies=dict(sorted(merged.items())))
    if not (cells or mixed_date_fields):
        return rows.with_columns(text="value", number=number)

    results = [parsed_cells[element, field][cell] for element, field, cell in cells]
    parsed_texts = pl.Series(
        [result if isinstance(result, str) else None for result in results], dtype=pl.String
    )
    text = rows["value"].clone().scatter(indices, parsed_texts)
    if mixed_date_fields:
        field_keys = rows["element"].cast(pl.String) + "\0" + rows["field"]
        text = text.set(field_keys.is_in(mixed_date_fields) & ~is_non_plain, None)
    amounts = parsed_texts.str.strip_chars_start("<>=").cast(pl.Float64, strict=False)
    number = number.scatter(indices, amounts)
    number = number.set(_is_declared_non_numeric(rows, context), None)
    rows = context.report.omit_missing(rows.with_columns(text=text, number=number), text == "")
    return context.report.reject_rows(
        rows,
        rows["text"].is_null(),
        lambda row: (
            f"{row['value'][:80]!r} in the field {row['field'][:80]!r} "
            + str(
                parsed_cells[row["element"], row["field"]].get(
                    row["value"], NUMBER_AMONG_DATES_MESSAGE
                )
            )
        ),
    )


def _is_declared_non_numeric(rows: pl.DataFrame, context: ParseContext) -> pl.Series:
    mask = pl.Series([False]).new_from_index(0, len(rows))
    for element, schema in context.schemas.items():
        if names := [name for name, field in schema.fields.items() if field.kind != "numeric"]:
            mask |= rows["field"].is_in(names) & (rows["element"].cast(pl.String) == element)
    return mask


def _format_field_value(text: str, declared: FieldSchema | None) -> Any:
    kind = declared.kind if declared else None
    if kind == "boolean" or (kind is None and text in ("true", "false")):
        return BOOLEAN_TOKENS[text.lower()]
    if kind in (None, "numeric") and _JSON_NUMBER.fullmatch(text):
        return simplify_number(float(text))
    return text


CODEC = StructuredCodec()
