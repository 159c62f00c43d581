"""Routes of clusterings: the assignments of stored and of new objects."""

from typing import Annotated

from fastapi import Query

from simfuse.api.request_bodies import NEW_OBJECTS_BODY, NewObjectsBody
from simfuse.api.resource_router import Reference, ResourceRoutes
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page, Placed
from simfuse.api.routing import AppContext
from simfuse.core.cluster.clustering import ClusterAssignment, NewClusterAssignment
from simfuse.core.cluster.spec import ClusteringSpec
from simfuse.services.clusterings import JOB_TYPE, queries

routes = ResourceRoutes(JOB_TYPE, ClusteringSpec, example={"fusion": "main", "k": "auto"})
router = routes.router


@router.get("/{reference}/assignments", response_model=Page[ClusterAssignment])
def list_cluster_assignments(
    context: AppContext,
    dataset: str,
    reference: Reference,
    cluster: Annotated[int | None, Query(ge=-1, lt=2**31, description="Only its members")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JsonResponse:
    """List each object's cluster and the certainty of that assignment."""
    clustering = routes.open_artifact(context, dataset, reference)
    return JsonResponse(queries.list_assignments(clustering, cluster, limit=limit, cursor=cursor))


@router.post(
    "/{reference}/assign",
    response_model=Placed[NewClusterAssignment],
    openapi_extra=NEW_OBJECTS_BODY,
)
def assign_clusters(
    context: AppContext, dataset: str, reference: Reference, new_objects: NewObjectsBody
) -> JsonResponse:
    """Assign objects that are not stored to clusters."""
    clustering = routes.open_artifact(context, dataset, reference)
    return JsonResponse(queries.assign_objects(context, clustering, new_objects))
