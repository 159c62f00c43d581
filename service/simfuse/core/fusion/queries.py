"""Pair distances and neighbors of stored and new objects, in the shapes that the API returns.

A distance in a result is the shortest decimal form of its float32 value, or NaN for null.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import TypeAdapter

from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.combine import PLANES, Block
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.parsing.canonical_values import format_date
from simfuse.core.preprocessing.time_window import TimeBound, Window, filter_time_range
from simfuse.core.utils.array_types import Indices
from simfuse.core.utils.parallel import map_in_threads
from simfuse.core.utils.serialization import to_shortest_floats
from simfuse.errors import Invalid
from simfuse.memory_budget import reserve_memory

PAIR_BATCH_SIZE = 32
MAX_BATCHED_PAIR_COST = 2**24  # above it, an unrequested pair costs more than a separate call
QUERY_BATCH_SIZE = 128
MIN_SPAN_FRACTION = 0.6  # of the cohort's median span; a query that covers less gets a warning

_DURATION = TypeAdapter(timedelta)


class FusedValues(TypedDict):
    """The fused values of one pair. `elements` has each element's scaled distance."""

    fm: float
    ufm: float
    dfm: float
    uncertainty: float
    expected: float
    uncertain: bool
    elements: NotRequired[dict[str, float]]
    shares: NotRequired[dict[str, float]]


class PairDistance(FusedValues):
    """The fused values of the objects `a` and `b`."""

    a: str
    b: str


class NeighborDistance(FusedValues):
    """The fused values of the neighbor `id`. `elements` and `shares` need `explain`."""

    id: str


class ObservationSpan(TypedDict):
    """When a new object's data end, with a warning if that is early for the cohort."""

    observed_to: float | str | None
    warning: str | None


class QueryNeighbors(ObservationSpan):
    """The nearest stored objects of the new object `id`."""

    id: str
    neighbors: list[NeighborDistance]


class ObjectReference(NamedTuple):
    """One object of a pair, by its row among the stored objects or among the new ones."""

    is_stored: bool
    row: int


def describe_pair(fusion: Fusion, a: str, b: str, thresholds: Thresholds) -> PairDistance:
    """Return the distances of two stored objects. Raises `NotFound` for an unknown id."""
    indices = fusion.cohort.get_indices([a, b])
    block = fusion.get_block(indices[:1], indices[1:], elements=True)
    return {"a": a, "b": b, **_list_values(fusion, block, thresholds)[0]}


def describe_pairs(
    fusion: Fusion,
    pairs: Sequence[tuple[ObjectReference, ObjectReference]],
    thresholds: Thresholds,
    new: Snapshot | None = None,
) -> list[FusedValues]:
    """Return the values of each of `pairs`, whose objects are in the fusion or in `new`."""
    use_counts = Counter(reference for references in pairs for reference in references)
    groups: dict[tuple[bool, bool], dict[int, tuple[int, int]]] = defaultdict(dict)
    for pair_index, references in enumerate(pairs):
        # Distances are symmetric: the row is the new object, or else the more frequent one.
        first, second = sorted(references, key=lambda item: (item.is_stored, -use_counts[item]))
        groups[first.is_stored, second.is_stored][pair_index] = first.row, second.row
    fusion_of_new = fusion.apply_to(new) if new else fusion
    results: dict[int, FusedValues] = {}
    for (is_row_stored, is_column_stored), group in groups.items():
        rows, columns = np.array(list(group.values())).T
        source = fusion if is_column_stored else fusion_of_new
        block = _compute_pairs(source, rows, columns, None if is_row_stored else new, True)
        results.update(zip(group, _list_values(fusion, block, thresholds), strict=True))
    return [results[pair_index] for pair_index in range(len(pairs))]


def describe_neighbors(
    fusion: Fusion,
    rows: Indices,
    *,
    k: int,
    thresholds: Thresholds,
    explain: bool = False,
    candidates: Indices | None = None,
    new: Snapshot | None = None,
) -> list[list[NeighborDistance]]:
    """Return the `k` nearest of `candidates` for each of `rows`, nearest first."""
    lists = fusion.find_neighbors(rows, k, new, candidates)
    indices, counts = lists[lists >= 0], (lists >= 0).sum(axis=1)
    block = _compute_pairs(fusion, rows.repeat(counts), indices, new, explain)
    pair_values = _list_values(fusion, block, thresholds)
    for values in pair_values if explain else ():
        values["shares"] = _compute_shares(fusion, values["elements"])
    neighbors: Iterator[NeighborDistance] = (
        {"id": fusion.ids[index], **values}
        for index, values in zip(indices.tolist(), pair_values, strict=True)
    )
    return [list(islice(neighbors, count)) for count in counts]


