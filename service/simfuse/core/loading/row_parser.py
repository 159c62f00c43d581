"""Parse raw text rows into typed tuples, for both the library and the service.

Raw rows have `row` (Int64, for error messages) and the String columns `object`, `element` and
`value`. `type`, `field`, `time`, `channel`, `unit` and `ref` are optional. Rows are parsed per
type, not per element, so forty elements cost little more than one.
"""

from collections import defaultdict

import polars as pl

from simfuse.core.data.element import TUPLE_COLUMNS
from simfuse.core.data.schema import Schema
from simfuse.core.elements import TYPES, get_codec
from simfuse.core.parsing.canonical_values import MISSING_TOKENS
from simfuse.core.parsing.context import ParseContext, get_enum_categories
from simfuse.core.parsing.identifiers import (
    MAX_NAME_LENGTH,
    NAME_RULE,
    get_valid_name_mask,
    is_valid_name,
)
from simfuse.core.parsing.times import get_time_mask, infer_clocks, parse_time_column
from simfuse.core.utils.frames import list_distinct_values


def _get_missing_mask(rows: pl.DataFrame, context: ParseContext) -> pl.Series:
    """Return which rows have a missing-value code that is not a declared level of their field."""
    value = rows["value"]
    missing = value.is_in(MISSING_TOKENS)
    elements_by_codes: dict[tuple[float | str, ...], list[str]] = defaultdict(list)
    for element, schema in context.schemas.items():
        if schema.missing:
            elements_by_codes[tuple(schema.missing)].append(element)
    if context.value_format.missing:
        missing |= _match_missing_codes(value, tuple(context.value_format.missing), context)
    for codes, elements in elements_by_codes.items():
        missing |= _match_missing_codes(value, codes, context) & rows["element"].cast(
            pl.String
        ).is_in(elements)
    if not missing.any():
        return missing
    levels = [
        f"{element}\0{name}\0{level}"
        for element, schema in context.schemas.items()
        for name, field in schema.fields.items()
        for level in field.levels or []
    ]
    if levels:
        cells = rows.select(pl.concat_str("element", "field", "value", separator="\0")).to_series()
        missing &= ~cells.is_in(levels)
    return missing


def _match_missing_codes(
    value: pl.Series, codes: tuple[float | str, ...], context: ParseContext
) -> pl.Series:
    """Return which values equal one of `codes`, as text or as a number (-1 matches -1.0)."""
    words = pl.Series([str(code) for code in codes])
    numbers = words.cast(pl.Float64, strict=False).drop_nulls()
    digits = (
        value.str.replace(",", ".", literal=True) if context.value_format.decimal == "," else value
    )
    numeric_match = digits.cast(pl.Float64, strict=False).is_in(numbers.implode()).fill_null(False)
    return value.is_in(words.implode()) | numeric_match


