"""Streamed request bodies: their spooling, their OpenAPI descriptions, and query objects."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Request
from pydantic import Field

from simfuse.api.dependencies import depend_on_query_model
from simfuse.api.openapi import BINARY_CONTENT
from simfuse.api.routing import AppContext
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.errors import UnsupportedMedia
from simfuse.ingest.body import Body, decompress_gzip
from simfuse.ingest.dispatch import read_batches
from simfuse.ingest.images import ZIP_TYPES, ManifestLayout, is_image_body, read_query_images
from simfuse.ingest.long_format import LongLayout
from simfuse.ingest.tables import (
    DELIMITED_MEDIA_TYPES,
    JSON_MEDIA_TYPES,
    PARQUET_MEDIA_TYPES,
    XLSX_MEDIA_TYPE,
)
from simfuse.ingest.tables.chunk import FileOptions
from simfuse.ingest.wide_format import WideLayout
from simfuse.services.datasets.query_objects import QueryObjects
from simfuse.services.datasets.uploads import OnError

MAX_IN_MEMORY_BYTES = 2**22


async def _receive_body(request: Request, context: AppContext) -> AsyncIterator[Body]:
    """Yield the decompressed body in an unnamed temporary file, which a crash cannot leak."""
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise UnsupportedMedia(f"Content-Encoding must be gzip or identity, not {encoding!r}.")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    directory = str(context.settings.data)
    with ExitStack() as open_files:
        file = open_files.enter_context(SpooledTemporaryFile(MAX_IN_MEMORY_BYTES, dir=directory))
        async for chunk in request.stream():
            file.write(chunk)
        body = Body(file, media_type, context.settings)
        if encoding != "identity" or body.read_head(3) == b"\x1f\x8b\x08":
            file = open_files.enter_context(
                SpooledTemporaryFile(MAX_IN_MEMORY_BYTES, dir=directory)
            )
            body = await to_thread.run_sync(decompress_gzip, body, file)
        yield body


ReceivedBody = Annotated[Body, Depends(_receive_body)]


def describe_request_body(content: dict[str, Any]) -> dict[str, Any]:
    """Return the `openapi_extra` of a streamed body, which FastAPI cannot detect."""
    return {"requestBody": {"required": True, "content": content}}


def describe_table_body(example: str, objects: Any = None) -> dict[str, Any]:
    """Return the `openapi_extra` of a table body with the CSV `example`.

    If `objects` is given, the route also accepts a JSON list of objects, with that example.
    """
    content: dict[str, Any] = {}
    if objects is not None:
        array_schema = {"type": "array", "items": {"$ref": "#/components/schemas/ObjectView"}}
        body_schema = {"type": "object", "properties": {"objects": array_schema}}
        content["application/json"] = {"schema": body_schema, "example": {"objects": objects}}
    content[DELIMITED_MEDIA_TYPES[0]] = {"schema": {"type": "string"}, "example": example}
    content |= dict.fromkeys(
        [DELIMITED_MEDIA_TYPES[1], JSON_MEDIA_TYPES[0], PARQUET_MEDIA_TYPES[0], XLSX_MEDIA_TYPE],
        BINARY_CONTENT,
    )
    return describe_request_body(content)


class NewObjectsParameters(LongLayout, WideLayout, ManifestLayout, FileOptions, ValueFormat):
    """The query parameters that describe a body of objects that are not stored."""

    images: str | None = Field(None, description="The element that the body's images belong to")
    table: str | None = Field(None, description="The element, if the body is a wide table")
    on_error: OnError = Field("refuse", description="Whether an invalid row fails the request")


async def _get_new_objects(
    body: ReceivedBody,
    parameters: Annotated[NewObjectsParameters, depend_on_query_model(NewObjectsParameters)],
) -> QueryObjects:
    source = partial(read_batches, body, parameters, parameters, parameters, parameters.table)
    if parameters.images is not None or is_image_body(body) or body.media_type in ZIP_TYPES:
        source = partial(read_query_images, body, parameters, parameters, parameters.images)
    return QueryObjects(
        source, parameters, skip_invalid=parameters.on_error == "skip", limits=body.limits
    )


# Parse it outside the event loop, and give the route `openapi_extra=NEW_OBJECTS_BODY`.
NewObjectsBody = Annotated[QueryObjects, Depends(_get_new_objects)]

NEW_OBJECTS_BODY = describe_table_body(
    "object,element,field,value\nnew,HIS,age,61\nnew,PSA,0,11.2\n",
    [{"id": "new", "elements": {"HIS": {"age": 61}, "PSA": [[0, 11.2], [30, 12.4]]}}],
)