def query_neighbors(
    fusion: Fusion,
    queries: Cohort,
    *,
    k: int,
    thresholds: Thresholds,
    explain: bool = False,
    candidates: Indices | None = None,
    anonymous: bool = False,
    thread_count: int | None = None,
) -> tuple[dict[str, QueryNeighbors], list[str]]:
    """Return the neighbors of each of `queries` by id, and the fields that enter no distance.

    A stored object with a query's id is skipped, unless the ids are `anonymous`.
    """
    new = fusion.prepare_queries(queries)
    ids = new.cohort.ids
    if anonymous:
        new = new.clear_ids()
    describe_batch = partial(
        describe_neighbors,
        fusion,
        k=k,
        thresholds=thresholds,
        explain=explain,
        candidates=candidates,
        new=new,
    )
    batches = np.array_split(np.arange(len(ids)), len(ids) // QUERY_BATCH_SIZE + 1)
    lists = chain(*map_in_threads(describe_batch, batches, thread_count))
    results: dict[str, QueryNeighbors] = {
        id_: {"id": id_, "neighbors": [], "observed_to": None, "warning": "It has no index date."}
        for id_ in queries.ids
    }
    for id_, neighbors, span in zip(
        ids, lists, describe_observation_spans(fusion, new), strict=True
    ):
        results[id_] = {"id": id_, "neighbors": neighbors, **span}
    return results, new.list_unread_fields()


def _compute_pairs(
    fusion: Fusion, rows: Indices, columns: Indices, new: Snapshot | None, with_elements: bool
) -> Block:
    """Return a block of one row, for the pairs of `rows[n]` with `columns[n]`.

    A call costs far more than a pair, so a few rows share a block, most of which is discarded.
    """
    out = np.empty((len(PLANES) + with_elements * len(fusion.scales), 1, len(rows)), np.float32)
    order = np.argsort(rows, kind="stable")
    _, starts, counts = np.unique(rows[order], return_index=True, return_counts=True)
    batch_size = PAIR_BATCH_SIZE if fusion.snapshot.max_pair_cost <= MAX_BATCHED_PAIR_COST else 1
    is_batch_start = (np.diff(starts // batch_size, prepend=-1) > 0) | (counts > batch_size)
    for start, stop in pairwise([*starts[is_batch_start], len(rows)]):
        batch = order[start:stop]
        unique_rows, row_indices = np.unique(rows[batch], return_inverse=True)
        values = np.empty((len(out), len(unique_rows), len(batch)), np.float32)
        fusion.blocks.fill_block(unique_rows, columns[batch], values, new)
        out[:, 0, batch] = values[:, row_indices, np.arange(len(batch))]
    return Block(out[: len(PLANES)], out[len(PLANES) :])


def _list_values(fusion: Fusion, block: Block, thresholds: Thresholds) -> list[FusedValues]:
    """Return the values of each pair in a block of one row."""
    columns: list[Any] = [
        to_shortest_floats(block[name][0])
        for name in ("fm", "ufm", "dfm", "uncertainty", "expected")
    ]
    columns.append(thresholds.is_uncertain(block.ufm, block.dfm)[0].tolist())
    results: list[FusedValues] = [
        {
            "fm": fm,
            "ufm": ufm,
            "dfm": dfm,
            "uncertainty": uncertainty,
            "expected": expected,
            "uncertain": is_uncertain,
        }
        for fm, ufm, dfm, uncertainty, expected, is_uncertain in zip(*columns, strict=True)
    ]
    if len(block.elements):
        distances = iter(to_shortest_floats(block.elements[:, 0].T.ravel()))
        for values in results:
            values["elements"] = dict(zip(fusion.scales, distances, strict=False))
    return results


def _compute_shares(fusion: Fusion, distances: dict[str, float]) -> dict[str, float]:
    """Return each shared element's fraction of `fm`. They sum to 1, or are all 0 if `fm` is."""
    terms = np.array(
        [fusion.weights[name] * float(np.float32(value)) for name, value in distances.items()]
    )
    return dict(zip(distances, (terms / (np.nansum(terms) or 1)).astype("f4"), strict=True))


def truncate_fusion(fusion: Fusion, to: TimeBound | None) -> Fusion:
    """Return the fusion on the data up to the time `to`, on the same scales.

    The result truncates new objects too. Raises `Invalid` if `to` precedes the fusion's window, or
    if an element has calendar dates and the fusion has no index.
    """
    window = fusion.spec.time or Window()
    end = window.resolve_bound(to, np.inf)
    if end >= window.resolve_bound(window.to, np.inf):
        return fusion
    if end < window.resolve_bound(window.start, -np.inf):
        raise Invalid(
            "`to` must not precede the start of this fusion's time window, "
            f"{_format_moment(window.start)}. Received {_format_moment(to)}."
        )
    window = window.model_copy(update={"to": to})
    return fusion.variants.get_or_compute(end, lambda: _build_truncated(fusion, window, end))


def _build_truncated(fusion: Fusion, window: Window, end: float) -> Fusion:
    for name in fusion.scales:
        if fusion.cohort.elements[name].schema.clock == "date":
            raise Invalid(f"The times of {name!r} are dates: `to` needs a fusion with an index.")
    reserve_memory(fusion.nbytes, "the data up to `to`")
    spec = fusion.spec.model_copy(update={"time": window})

    def truncate_snapshot(snapshot: Snapshot) -> Snapshot:
        elements = {
            name: filter_time_range(window.drop_untimed_tuples(name, element), -np.inf, end)
            for name, element in snapshot.cohort.elements.items()
        }
        return replace(snapshot, cohort=Cohort(snapshot.cohort.ids, elements), spec=spec)

    anchors = truncate_snapshot(fusion.object_means.anchors) if fusion.object_means else None
    return fusion.apply_to(truncate_snapshot(fusion.snapshot), anchors)


def describe_observation_spans(fusion: Fusion, new: Snapshot) -> list[ObservationSpan]:
    """Return when each new object's data end, with a warning if that is early for the cohort."""
    ends = new.compute_time_spans("number")[1]
    first_dates, last_dates = new.compute_time_spans("date")
    return [
        _describe_date_span(fusion, first, last)
        if np.isnan(end)
        else _describe_numeric_span(fusion, end)
        for end, first, last in zip(
            ends.tolist(), first_dates.tolist(), last_dates.tolist(), strict=True
        )
    ]


def _describe_numeric_span(fusion: Fusion, end: float) -> ObservationSpan:
    median_start, median_end = fusion.snapshot.median_time_span
    has_index = bool(fusion.spec.time and fusion.spec.time.index)
    observed_to, typical_end = (
        _format_duration(time * 86400) if has_index else time for time in (end, median_end)
    )
    warning = None
    if end - median_start < MIN_SPAN_FRACTION * (median_end - median_start):
        warning = (
            f"Its data end at {observed_to}, and a usual stored object's at {typical_end}. "
            f"Send to={observed_to} to compare it with the others up to the same time."
        )
    return {"observed_to": observed_to, "warning": warning}


def _describe_date_span(fusion: Fusion, first: float, last: float) -> ObservationSpan:
    """Compare durations: without an index, the dates of two objects are not comparable."""
    median_seconds, warning = fusion.snapshot.median_duration_seconds, None
    if last - first < MIN_SPAN_FRACTION * median_seconds:
        warning = (
            f"Its data span {_format_duration(last - first)}, and a usual stored object's "
            f"{_format_duration(median_seconds)}. Fuse with a `time.index`, and send `to`, to "
            "compare equal spans."
        )
    return {"observed_to": None if np.isnan(last) else format_date(last), "warning": warning}


def _format_moment(moment: TimeBound | None) -> str:
    if isinstance(moment, timedelta):
        return _format_duration(moment.total_seconds())
    return str(moment)


def _format_duration(seconds: float) -> str:
    return str(_DURATION.dump_python(timedelta(seconds=round(seconds)), mode="json"))
