"""Routes of similarity spaces (2DSS): pairs, assignments, outliers and density."""

from typing import Annotated

from fastapi import Query

from simfuse.api.request_bodies import NEW_OBJECTS_BODY, NewObjectsBody
from simfuse.api.resource_router import Reference, ResourceRoutes
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page, Placed, PngResponse
from simfuse.api.routing import AppContext
from simfuse.core.plotting.similarity_space import render_space_png
from simfuse.core.similarity_space.pair_counts import Subspace
from simfuse.core.similarity_space.space import Density, SpaceAssignment, SpacePair
from simfuse.core.similarity_space.spec import SpaceSpec
from simfuse.services.spaces import JOB_TYPE, queries

routes = ResourceRoutes(JOB_TYPE, SpaceSpec, example={"name": "plane", "element": "HIS"})
router = routes.router


@router.get("/{reference}/pair", response_model=SpacePair)
def get_space_pair(
    context: AppContext, dataset: str, reference: Reference, a: str, b: str
) -> JsonResponse:
    """Return one pair's two similarities and its subspace."""
    return JsonResponse(routes.open_artifact(context, dataset, reference).describe_pair(a, b))


@router.get("/{reference}/assignments", response_model=Page[SpaceAssignment])
def list_space_assignments(
    context: AppContext,
    dataset: str,
    reference: Reference,
    subspace: Annotated[Subspace | None, Query(description="Only this subspace's records")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JsonResponse:
    """List each record's subspace and its partner counts."""
    space = routes.open_artifact(context, dataset, reference)
    return JsonResponse(queries.list_assignments(space, subspace, limit=limit, cursor=cursor))


@router.get("/{reference}/outliers", response_model=Page[SpaceAssignment])
def list_outliers(
    context: AppContext,
    dataset: str,
    reference: Reference,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JsonResponse:
    """List the records of subspace C, which have too few partners on either axis."""
    return list_space_assignments(context, dataset, reference, "C", limit, cursor)


@router.post(
    "/{reference}/assign", response_model=Placed[SpaceAssignment], openapi_extra=NEW_OBJECTS_BODY
)
def assign_subspaces(
    context: AppContext, dataset: str, reference: Reference, new_objects: NewObjectsBody
) -> JsonResponse:
    """Apply the record rule to objects that are not stored."""
    space = routes.open_artifact(context, dataset, reference)
    return JsonResponse(queries.assign_objects(context, space, new_objects))


@router.get("/{reference}/density", response_model=Density)
def get_density(context: AppContext, dataset: str, reference: Reference) -> JsonResponse:
    """Return the pair counts on a grid. Sums of cells are exact for boundaries on its edges."""
    return JsonResponse(routes.open_artifact(context, dataset, reference).describe_density())


@router.get("/{reference}/plot.png", response_class=PngResponse)
def plot_space(context: AppContext, dataset: str, reference: Reference) -> PngResponse:
    """Plot the density of the pairs, with the boundaries."""
    return PngResponse(render_space_png(routes.open_artifact(context, dataset, reference)))
