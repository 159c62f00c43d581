"""Distances and neighbors under a fusion, for stored and new objects."""

from typing import Annotated

from fastapi import Body, Depends, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import FailFast

from simfuse.api.request_bodies import NEW_OBJECTS_BODY, NewObjectsBody
from simfuse.api.resource_router import FUSION_ROUTES, MaxDfm, MaxUfm, Reference, TimeCutoff
from simfuse.api.responses import JsonResponse, Placed
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.queries import describe_pair
from simfuse.core.utils.base_model import Model
from simfuse.ingest.objects import ObjectView
from simfuse.services.fusions import queries
from simfuse.services.fusions.queries import NeighborSearch
from simfuse.services.jobs.lookup import get_cached_artifact

router = create_guarded_router(f"{DATASET_PATH}/fusions/{{reference}}", tag="fusions")


NeighborCount = Annotated[int, Query(ge=1, description="The number of neighbors")]
Explain = Annotated[bool, Query(description="Add each element's distance and its fraction of `fm`")]
Where = Annotated[
    list[str] | None,
    Query(description="Conditions on fields and labels", examples=[["HIS.age>=65"]]),
]


class FusedValues(Model):
    """The fused distance of a pair, and its uncertainty."""

    fm: float | None
    ufm: float
    dfm: float | None
    uncertainty: float
    expected: float
    uncertain: bool


class Distance(FusedValues):
    """A pair's fused values and each element's scaled distance."""

    a: str
    b: str
    elements: dict[str, float | None]


class Pairs(Model):
    """Pairs of objects. Each side is a stored object's id or a new object."""

    pairs: Annotated[list[tuple[str | ObjectView, str | ObjectView]], FailFast()]


class Distances(Model):
    """The distances of the requested pairs, in the request's order."""

    results: list[Distance]
    unknown_elements: list[str]
    unknown_fields: list[str]


class Neighbor(FusedValues):
    """A neighbor and its fused values. `elements` and `shares` need `explain`."""

    id: str
    elements: dict[str, float | None] = {}
    shares: dict[str, float | None] = {}


class Neighbors(Model):
    """The nearest stored objects, nearest first."""

    neighbors: list[Neighbor]


class QueryResult(Neighbors):
    """The neighbors of one new object."""

    id: str
    observed_to: float | str | None
    warning: str | None


class QueryResults(Placed[QueryResult]):
    """The neighbors of each new object, in the request's order."""

    unknown_fields: list[str]


async def _build_search(
    k: NeighborCount = 10,
    explain: Explain = False,
    where: Where = None,
    to: TimeCutoff = None,
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
) -> NeighborSearch:
    return NeighborSearch(k, explain, where or [], to, max_ufm, max_dfm)


SearchParameters = Annotated[NeighborSearch, Depends(_build_search)]


@router.get("/distance", response_model=Distance)
async def get_distance(
    context: AppContext,
    dataset: str,
    reference: Reference,
    a: Annotated[str, Query(examples=["P0001"])],
    b: Annotated[str, Query(examples=["P0002"])],
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
) -> JsonResponse:
    """Get one pair's fused distance, its uncertainty and each element's distance."""

    def compute_response(fusion: Fusion) -> JsonResponse:
        return JsonResponse(
            describe_pair(fusion, a, b, fusion.thresholds.apply_overrides(max_ufm, max_dfm))
        )

    cached_fusion = get_cached_artifact(context, FUSION_ROUTES.job_type, dataset, reference)
    # A cheap pair takes less time than a thread pool round trip.
    if cached_fusion and cached_fusion.snapshot.has_fast_pairs:
        return compute_response(cached_fusion)
    return await run_in_threadpool(
        lambda: compute_response(FUSION_ROUTES.open_artifact(context, dataset, reference))
    )


@router.post("/distances", response_model=Distances)
def get_distances(
    context: AppContext,
    dataset: str,
    reference: Reference,
    body: Annotated[Pairs, Body(examples=[{"pairs": [["P0001", "P0002"]]}])],
    to: TimeCutoff = None,
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
) -> JsonResponse:
    """Get the distances of many pairs. Each side is a stored object's id or a new object."""
    queries.validate_pair_count(context, dataset, reference, len(body.pairs))
    fusion = FUSION_ROUTES.open_artifact(context, dataset, reference)
    thresholds = fusion.thresholds.apply_overrides(max_ufm, max_dfm)
    return JsonResponse(
        queries.compute_pair_distances(context, fusion, body.pairs, thresholds, to=to)
    )


@router.get("/neighbors", response_model=Neighbors)
def get_neighbors(
    context: AppContext,
    dataset: str,
    reference: Reference,
    object: Annotated[str, Query(examples=["P0001"])],
    search: SearchParameters,
) -> JsonResponse:
    """Get the nearest neighbors of a stored object."""
    return JsonResponse(
        queries.find_stored_neighbors(
            context, FUSION_ROUTES.open_artifact(context, dataset, reference), object, search
        )
    )


@router.post("/query", response_model=QueryResults, openapi_extra=NEW_OBJECTS_BODY)
def query_neighbors(
    context: AppContext,
    dataset: str,
    reference: Reference,
    new_objects: NewObjectsBody,
    search: SearchParameters,
) -> JsonResponse:
    """Get the nearest stored neighbors of new objects. The new objects are not stored."""
    return JsonResponse(
        queries.find_query_neighbors(
            context, FUSION_ROUTES.open_artifact(context, dataset, reference), new_objects, search
        )
    )
