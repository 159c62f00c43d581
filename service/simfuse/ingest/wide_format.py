"""Read wide tables, which have one row per object or one row per visit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl
from pydantic import Field

from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.identifiers import NAME_RULE, get_valid_name_mask, is_valid_name
from simfuse.core.parsing.times import describe_time_error, parse_times
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.tables import read_table
from simfuse.ingest.tables.chunk import Chunk, FileOptions, normalize_column_name


def _has_date_visits(
    time_column: str, series: Iterable[str], element: str, context: ParseContext
) -> bool | None:
    """Return whether the stored visit times are dates, or None if no schema indicates it."""
    if clocks := [clock for name in series if (clock := context.schemas[name].clock)]:
        return clocks[0] == "date"
    schema = context.schemas[element]
    declared = (
        (name, field.kind)
        for name, field in schema.fields.items()
        if field.kind in ("date", "numeric")
    )
    kinds = [(name, kind == "date") for name, kind in declared]
    kinds += [(name, counts.dates > counts.numbers) for name, counts in schema.tallies.items()]
    return next(
        (
            is_date
            for name, is_date in kinds
            if normalize_column_name(name) == normalize_column_name(time_column)
        ),
        None,
    )


def _parse_visit_times(
    table: pl.DataFrame, expects_dates: bool | None, context: ParseContext
) -> pl.DataFrame:
    """Add `visit`, the time as a number, and `dated`.

    All visits must use one clock, because a number would precede every date. If `expects_dates` is
    None, the majority of the rows decides.
    """
    context.value_format = context.value_format.infer_from_cells(table["time"])
    visit, dated = parse_times(table["time"], context.value_format)
    table = context.report.reject_rows(
        table.with_columns(visit=visit, dated=dated),
        visit.is_null(),
        lambda row: describe_time_error(row["time"], context.value_format),
    )
    if expects_dates is None:
        expects_dates = 2 * table["dated"].sum() > len(table)
    reason = (
        f"this time is not a {'date' if expects_dates else 'number'}, as those of other visits are"
    )
    return context.report.reject_rows(table, table["dated"] != expects_dates, reason)


VALUE_BATCH_SIZE = 500_000
TOTAL_ROW_LABELS = ("total", "totals", "grand total")

# The destination of a column: an element, and a field ("" for a label or a series).
Target = tuple[str, str]


class WideLayout(Model):
    """The roles of a wide table's columns. All other columns are fields."""

    id: str | None = Field(None, description="The column of ids; without it rows are numbered")
    label: list[str] = Field([], description="A column that becomes a label element; repeatable")
    ignore: list[str] = Field([], description="A column to leave out; repeatable")
    time: str | None = Field(None, description="The column of times, where one row is a visit")
    series: list[str] = Field([], description="A column that becomes a series element; repeatable")


def read_wide_table(
    body: Body, options: FileOptions, layout: WideLayout, element: str, context: ParseContext
) -> Iterator[Batch]:
    """Yield the table's fields as rows of `element`, with its label and series columns.

    In a table of visits, fields and labels come from each object's earliest visit.
    """
    _validate_layout(layout, element, context)
    layout_columns = [layout.id, layout.time, *layout.label, *layout.series]
    targets: dict[Target, str] = {}  # the column name of each target in `table`
    first_rows = pl.DataFrame()
    row_offset = 0
    for chunk in read_table(body, options, [name for name in layout_columns if name], context):
        table = _select_columns(chunk, layout, element, targets, context)
        row_count = len(table)
        if layout.id is None:
            table = table.with_columns(
                object=(pl.int_range(pl.len()) + row_offset + 1).cast(pl.String)
            )
        row_offset += row_count
        table = context.report.reject_rows(
            table, ~get_valid_name_mask(table["object"]), f"an object's id {NAME_RULE}"
        )
        table = _reject_total_row(table, chunk, layout, context)
        if layout.time is None:
            table, first_rows = _reject_conflicting_rows(table, first_rows, context)
            batches = _unpivot_to_batches(table, targets, row_count)
        else:
            stored_dates = _has_date_visits(layout.time, layout.series, element, context)
            table = _parse_visit_times(
                table, first_rows["dated"][0] if len(first_rows) else stored_dates, context
            )
            first_rows = pl.concat([first_rows, table], how="diagonal")
            first_rows = first_rows.filter(pl.col("visit") == pl.col("visit").min().over("object"))
            series_targets = {
                target: column for target, column in targets.items() if target[0] in layout.series
            }
            batches = _unpivot_to_batches(table.drop("visit"), series_targets, row_count)
        yield from (replace(batch, has_generated_ids=layout.id is None) for batch in batches)
    if layout.time is not None and len(first_rows):
        static_targets = {
            target: column for target, column in targets.items() if target[0] not in layout.series
        }
        yield from _unpivot_to_batches(first_rows.drop("time"), static_targets, 0)