def _resolve_element_types(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Add a schema for each new element, and reject the rows whose type is wrong or unknown."""
    if "type" in rows.columns:
        invalid_pairs = []
        for element, stated_type in _list_stated_types(rows):
            name = stated_type.strip().lower()
            if name in TYPES and element not in context.schemas:
                context.schemas[element] = Schema(type=name)
            if name and (name not in TYPES or context.schemas[element].type != name):
                invalid_pairs.append(f"{element}\0{stated_type}")
        if invalid_pairs:
            pairs = rows["element"].cast(pl.String) + "\0" + rows["type"]
            rows = context.report.reject_rows(
                rows,
                pairs.is_in(invalid_pairs),
                lambda row: _describe_wrong_type(row["element"], row["type"], context),
            )
    new_elements = [
        name for name in get_enum_categories(rows["element"]) if name not in context.schemas
    ]
    if not new_elements:
        return rows
    _infer_types(rows.filter(pl.col("element").is_in(new_elements)), context)
    untyped_mask = context.map_schemas(rows, bool, pl.Boolean).is_null()
    rows = context.report.omit_missing(rows, untyped_mask & _get_missing_mask(rows, context))
    return context.report.reject_rows(
        rows,
        context.map_schemas(rows, bool, pl.Boolean).is_null(),
        f"a value with no field needs its element's type declared, as one of {', '.join(TYPES)}",
    )


def _list_stated_types(rows: pl.DataFrame) -> list[tuple[str, str]]:
    """Return the distinct (element, type) pairs of `rows`, most frequent first."""
    types = rows["type"].drop_nulls().unique()
    pairs = rows.select("element", pl.col("type").cast(pl.Enum(types))).drop_nulls()
    counts = pairs.group_by("element", "type").len().rows()
    return [
        (element, name)
        for element, name, _ in sorted(counts, key=lambda count: (-count[2], count[1]))
    ]


def _infer_types(rows: pl.DataFrame, context: ParseContext) -> None:
    """Infer series or structured by majority, so that one mistyped time is only a rejected row."""
    if "time" in rows.columns:
        rows = rows.with_columns(field=pl.col("field").replace("", None).fill_null(pl.col("time")))
    rows = rows.filter(pl.col("field") != "")
    flagged_rows = rows.with_columns(timed=get_time_mask(rows["field"], context.value_format))
    for element, time_fraction in (
        flagged_rows.group_by("element").agg(pl.col("timed").mean()).iter_rows()
    ):
        context.schemas[element] = Schema(type="series" if time_fraction > 0.5 else "structured")


def _describe_wrong_type(element: str, stated_type: str, context: ParseContext) -> str:
    if stated_type.strip().lower() in TYPES:
        return f"its type is {context.schemas[element].type}, not {stated_type}"
    return f"there is no type {stated_type[:80]!r}; the types are {', '.join(TYPES)}"


RAW_COLUMNS = ("object", "element", "type", "field", "value", "unit", "ref", "channel", "time")

_DEFAULTS = {"number": pl.lit(0.0), "text": pl.lit("")}
_OUTPUT_COLUMNS = ["object", "element", *TUPLE_COLUMNS, "ref"]


def parse_rows(rows: pl.DataFrame, context: ParseContext) -> dict[str, pl.DataFrame]:
    """Return the tuples of each element type, in row order, and report the excluded rows.

    Each frame has the columns `object`, `element` (an Enum), `TUPLE_COLUMNS` and `ref`.
    """
    context.report.missing_rows = []
    rows = _validate_names(rows, context)
    _infer_value_format(rows, context)
    rows = _resolve_element_types(rows, context)
    rows = context.report.omit_missing(rows, _get_missing_mask(rows, context))
    type_indices = context.map_schemas(rows, lambda schema: TYPES.index(schema.type), pl.UInt8)
    tuples_by_type = {}
    for type_index in sorted(set(type_indices.to_numpy().tobytes())):
        codec = get_codec(TYPES[type_index])
        part = parse_time_column(
            rows.filter(type_indices == type_index), context, codec.field_is_time
        )
        if codec.has_fields:
            _check_field_counts(part, context)
        part = codec.parse_rows(part, context)
        infer_clocks(part, context)
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in part.columns}
        part = part.with_columns(**defaults) if defaults else part
        if part["text"].dtype == pl.String and "text" not in defaults:
            has_nul = part["text"].str.contains("\0", literal=True)
            part = context.report.reject_rows(
                part, has_nul, "a value cannot contain the character NUL"
            )
        tuples_by_type[TYPES[type_index]] = pl.DataFrame([part[name] for name in _OUTPUT_COLUMNS])
    return tuples_by_type


def _validate_names(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Reject invalid names, cast `element` to an Enum, and add `field` and `ref` if absent."""
    optional_columns = [
        name for name in ("field", "ref", "channel", "unit") if name in rows.columns
    ]
    for column, subject in (("object", "an object's id"), ("element", "an element's name")):
        if not all(map(is_valid_name, distinct_names := list_distinct_values(rows[column]))):
            rows = context.report.reject_rows(
                rows, ~get_valid_name_mask(rows[column]), f"{subject} {NAME_RULE}"
            )
    elements = sorted(filter(is_valid_name, distinct_names))
    for column in optional_columns:
        cells = pl.col(column).str
        is_invalid = (cells.len_chars() > MAX_NAME_LENGTH) | cells.contains("\0", literal=True)
        reason = f"a {column} can have at most {MAX_NAME_LENGTH} characters, and no NUL"
        rows = context.report.reject_rows(rows, rows.select(is_invalid).to_series(), reason)
    return rows.with_columns(
        pl.col("element").cast(pl.Enum(elements)),
        pl.col("value").str.strip_chars().fill_null(""),
        *(
            pl.col(name).fill_null("") if name in optional_columns else pl.lit("").alias(name)
            for name in ("field", "ref")
        ),
    )


def _check_field_counts(rows: pl.DataFrame, context: ParseContext) -> None:
    """Enforce `max_fields` before any per-field work is done."""
    if context.limits and len(rows) > context.limits.max_fields:
        field_counts = rows.group_by("element").agg(pl.col("field").n_unique())
        context.check_field_count(*field_counts.sort("field").row(-1))


def _infer_value_format(rows: pl.DataFrame, context: ParseContext) -> None:
    if context.value_format.decimal is None or context.value_format.dates is None:
        cells = [rows[name] for name in ("value", "field", "time") if name in rows.columns]
        context.value_format = context.value_format.infer_from_cells(pl.concat(cells))
