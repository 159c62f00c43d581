"""Pair and neighbor queries on a fusion, with their limit checks and audit records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.queries import (
    NeighborDistance,
    ObjectReference,
    PairDistance,
    QueryNeighbors,
    describe_neighbors,
    describe_pairs,
    query_neighbors,
    truncate_fusion,
)
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.preprocessing.filters import find_matching_objects
from simfuse.core.preprocessing.time_window import TimeBound
from simfuse.core.utils.array_types import Indices
from simfuse.errors import Invalid
from simfuse.ingest.objects import ObjectView, read_objects
from simfuse.memory_budget import reserve_response
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.datasets.query_objects import IgnoredInput, QueryObjects
from simfuse.services.fusions.job_type import JOB_TYPE
from simfuse.services.jobs import lookup
from simfuse.store.control import jobs

PairMember = str | ObjectView  # the id of a stored object, or a new object

MIN_PRECHECKED_PAIRS = 100  # a smaller request skips the database queries of the early check
NEIGHBOR_KEYS = ["id", "fm", "ufm", "dfm", "uncertainty", "expected", "uncertain"]
PAIR_KEYS = ["a", "b", "elements", *NEIGHBOR_KEYS[1:]]


class NeighborsResponse(TypedDict):
    """The nearest neighbors of a stored object."""

    neighbors: list[NeighborDistance]


class NeighborQueryResponse(IgnoredInput):
    """The neighbors of each new object, and the parts of the request that were not used."""

    results: list[QueryNeighbors]
    unknown_fields: list[str]


class PairsResponse(TypedDict):
    """The distances of each pair, and the elements and fields that were not used."""

    results: list[PairDistance]
    unknown_elements: list[str]
    unknown_fields: list[str]


class _SearchOptions(TypedDict):
    k: int
    explain: bool
    candidates: Indices | None
    thresholds: Thresholds


@dataclass(frozen=True)
class NeighborSearch:
    """The query parameters of a neighbor search."""

    k: int
    explain: bool
    where: Sequence[str]
    to: TimeBound | None
    max_ufm: float | None
    max_dfm: float | None

    def reserve_response(self, context: Context, fusion: Fusion, *, query_count: int) -> None:
        """Check the size of the neighbor lists, in which `explain` adds two values per element."""
        keys = NEIGHBOR_KEYS + (2 * list(fusion.scales) if self.explain else [])
        reserve_response(context.settings, query_count * min(self.k, len(fusion.ids)), keys)

    def resolve_options(self, fusion: Fusion) -> _SearchOptions:
        """Return the keyword arguments of `describe_neighbors` for `fusion`."""
        return {
            "k": max(1, min(self.k, len(fusion.ids))),
            "explain": self.explain,
            "candidates": find_matching_objects(fusion.cohort, self.where) if self.where else None,
            "thresholds": fusion.thresholds.apply_overrides(self.max_ufm, self.max_dfm),
        }


def find_stored_neighbors(
    context: Context, fusion: Fusion, object_id: str, search: NeighborSearch
) -> NeighborsResponse:
    """Return the nearest neighbors of the stored object `object_id`."""
    context.settings.check_limit("max_k", search.k, "k is {}")
    search.reserve_response(context, fusion, query_count=1)
    fusion = truncate_fusion(fusion, search.to)
    rows = fusion.cohort.get_indices([object_id])
    (results,) = describe_neighbors(fusion, rows, **search.resolve_options(fusion))
    request_context.record_object_access(neighbor["id"] for neighbor in results)
    return {"neighbors": results}


def find_query_neighbors(
    context: Context, fusion: Fusion, new: QueryObjects, search: NeighborSearch
) -> NeighborQueryResponse:
    """Return the stored objects that are nearest to each of the `new` ones."""
    context.settings.check_limit("max_k", search.k, "k is {}")
    fusion, parsed = truncate_fusion(fusion, search.to), new.parse(fusion.snapshot.schemas)
    options, query_count = search.resolve_options(fusion), len(parsed.ids)
    limit = "max_pairs" if search.explain else "max_neighbors"
    message = "The response would have {} neighbors"
    context.settings.check_limit(limit, query_count * options["k"], message)
    context.settings.check_limit(
        "max_cells", query_count * len(fusion.ids), "The query has {} pairs"
    )
    search.reserve_response(context, fusion, query_count=query_count)
    results, unknown_fields = query_neighbors(
        fusion,
        parsed.cohort,
        anonymous=parsed.has_generated_ids,
        thread_count=context.settings.threads,
        **options,
    )
    request_context.record_object_access(
        neighbor["id"] for result in results.values() for neighbor in result["neighbors"]
    )
    return {
        "results": [results[id_] for id_ in parsed.ids],
        "unknown_fields": unknown_fields,
        **parsed.describe_ignored_input(fusion.scales),
    }


def validate_pair_count(context: Context, dataset: str, reference: str, pair_count: int) -> None:
    """Check the response's size from the fusion's job row, so that a rejection loads no files."""
    if pair_count < MIN_PRECHECKED_PAIRS:
        return
    dataset_id = lookup.find_dataset(context, dataset).id
    fusion_id = lookup.locate_succeeded_job(context, JOB_TYPE, dataset_id, reference).id
    with context.database.control.begin_read() as connection:
        job = jobs.get_job(connection, fusion_id)
    if job is not None and job.result is not None:
        _reserve_pairs(context, pair_count, job.result["elements"], dry_run=True)


def _reserve_pairs(
    context: Context, pair_count: int, element_names: Iterable[str], *, dry_run: bool = False
) -> None:
    keys = [*PAIR_KEYS, *element_names]
    context.settings.check_limit("max_pairs", pair_count, "The request has {} pairs")
    reserve_response(context.settings, pair_count, keys, item_name="pairs", dry_run=dry_run)


def compute_pair_distances(
    context: Context,
    fusion: Fusion,
    requested_pairs: Sequence[tuple[PairMember, PairMember]],
    thresholds: Thresholds,
    *,
    to: TimeBound | None,
) -> PairsResponse:
    """Return the distances of `requested_pairs`, on the data up to the time `to`."""
    _reserve_pairs(context, len(requested_pairs), fusion.scales)
    request_context.record_object_access(
        member for members in requested_pairs for member in members if isinstance(member, str)
    )
    fusion = truncate_fusion(fusion, to)
    # New objects are identified by their location in the request, as two may have the same id.
    new_objects = {
        (pair_index, side): ObjectView(id=f"pairs.{pair_index}.{side}", elements=member.elements)
        for pair_index, members in enumerate(requested_pairs)
        for side, member in enumerate(members)
        if isinstance(member, ObjectView)
    }
    new, unknown_elements = None, []
    if new_objects:
        source = partial(read_objects, new_objects.values(), limits=context.settings)
        parsed = QueryObjects(source, limits=context.settings).parse(fusion.snapshot.schemas)
        new, unknown_elements = (
            fusion.prepare_queries(parsed.cohort),
            parsed.list_unused_elements(fusion.scales),
        )
        if undated_ids := sorted(set(parsed.ids) - set(new.cohort.ids)):
            raise Invalid(f"{undated_ids[0]}: this object has no index date.")

    def locate_object(pair_index: int, side: int) -> ObjectReference:
        if new and (view := new_objects.get((pair_index, side))):
            return ObjectReference(False, new.cohort.index_by_id[str(view.id)])
        object_id = str(requested_pairs[pair_index][side])
        return ObjectReference(True, fusion.cohort.get_indices([object_id])[0])

    references = [
        (locate_object(index, 0), locate_object(index, 1)) for index in range(len(requested_pairs))
    ]
    pair_values = describe_pairs(fusion, references, thresholds, new)
    return {
        "results": [
            {"a": _get_id(a), "b": _get_id(b), **values}
            for (a, b), values in zip(requested_pairs, pair_values, strict=True)
        ],
        "unknown_elements": unknown_elements,
        "unknown_fields": new.list_unread_fields() if new else [],
    }


def _get_id(member: PairMember) -> str:
    return member if isinstance(member, str) else member.id or "new"
