"""Reading and writing single objects."""

from functools import partial
from typing import Annotated, Any

from fastapi import Body, Query, Request

from simfuse.api.dependencies import run_in_writer_pool
from simfuse.api.openapi import BINARY_CONTENT
from simfuse.api.request_bodies import ReceivedBody, describe_request_body
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.errors import Invalid
from simfuse.ingest.images import IMAGE_TYPES
from simfuse.ingest.objects import ObjectView
from simfuse.services.datasets import objects
from simfuse.services.datasets.uploads import Report

router = create_guarded_router(f"{DATASET_PATH}/objects", tag="objects")

OBJECT_EXAMPLE = {"elements": {"HIS": {"age": 57, "stage": "T3"}, "PSA": [[0, 13.2], [30, 13.6]]}}
ELEMENT_VALUE_CONTENT = {
    "application/json": {"schema": {}, "example": [[0, 13.2], [30, 13.6]]},
    "text/plain": {"schema": {"type": "string"}, "example": "No sign of relapse."},
    **dict.fromkeys(IMAGE_TYPES, BINARY_CONTENT),
}

ObjectBody = Annotated[ObjectView, Body(examples=[OBJECT_EXAMPLE])]


@router.get("", response_model=Page[ObjectView])
def list_objects(
    context: AppContext,
    dataset: str,
    limit: Limit = 100,
    cursor: Cursor = None,
    prefix: Annotated[str, Query(description="Return only ids that start with this prefix")] = "",
) -> JsonResponse:
    """List the objects with all their values, ordered by id."""
    return JsonResponse(
        objects.list_objects(context, dataset, limit=limit, cursor=cursor, prefix=prefix)
    )


@router.get("/{id}", response_model=ObjectView)
def get_object(context: AppContext, dataset: str, id: str) -> JsonResponse:
    """Get one object with all its values."""
    return JsonResponse(objects.get_object(context, dataset, id))


@router.put("/{id}")
async def replace_object(
    request: Request, context: AppContext, dataset: str, id: str, view: ObjectBody
) -> Report:
    """Create an object, or replace all its values."""
    write = partial(
        objects.write_object, context, dataset, id, _get_elements(view, id), replacing=None
    )
    return await run_in_writer_pool(request, write)


@router.patch("/{id}")
async def merge_object(
    request: Request, context: AppContext, dataset: str, id: str, view: ObjectBody
) -> Report:
    """Merge values into an object, as an upload does. A null removes its element or field."""
    write = partial(
        objects.write_object, context, dataset, id, _get_elements(view, id), replacing=()
    )
    return await run_in_writer_pool(request, write)


@router.get("/{id}/elements/{element}", response_model=Any)
def get_object_element(context: AppContext, dataset: str, id: str, element: str) -> JsonResponse:
    """Get one object's value of one element."""
    return JsonResponse(objects.get_element_value(context, dataset, id, element))


@router.put("/{id}/elements/{element}", openapi_extra=describe_request_body(ELEMENT_VALUE_CONTENT))
async def replace_object_element(
    request: Request, context: AppContext, dataset: str, id: str, element: str, body: ReceivedBody
) -> Report:
    """Replace one element of an object."""
    write = partial(objects.write_element, context, dataset, id, element, body)
    return await run_in_writer_pool(request, write)


def _get_elements(view: ObjectView, path_id: str) -> dict[str, Any]:
    if view.id not in (None, path_id):
        raise Invalid(f"id: the body's id {view.id!r} must equal the path's id {path_id!r}.")
    return view.elements
