"""Read objects in the object view: `{"id": ..., "elements": {...}}`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import Raw, Struct
from msgspec.structs import asdict
from pydantic import Field, ValidationError

from simfuse.core.elements.image.codec import to_stored_image
from simfuse.core.loading.raw_rows import PARSING_PURPOSE, RawRowBuilder, estimate_parsing_bytes
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.identifiers import NAME_RULE, is_valid_name
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid, UnsupportedMedia
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.decoding import open_text
from simfuse.ingest.images import is_image_body
from simfuse.ingest.json_parsing import parse_fragment, parse_json, read_document, split_json
from simfuse.limits import MIB, Limits
from simfuse.memory_budget import reserve_memory

MAX_BATCH_OBJECTS = 1000
BATCH_BYTES = 64 * MIB  # of working memory
LARGE_OBJECT_BYTES = MIB
BYTES_PER_ID = 300


class ObjectView(Model):
    """One object: its id, and its values by element name."""

    id: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    elements: dict[str, Any]


class _ObjectListOutline(Struct, forbid_unknown_fields=True):
    objects: list[Raw]


class _ObjectOutline(Struct, forbid_unknown_fields=True):
    elements: dict[str, Raw]
    id: str | int | float | None = None


def read_object_list(body: Body, context: ParseContext) -> Iterator[Batch]:
    """Read `{"objects": [...]}`, parsing one object at a time."""
    fragments = split_json(read_document(body), _ObjectListOutline, body.limits, depth=2).objects
    views = (
        _parse_object(bytes(fragment), body.limits, f"body.objects.{index}")
        for index, fragment in enumerate(fragments)
    )
    return read_objects(views, context, body.limits)


def read_objects(
    objects: Iterable[ObjectView], context: ParseContext, limits: Limits
) -> Iterator[Batch]:
    """Yield batches of about `BATCH_BYTES`. A large object is split between its elements.

    Objects with no id are `new-1`, `new-2` and so on, by their index in the list.
    """
    context.value_format = context.value_format.model_copy(
        update={"decimal": "."}
    )  # as JSON has it
    seen_ids: set[str] = set()
    builder, batch_ids = RawRowBuilder(context.schemas), list[str]()
    for row_number, view in enumerate(objects, start=1):
        id_ = f"new-{row_number}" if view.id is None else view.id
        if not is_valid_name(id_):
            raise Invalid(f"An object's id {NAME_RULE}.")
        if id_ in seen_ids:
            raise Invalid(f"The object {id_!r} is listed twice.")
        seen_ids.add(id_)
        for name, value in view.elements.items():
            if context.is_query and name not in context.schemas:
                context.report.unknown_elements.add(name)
                continue
            if builder.estimated_bytes >= 2 * BATCH_BYTES:
                yield Batch(
                    builder.build_rows(), source_count=len(batch_ids), object_ids=[*batch_ids, id_]
                )
                builder, batch_ids = RawRowBuilder(context.schemas), []
            if isinstance(value, Raw):
                value = parse_fragment(bytes(value), limits, f"body.objects.{row_number - 1}")
            builder.add_value(row_number, id_, name, value)
        batch_ids.append(id_)
        if builder.estimated_bytes >= BATCH_BYTES or len(batch_ids) >= MAX_BATCH_OBJECTS:
            reserve_memory(row_number * BYTES_PER_ID, "the objects' ids")
            yield Batch(builder.build_rows(), source_count=len(batch_ids), object_ids=batch_ids)
            builder, batch_ids = RawRowBuilder(context.schemas), []
    if batch_ids:
        yield Batch(builder.build_rows(), source_count=len(batch_ids), object_ids=batch_ids)


def _parse_object(text: bytes, limits: Limits, location: str) -> ObjectView:
    """Parse one object. The element values of a large one stay `Raw`."""
    if len(text) > LARGE_OBJECT_BYTES:
        content = asdict(split_json(text, _ObjectOutline, limits, depth=2, location=location))
    else:
        content = parse_fragment(text, limits, location)
    try:
        return ObjectView.model_validate(content)
    except ValidationError as error:
        raise Invalid.from_validation_errors(error.errors(), location) from None


def read_element_value(body: Body, context: ParseContext) -> tuple[Any, str | None]:
    """Return one element's value, and the element type that its media type implies, if any."""
    if is_image_body(body):
        return to_stored_image(body.read(), context), "image"
    if body.media_type == "text/plain":
        reserve_memory(estimate_parsing_bytes(1, body.size), PARSING_PURPOSE)
        with open_text(body) as text:
            return text.read(), None
    if body.media_type in ("application/json", "application/x-www-form-urlencoded", ""):
        return parse_json(read_document(body), body.limits), None
    raise UnsupportedMedia("Send an element as application/json, as text/plain or as an image.")
