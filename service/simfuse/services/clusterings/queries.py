"""Queries on a clustering, with their limit checks and audit records."""

from simfuse.core.cluster.clustering import ClusterAssignment, Clustering, NewClusterAssignment
from simfuse.services.context import Context
from simfuse.services.datasets.query_objects import QueryObjectResults, QueryObjects
from simfuse.services.jobs.object_pages import build_object_page
from simfuse.services.pagination import ItemPage


def list_assignments(
    clustering: Clustering, cluster: int | None, *, limit: int, cursor: str | None
) -> ItemPage[ClusterAssignment]:
    """Return a page of the stored objects' assignments, optionally of one `cluster`."""
    mask = None if cluster is None else clustering.labels == cluster
    return build_object_page(
        clustering.fusion.ids,
        clustering.describe_assignments,
        mask=mask,
        limit=limit,
        cursor=cursor,
    )


def assign_objects(
    context: Context, clustering: Clustering, new_objects: QueryObjects
) -> QueryObjectResults[NewClusterAssignment]:
    """Parse `new_objects` and return their clusters, in the request's order."""
    fusion = clustering.fusion
    parsed = new_objects.parse(fusion.snapshot.schemas)
    parsed.validate_comparison(len(fusion.ids), context.settings)
    return parsed.build_response(clustering.assign_objects(parsed.cohort), fusion.measures)
