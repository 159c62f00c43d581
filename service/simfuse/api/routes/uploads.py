"""Uploads of tables, FHIR resources and images, and previews of tables and images."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request

from simfuse.api.dependencies import depend_on_query_model, run_in_writer_pool
from simfuse.api.openapi import BINARY_CONTENT
from simfuse.api.request_bodies import ReceivedBody, describe_request_body, describe_table_body
from simfuse.api.responses import PngResponse
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.ingest.dispatch import read_batches
from simfuse.ingest.fhir import FHIR_TYPES, read_fhir
from simfuse.ingest.images import ZIP_TYPES, ManifestLayout, read_image_zip
from simfuse.ingest.long_format import LongLayout
from simfuse.ingest.tables.chunk import FileOptions
from simfuse.ingest.tables.preview import Preview, build_preview
from simfuse.ingest.wide_format import WideLayout, read_wide_table
from simfuse.services.datasets import objects, uploads
from simfuse.services.datasets.uploads import Report, UploadPolicy

router = create_guarded_router(DATASET_PATH, tag="uploads")

LONG_TABLE_EXAMPLE = "object,element,field,value\np1,HIS,age,57\np1,PSA,0,13.2\np1,PSA,30,13.6\n"
WIDE_TABLE_EXAMPLE = "id,age,stage,outcome\np1,57,T3,relapse\np2,63,T2,none\n"
OBJECTS_EXAMPLE = [{"id": "p1", "elements": {"HIS": {"age": 57}, "PSA": [[0, 13.2], [30, 13.6]]}}]


class TuplesParameters(UploadPolicy, ValueFormat, FileOptions, LongLayout):
    """The query parameters of a long table's upload."""


class TableParameters(UploadPolicy, ValueFormat, FileOptions, WideLayout):
    """The query parameters of a wide table's upload."""


@router.post("/tuples", openapi_extra=describe_table_body(LONG_TABLE_EXAMPLE, OBJECTS_EXAMPLE))
async def upload_tuples(
    request: Request,
    context: AppContext,
    dataset: str,
    parameters: Annotated[TuplesParameters, depend_on_query_model(TuplesParameters)],
    body: ReceivedBody,
) -> Report:
    """Store a long table, with one value per row, or merge a list of objects."""
    source = partial(read_batches, body, parameters, parameters, WideLayout(), None)
    upload = partial(
        uploads.upload_batches, context, dataset, source, value_format=parameters, policy=parameters
    )
    return await run_in_writer_pool(request, upload)


@router.post("/tables/{element}", openapi_extra=describe_table_body(WIDE_TABLE_EXAMPLE))
async def upload_table(
    request: Request,
    context: AppContext,
    dataset: str,
    element: str,
    parameters: Annotated[TableParameters, depend_on_query_model(TableParameters)],
    body: ReceivedBody,
) -> Report:
    """Store a wide table, with one object or one visit per row, as a structured element."""
    source = partial(read_wide_table, body, parameters, parameters, element)
    upload = partial(
        uploads.upload_batches, context, dataset, source, value_format=parameters, policy=parameters
    )
    return await run_in_writer_pool(request, upload)


@router.post("/preview", openapi_extra=describe_table_body(WIDE_TABLE_EXAMPLE))
def preview_table(
    dataset: str,
    options: Annotated[FileOptions, depend_on_query_model(FileOptions)],
    body: ReceivedBody,
) -> Preview:
    """Get a table's header and first rows, as an upload would read them. Nothing is stored."""
    return build_preview(body, options)


@router.delete("/refs/{ref:path}")
async def retract_ref(request: Request, context: AppContext, dataset: str, ref: str) -> Report:
    """Delete the tuples that were uploaded with this `ref`. `replaced` counts them."""
    return await run_in_writer_pool(request, partial(uploads.retract_ref, context, dataset, ref))


PATIENT_EXAMPLE = {
    "resourceType": "Patient",
    "id": "p1",
    "gender": "female",
    "birthDate": "1967-04-02",
}
FHIR_CONTENT = {
    FHIR_TYPES[0]: {"schema": {"type": "object"}, "example": PATIENT_EXAMPLE},
    FHIR_TYPES[1]: BINARY_CONTENT,
}


@router.post("/fhir", openapi_extra=describe_request_body(FHIR_CONTENT))
async def upload_fhir(
    request: Request,
    context: AppContext,
    dataset: str,
    policy: Annotated[UploadPolicy, depend_on_query_model(UploadPolicy)],
    body: ReceivedBody,
) -> Report:
    """Store FHIR R4: a resource, a Bundle or NDJSON. `rows` counts the resources."""
    upload = partial(
        uploads.upload_batches, context, dataset, partial(read_fhir, body), policy=policy
    )
    return await run_in_writer_pool(request, upload)


ZIP_EXAMPLE = {
    "summary": "p1.png, p2.dcm and manifest.csv",
    "description": "manifest.csv has the lines `object,file`, `p1,p1.png` and `p2,p2.dcm`.",
}
IMAGES_CONTENT = {ZIP_TYPES[0]: {**BINARY_CONTENT, "examples": {"zip": ZIP_EXAMPLE}}}


class ImagesParameters(UploadPolicy, ValueFormat, FileOptions, ManifestLayout):
    """The query parameters of an image archive's upload."""


@router.post("/images/{element}", openapi_extra=describe_request_body(IMAGES_CONTENT))
async def upload_images(
    request: Request,
    context: AppContext,
    dataset: str,
    element: str,
    parameters: Annotated[ImagesParameters, depend_on_query_model(ImagesParameters)],
    body: ReceivedBody,
) -> Report:
    """Store a zip of PNG, JPEG, TIFF or DICOM files, with a table that maps files to objects."""
    source = partial(read_image_zip, body, parameters, parameters, element)
    upload = partial(
        uploads.upload_batches, context, dataset, source, value_format=parameters, policy=parameters
    )
    return await run_in_writer_pool(request, upload)


@router.get("/objects/{id}/elements/{element}/image.png", response_class=PngResponse)
def get_image_preview(
    context: AppContext,
    dataset: str,
    id: str,
    element: str,
    time: Annotated[
        str | None, Query(description="The image's time, as in the object view")
    ] = None,
) -> PngResponse:
    """Get a thumbnail of an object's latest image, or of its image at `time`."""
    return PngResponse(objects.get_image_preview(context, dataset, id, element, time=time))
