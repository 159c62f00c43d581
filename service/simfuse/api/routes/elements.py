"""Element declarations, schemas and values."""

from functools import partial
from typing import Annotated, Any

from fastapi import Body, Query, Request
from pydantic import BaseModel, Field

from simfuse.api.dependencies import depend_on_query_model, run_in_writer_pool
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.core.data.schema import Clock
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.services.datasets import elements, objects
from simfuse.services.datasets.elements import Declaration
from simfuse.services.datasets.uploads import OnError

router = create_guarded_router(f"{DATASET_PATH}/elements", tag="elements")

DECLARATION_EXAMPLE = {
    "type": "structured",
    "fields": {"stage": {"kind": "ordinal", "levels": ["T1", "T2", "T3", "T4"]}},
    "missing": [-1],
}


class ElementView(Declaration):
    """An element's schema: its declared properties and those inferred from its values."""

    name: str
    clock: Clock | None = Field(description="Whether its times are numbers or dates")
    channels: list[str]
    length: int | None = Field(description="The length of a vector element")
    declared: dict[str, Any] | None
    revision: int
    objects: int
    tuples: int


class DeclaredView(ElementView):
    """An element's schema after a declaration."""

    removed: dict[str, int] = Field(
        description="Counts of stored values that became missing or invalid"
    )


class ObjectValue(BaseModel):
    """One object's value of an element."""

    id: str
    value: Any


@router.put("/{element}", response_model=DeclaredView)
async def declare_element(
    request: Request,
    context: AppContext,
    dataset: str,
    element: str,
    declaration: Annotated[Declaration, Body(examples=[DECLARATION_EXAMPLE])],
    value_format: Annotated[ValueFormat, depend_on_query_model(ValueFormat)],
    on_error: Annotated[
        OnError, Query(description="`skip` deletes the stored values that violate the declaration")
    ] = "refuse",
) -> JsonResponse:
    """Declare an element, before or after uploading its data. Stored values are converted."""
    declare = partial(
        elements.declare_element, value_format=value_format, skip_invalid=on_error == "skip"
    )
    return JsonResponse(
        await run_in_writer_pool(request, partial(declare, context, dataset, element, declaration))
    )


@router.get("/{element}", response_model=ElementView)
def get_element(context: AppContext, dataset: str, element: str) -> JsonResponse:
    """Get an element's declared and inferred schema."""
    return JsonResponse(elements.describe_element(context, dataset, element))


@router.get("/{element}/values", response_model=Page[ObjectValue])
def list_element_values(
    context: AppContext, dataset: str, element: str, limit: Limit = 1000, cursor: Cursor = None
) -> JsonResponse:
    """List the value of each object that has the element, ordered by id."""
    return JsonResponse(
        objects.list_element_values(context, dataset, element, limit=limit, cursor=cursor)
    )


@router.delete("/{element}", status_code=204)
async def delete_element(request: Request, context: AppContext, dataset: str, element: str) -> None:
    """Delete an element and its values. Results computed from it remain."""
    await run_in_writer_pool(request, partial(elements.delete_element, context, dataset, element))
