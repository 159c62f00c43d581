"""Declare, describe and delete elements."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypedDict

import polars as pl
from pydantic import Field, ValidationInfo, field_validator
from sqlalchemy import Connection

from simfuse.core.data.element import UNTIMED
from simfuse.core.data.schema import Bounds, Clock, FieldSchema, Schema
from simfuse.core.elements import TYPES, get_codec
from simfuse.core.elements.structured.type_inference import infer_field_schemas
from simfuse.core.parsing.identifiers import MAX_NAME_LENGTH, NAME_RULE, is_valid_name
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.base_model import Model
from simfuse.errors import Conflict, Invalid
from simfuse.ingest.batch import Batch
from simfuse.services.context import Context
from simfuse.services.datasets.cohort_reader import ObjectIndex
from simfuse.services.ingestion import DatasetTransaction, open_dataset_transaction
from simfuse.store.data import datasets, elements, objects, tuples
from simfuse.store.data.elements import StoredElement

REPARSE_BATCH_SIZE = 500_000

ShortText = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]


class Declaration(Model):
    """An element's type, and the rules for parsing its values."""

    type: str = Field(json_schema_extra={"enum": list(TYPES)})
    fields: dict[ShortText, FieldSchema] = Field({}, description="A structured element's fields")
    missing: list[float | ShortText] = Field([], description="Codes that mean a missing value")
    bounds: Bounds | None = Field(None, description="Numbers outside them are rejected")
    unit: ShortText | None = Field(None, description="The UCUM unit to which numbers are converted")
    units: dict[ShortText, ShortText] = Field({}, description="The unit of each field or channel")
    unit_aliases: dict[ShortText, ShortText] = Field(
        {}, description="Source units and their UCUM codes"
    )

    @field_validator("type")
    @classmethod
    def _validate_type(cls, name: str) -> str:
        if name not in TYPES:
            raise ValueError(f"the types are {', '.join(TYPES)}, not {name[:80]!r}")
        return name

    @field_validator(
        "unit_aliases",
        mode="before",
        json_schema_input_type=dict[ShortText, ShortText] | list[ShortText],
    )
    @classmethod
    def _expand_alias_list(cls, aliases: Any, info: ValidationInfo) -> Any:
        if not (isinstance(aliases, list) and all(isinstance(alias, str) for alias in aliases)):
            return aliases
        if aliases and info.data.get("unit") is None:
            raise ValueError("a list contains aliases of `unit`, so `unit` is required")
        return dict.fromkeys(aliases, info.data.get("unit"))


class ElementResponse(TypedDict):
    """An element's declared and inferred schema, and its counts."""

    name: str
    type: str
    fields: dict[str, dict[str, Any]]  # each is a `FieldSchema` as JSON
    missing: list[float | str]
    bounds: tuple[float, float] | None
    unit: str | None
    units: dict[str, str]
    unit_aliases: dict[str, str]
    clock: Clock | None
    channels: list[str]
    length: int | None
    declared: dict[str, Any] | None
    revision: int
    objects: int
    tuples: int


class RemovedValueCounts(TypedDict):
    """The numbers of stored values that a declaration made missing or invalid."""

    missing: int
    rejected: int


class DeclaredElementResponse(ElementResponse):
    """An element after a declaration."""

    removed: RemovedValueCounts


def declare_element(
    context: Context,
    dataset: str,
    name: str,
    declaration: Declaration,
    *,
    value_format: ValueFormat,
    skip_invalid: bool,
) -> DeclaredElementResponse:
    """Declare an element, and parse its stored values again under the declaration.

    Stored values that become invalid raise `BadRows`, or are deleted if `skip_invalid`.
    """
    if not is_valid_name(name):
        raise Invalid(f"An element's name {NAME_RULE}.")
    if declaration.fields and not get_codec(declaration.type).has_fields:
        raise Invalid(
            f"fields: only a structured element has them, but type is {declaration.type!r}."
        )
    declared = declaration.model_dump(mode="json", exclude_defaults=True)
    with open_dataset_transaction(
        context, dataset, value_format, adds_objects=False
    ) as transaction:
        old = transaction.elements.get(name)
        if old is None or old.declared != declared:
            if old and old.tuples and old.schema.type != declaration.type:
                raise Conflict(
                    f"The element {name!r} has {old.schema.type} values. "
                    "Delete it before you give it another type."
                )
            old_schema = old.schema if old else Schema(type=declaration.type)
            schema = old_schema.apply_declaration(declared, keep_inferred=bool(old and old.tuples))
            transaction.parse_context.schemas[name] = schema
            transaction.elements[name] = replace(
                transaction.ensure_element(name), declared=declared
            )
            transaction.mark_element_changed(name)
            if old and old.tuples and schema != old_schema:
                _reparse_stored_values(transaction, old)
            if not skip_invalid:
                transaction.parse_context.report.raise_if_rejected(
                    "on_error=skip deletes such stored values."
                )
            transaction.apply()
    removed: RemovedValueCounts = {
        "missing": transaction.parse_context.report.missing_count,
        "rejected": transaction.parse_context.report.rejected_count,
    }
    return {**describe_element(context, dataset, name), "removed": removed}


