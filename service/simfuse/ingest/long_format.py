"""Read long tables, which have one value per row."""

from collections.abc import Iterator
from string import Formatter
from typing import Any

import polars as pl
from pydantic import Field

from simfuse.core.loading.row_parser import RAW_COLUMNS
from simfuse.core.parsing.canonical_values import MISSING_TOKENS
from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.tables import read_table
from simfuse.ingest.tables.chunk import Chunk, FileOptions

REQUIRED_COLUMNS = ("object", "element", "value")


def define_column_mapping(description: str) -> Any:
    """Define a query parameter that maps a column, a constant or a template to a raw column."""
    return Field(
        None, description=f"{description}: a column, `=constant` or `={{column}} template`"
    )


class LongLayout(Model):
    """The columns of a long table. An unset one defaults to the column with its own name."""

    object: str | None = define_column_mapping("The object's id")
    element: str | None = define_column_mapping("The element's name")
    field: str | None = define_column_mapping(
        "The attribute, or the time of a point, a code or a note"
    )
    value: str | None = define_column_mapping("The value")
    type: str | None = define_column_mapping("The element's type")
    unit: str | None = define_column_mapping("The value's unit")
    ref: str | None = define_column_mapping("The source's own id of the row")
    channel: str | None = define_column_mapping("The channel of a series that has several")
    time: str | None = define_column_mapping("The time, where `field` is an attribute")


def read_long_table(
    body: Body,
    options: FileOptions,
    layout: LongLayout,
    context: ParseContext,
    value_parameter: str = "value",
) -> Iterator[Batch]:
    """Yield one batch per chunk. `value_parameter` names the values' parameter in errors."""
    mappings = {name: getattr(layout, name) for name in RAW_COLUMNS}
    sources = {
        name: _parse_template(name, name if source is None else source)
        for name, source in mappings.items()
        if source is not None or name in REQUIRED_COLUMNS
    }
    required_columns = [column for parts in sources.values() for _, column in parts if column]
    # If `field` is mapped, a column named time is used only when `time` is mapped too.
    optional = [
        name
        for name in RAW_COLUMNS
        if name not in sources and not (name == "time" and layout.field)
    ]
    for chunk in read_table(body, options, required_columns, context):
        columns = [
            _render_template(
                value_parameter if name == "value" else name, parts, chunk, context
            ).alias(name)
            for name, parts in sources.items()
        ]
        for name in optional:
            index = chunk.find_column(name)
            if index is not None and index not in map(chunk.find_column, required_columns):
                columns.append(chunk.get_text_column(index).alias(name))
        yield Batch(
            pl.DataFrame([chunk.row_numbers.alias("row"), *columns]),
            source_count=len(chunk.row_numbers),
        )


def _parse_template(parameter: str, source: str) -> list[tuple[str, str | None]]:
    """Split `source` into pairs of literal text and the following column name, or None."""
    if not source.startswith("="):
        return [("", source)]
    try:
        parts = list(Formatter().parse(source[1:]))
    except ValueError:
        raise Invalid(f"{parameter}= has an unmatched brace. Double a literal brace.") from None
    # `Formatter` splits at "!" and ":", which can be part of a column name.
    return [
        (
            text,
            name
            and name
            + (f"!{conversion}" if conversion else "")
            + (f":{format_spec}" if format_spec else ""),
        )
        for text, name, format_spec, conversion in parts
    ] or [("", None)]


def _render_template(
    parameter: str, parts: list[tuple[str, str | None]], chunk: Chunk, context: ParseContext
) -> pl.Series:
    """Render a template for each row. A missing cell makes the row's result null."""
    cells = {
        name: chunk.get_text_column(chunk.require_column(name, parameter))
        for _, name in parts
        if name is not None
    }
    if len(parts) == 1 and not parts[0][0] and cells:
        return next(iter(cells.values())).alias(parameter)
    missing_tokens = (
        [*MISSING_TOKENS, *context.value_format.missing] if parameter == "value" else [""]
    )
    rendered = (
        pl.Series([""]).new_from_index(0, len(chunk.row_numbers)).head(len(chunk.row_numbers))
    )
    for text, name in parts:
        rendered += text
        if name is not None:
            rendered += cells[name].set(cells[name].is_in(missing_tokens).fill_null(False), None)
    return rendered.alias(parameter)