def _validate_layout(layout: WideLayout, element: str, context: ParseContext) -> None:
    if layout.series and layout.time is None:
        raise Invalid(
            "series= needs time=, the column that has each visit's time.", parameter="time"
        )
    if layout.time is not None and layout.id is None:
        raise Invalid(
            "time= needs id=, the column that has each visit's object id.", parameter="id"
        )
    schema = context.schemas.get(element)
    accepts_columns = schema is not None and get_codec(schema.type).accepts_wide_columns
    types = [(element, schema.type if schema and accepts_columns else "structured")]
    types += [
        (name, type_name)
        for type_name in ("label", "series")
        for name in getattr(layout, type_name)
    ]
    for name, type_name in types:
        if not is_valid_name(name):
            raise Invalid(f"An element's name {NAME_RULE}.")
        if (
            known_type := context.schemas.setdefault(name, Schema(type=type_name)).type
        ) != type_name:
            raise Invalid(f"The element {name!r} is of the type {known_type}, not {type_name}.")


def _select_columns(
    chunk: Chunk,
    layout: WideLayout,
    element: str,
    targets: dict[Target, str],
    context: ParseContext,
) -> pl.DataFrame:
    """Return `row`, `object`, `time` and one column per target. Add new targets to `targets`."""
    columns = [chunk.row_numbers.alias("row")]
    used_indices = {
        position
        for name in layout.ignore
        for position in chunk.find_columns(name) or [chunk.require_column(name, "ignore")]
    }
    for parameter, column in (("id", "object"), ("time", "time")):
        if (name := getattr(layout, parameter)) is not None:
            index = chunk.require_column(name, parameter)
            if parameter == "id" or layout.series:  # otherwise the time is also a field
                used_indices.add(index)
            columns.append(chunk.get_text_column(index).alias(column))
    indices = {
        (name, ""): chunk.require_column(name, role)
        for role in ("label", "series")
        for name in getattr(layout, role)
    }
    used_indices |= set(indices.values())
    fields = {index: name for index, name in enumerate(chunk.names) if index not in used_indices}
    indices |= _map_field_columns(chunk, fields, element, context.schemas[element])
    for target, index in indices.items():
        columns.append(
            chunk.get_text_column(index).alias(targets.setdefault(target, str(len(targets))))
        )
    return pl.DataFrame(columns)


def _map_field_columns(
    chunk: Chunk, names: Mapping[int, str], element: str, schema: Schema
) -> dict[Target, int]:
    """Return the column index of each field. Headers match known fields after normalization."""
    known_fields = [*schema.tallies, *schema.fields]
    known_names, headers = set(known_fields), set(names.values())
    by_normalized_name = {
        normalize_column_name(name): name for name in known_fields if name not in headers
    }
    fields = {
        index: header
        if header in known_names
        else by_normalized_name.get(normalize_column_name(header), header)
        for index, header in names.items()
        if header
    }
    for index in names.keys() - fields.keys() - {0}:  # column 0 may be an unnamed index
        if (chunk.get_text_column(index) != "").any():
            raise Invalid(f"Column {index + 1} has values but no name. An empty ignore= drops it.")
    for name, count in Counter(fields.values()).most_common(1):
        if count > 1:
            raise Invalid(f"The table has {count} columns named {name[:80]!r}.")
    return {(element, name): index for index, name in fields.items()}


def _reject_total_row(
    table: pl.DataFrame, chunk: Chunk, layout: WideLayout, context: ParseContext
) -> pl.DataFrame:
    """Reject a spreadsheet's last row if it has totals, so that it does not become an object."""
    names = chunk.get_text_column(0 if layout.id is None else chunk.require_column(layout.id, "id"))
    if (
        len(names) < 2
        or normalize_column_name(names[-1] or "").rstrip(":") not in TOTAL_ROW_LABELS
        or names[-1] in names[:-1]
    ):
        return table
    return context.report.reject_rows(
        table, table["row"] == chunk.row_numbers[-1], "this is a row of totals"
    )


def _reject_conflicting_rows(
    table: pl.DataFrame, previous_first_rows: pl.DataFrame, context: ParseContext
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Reject rows that differ from their object's first row, and return the first rows' hashes."""
    table = table.with_columns(content=table.drop("row").hash_rows())
    first_rows = table.select("object", first_row="row", first_content="content")
    first_rows = pl.concat([previous_first_rows, first_rows], how="diagonal").unique(
        "object", keep="first"
    )
    table = table.join(first_rows, on="object", how="left", maintain_order="left")
    table = context.report.reject_rows(
        table,
        table["content"] != table["first_content"],
        lambda row: f"row {row['first_row']} has this id too; if rows are visits, give time=",
    )
    return table, first_rows


def _unpivot_to_batches(
    table: pl.DataFrame, targets: Mapping[Target, str], source_count: int
) -> Iterator[Batch]:
    key_columns = [name for name in ("row", "object", "time", "visit") if name in table.columns]
    elements, fields = (
        pl.Series([target[side] for target in targets], dtype=pl.String) for side in (0, 1)
    )
    step = max(1, VALUE_BATCH_SIZE // max(1, len(targets)))
    for start in range(0, max(1, len(table)), step):
        part = table.slice(start, step)
        values = [pl.Series(dtype=pl.String), *(part[column] for column in targets.values())]
        indices = pl.int_range(len(part) * len(targets), eager=True)
        column = indices // max(1, len(part))
        rows = part[key_columns][indices % max(1, len(part))].with_columns(
            element=elements.gather(column), field=fields.gather(column), value=pl.concat(values)
        )
        ids = part["object"].unique(maintain_order=True).to_list()
        yield Batch(rows, source_count=source_count if start == 0 else 0, object_ids=ids)
