"""Queries on a similarity space, with their limit checks and audit records."""

from simfuse.core.similarity_space.pair_counts import SUBSPACES, Subspace
from simfuse.core.similarity_space.space import Space, SpaceAssignment
from simfuse.services.context import Context
from simfuse.services.datasets.query_objects import QueryObjectResults, QueryObjects
from simfuse.services.jobs.object_pages import build_object_page
from simfuse.services.pagination import ItemPage


def list_assignments(
    space: Space, subspace: Subspace | None, *, limit: int, cursor: str | None
) -> ItemPage[SpaceAssignment]:
    """Return a page of the stored records' assignments, optionally of one `subspace`."""
    mask = None if subspace is None else space.subspaces == SUBSPACES.index(subspace)
    return build_object_page(
        space.cohort.ids, space.describe_assignments, mask=mask, limit=limit, cursor=cursor
    )


def assign_objects(
    context: Context, space: Space, new_objects: QueryObjects
) -> QueryObjectResults[SpaceAssignment]:
    """Parse `new_objects` and return their subspaces, in the request's order."""
    parsed = new_objects.parse(space.source.schemas)
    parsed.validate_comparison(len(space.cohort), context.settings)
    assignments = space.assign_objects(parsed.cohort, anonymous=parsed.has_generated_ids)
    return parsed.build_response(assignments, space.source.elements)