def describe_element(context: Context, dataset: str, name: str) -> ElementResponse:
    """Return the schema and counts of the element `name`, or raise `NotFound`."""
    with context.database.data.begin_read() as connection:
        stored_dataset = datasets.get_dataset(connection, dataset)
        element = elements.get_element(connection, stored_dataset.id, name)
        build_response = partial(build_element_response, connection, stored_dataset.id, element)
        if not get_codec(element.schema.type).has_fields:
            return build_response()
        return context.cache.get(
            (stored_dataset.id, stored_dataset.revision, name), build_response
        )  # reads every value


def build_element_response(
    connection: Connection, dataset_id: str, element: StoredElement
) -> ElementResponse:
    """Describe `element`. The kinds of undeclared fields are inferred from all stored values."""
    schema = element.schema
    if get_codec(schema.type).has_fields:
        values = ObjectIndex.from_database(connection, dataset_id).read_element(connection, element)
        fields = infer_field_schemas(values) | schema.fields
        schema = schema.model_copy(update={"fields": fields})
    return {
        "name": element.name,
        "type": schema.type,
        "fields": {name: field.model_dump(mode="json") for name, field in schema.fields.items()},
        "missing": schema.missing,
        "bounds": schema.bounds,
        "unit": schema.unit,
        "units": schema.units,
        "unit_aliases": schema.unit_aliases,
        "clock": schema.clock,
        "channels": schema.channels,
        "length": schema.length,
        "declared": element.declared,
        "revision": element.revision,
        "objects": element.objects,
        "tuples": element.tuples,
    }


def delete_element(context: Context, dataset: str, name: str) -> None:
    """Delete the element `name` and its tuples."""
    with open_dataset_transaction(context, dataset, adds_objects=False) as transaction:
        element = elements.get_element(transaction.connection, transaction.dataset.id, name)
        all_objects = objects.read_objects(transaction.connection, transaction.dataset.id, None)
        transaction.clear_values(all_objects["id"].to_list(), [name])
        transaction.has_changes = True
        transaction.apply()
        elements.delete_element(transaction.connection, element.id)


def _reparse_stored_values(transaction: DatasetTransaction, old: StoredElement) -> None:
    """Parse the stored values of the element `old` again, under its new schema."""
    all_objects = objects.read_objects(transaction.connection, transaction.dataset.id, None).sort(
        "id"
    )
    codec, parse_context = get_codec(old.schema.type), transaction.parse_context
    parse_context.update_schema(
        old.name, clock="number", tallies={}
    )  # stored times are plain numbers
    row_offset = 0
    for object_batch in all_objects.iter_slices(
        max(1, REPARSE_BATCH_SIZE * old.objects // old.tuples)
    ):
        stored = tuples.read_object_tuples(
            transaction.connection, [old.id], object_batch["id"].to_list()
        )
        rows = stored.join(object_batch, left_on="object_id", right_on="id").select(
            "ref",
            row=pl.int_range(pl.len()) + row_offset + 1,
            object="name",
            element=pl.lit(old.name),
            value=codec.to_text_expression(),
            time=pl.when(pl.col("time") != UNTIMED).then(pl.col("time").cast(pl.String)),
            unit=pl.col("field").replace_strict(
                old.schema.units, default=old.schema.unit, return_dtype=pl.String
            ),
            **{"channel" if codec.field_is_time else "field": "field"},
        )
        row_offset += len(rows)
        transaction.clear_values(object_batch["id"].to_list(), [old.name])
        transaction.add_batch(Batch(rows, source_count=len(rows)), by_ref=False)
    parse_context.update_schema(old.name, clock=old.schema.clock)
