"""Build cohorts from data in memory, with the same parser as the service's uploads."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import TUPLE_COLUMNS, Element
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec
from simfuse.core.loading.raw_rows import build_rows_from_frame, build_rows_from_objects
from simfuse.core.loading.row_parser import parse_rows
from simfuse.core.parsing.context import ParseContext, get_enum_categories
from simfuse.core.parsing.identifiers import NAME_RULE, is_valid_name
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.frames import sort_and_deduplicate
from simfuse.errors import Invalid

Schemas = Mapping[str, Schema | Mapping[str, Any]]


def build_cohort_from_objects(
    objects: Mapping[str, Mapping[str, Any]], schemas: Schemas | None = None
) -> Cohort:
    """Build a cohort from `{"p1": {"HIS": {"age": 57}, "PSA": [[0, 13.2], [30, 13.6]]}}`."""
    context = _create_context(schemas)
    if not all(isinstance(id_, str) and is_valid_name(id_) for id_ in objects):
        raise Invalid(f"An object's id must be a string, and {NAME_RULE}.")
    context.value_format = ValueFormat(decimal=".")
    tuples_by_type = parse_rows(build_rows_from_objects(objects.items(), context.schemas), context)
    context.report.raise_if_rejected()
    return build_cohort(objects, tuples_by_type, context.schemas)


def build_cohort_from_tuples(frame: Any, schemas: Schemas | None = None) -> Cohort:
    """Build a cohort from a polars or pandas frame of `object`, `element`, `field` and `value`."""
    context = _create_context(schemas)
    rows = build_rows_from_frame(frame)
    tuples_by_type = parse_rows(rows, context)
    context.report.raise_if_rejected()
    return build_cohort(rows["object"].unique().to_list(), tuples_by_type, context.schemas)


def build_cohort(
    ids: Iterable[str], tuples_by_type: Mapping[str, pl.DataFrame], schemas: Mapping[str, Schema]
) -> Cohort:
    """Build a cohort from the result of `parse_rows`, with an element for each of `schemas`."""
    sorted_ids = sorted(ids)
    owner = pl.col("object").cast(pl.Enum(sorted_ids)).to_physical().cast(pl.Int64).alias("owner")
    frames: dict[str, pl.DataFrame] = {}
    for type_name, tuples in tuples_by_type.items():
        codec = get_codec(type_name)
        tuples = tuples.with_columns(owner)
        if codec.replacement_key is not None:
            key = ["element", "owner", "field", "time", "number"]
            tuples = tuples.unique(key, keep="last")
        names_by_columns: dict[tuple[str, ...], list[str]] = {}
        for name, schema in schemas.items():
            if schema.type == type_name:
                names_by_columns.setdefault(codec.get_columns(schema), []).append(name)
        for columns, names in names_by_columns.items():
            subset = tuples
            if len(names_by_columns) > 1:
                subset = tuples.filter(pl.col("element").cast(pl.String).is_in(names))
            frames |= _split_by_element(subset, columns)
    elements = {
        name: Element(
            schema, frames[name] if name in frames else create_empty_tuples(schema), len(sorted_ids)
        )
        for name, schema in sorted(schemas.items())
    }
    return Cohort(sorted_ids, elements)


def create_empty_tuples(schema: Schema) -> pl.DataFrame:
    """Return an empty frame with the tuple columns of an element with `schema`."""
    return _create_empty_frame(get_codec(schema.type).get_columns(schema))


@cache
def _create_empty_frame(columns: tuple[str, ...]) -> pl.DataFrame:
    return pl.DataFrame(
        schema={"owner": pl.Int64, **{name: TUPLE_COLUMNS[name] for name in columns}}
    )


def _split_by_element(tuples: pl.DataFrame, columns: Sequence[str]) -> dict[str, pl.DataFrame]:
    tuples = sort_and_deduplicate(
        pl.DataFrame([tuples[name] for name in ("element", "owner", *columns)])
    )
    elements = tuples.drop_in_place("element")
    lengths = np.bincount(elements.to_physical().to_numpy()).tolist()
    runs = zip(get_enum_categories(elements), accumulate(lengths, initial=0), lengths, strict=False)
    return {name: tuples.slice(start, length) for name, start, length in runs if length}


def _create_context(schemas: Schemas | None) -> ParseContext:
    return ParseContext(
        {name: Schema.model_validate(schema) for name, schema in (schemas or {}).items()}
    )
