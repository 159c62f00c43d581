"""Find each object's nearest neighbors. Every search goes through `search_top_k`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simfuse.core.fusion.blocks import BlockSource
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.utils.array_types import Distances, Indices, Mask

READ_BATCH_SIZE = 256  # rows of a stored matrix
LIST_BATCH_SIZE = 4096  # stored neighbor lists


class RankingBlock(NamedTuple):
    """The `distances[row, candidate]` that rank one tile, under one weighting of the elements.

    A pair whose `fm` is NaN shares no element, and its objects are not neighbors.
    """

    row_slice: slice
    column_slice: slice
    distances: Distances
    fm: Distances
    weighting_index: int = 0


def search_top_k(
    blocks: Iterable[RankingBlock],
    candidates: Indices,
    self_indices: Indices,
    out: Sequence[NeighborLists],
    get_candidate_mask: Callable[[RankingBlock], Mask] | None = None,
) -> None:
    """Merge the nearest candidates in `blocks` into the lists `out[weighting_index]`.

    Args:
        blocks: Tiles of the table of rows by candidates.
        candidates: The index to report for each column. The smaller index wins a tie.
        self_indices: Each row's own value in `candidates`, which is skipped, or -1.
        out: Lists of shape (row_count, k), either empty or from a search of other candidates.
        get_candidate_mask: Returns a block's `mask[row, candidate]`, False for a pair to skip.
    """
    for block in blocks:
        fm = block.fm
        if get_candidate_mask is not None:
            fm = np.where(get_candidate_mask(block), fm, np.nan)
        out[block.weighting_index].push_candidates(
            block.row_slice, candidates[block.column_slice], block.distances, fm, self_indices
        )


def iterate_ranking_blocks(
    source: BlockSource,
    rows: Indices,
    candidates: Indices,
    new: Snapshot | None = None,
    weightings: Sequence[BlockSource] = (),
) -> Iterator[RankingBlock]:
    """Yield the blocks that rank `candidates` for each of `rows`.

    `weightings` differ from `source` at most in their weights, and default to `source` alone. They
    share one computation of the elements' distances.
    """
    rank_by = source.snapshot.spec.rank_by
    weightings = weightings or [source]
    is_unweighted = len(weightings) == 1 and weightings[0] is source
    if is_unweighted and source.can_read_fused(rows, candidates, new):
        for start in range(0, len(rows), READ_BATCH_SIZE):
            row_slice = slice(start, start + READ_BATCH_SIZE)
            distances = source.get_matrix(rank_by, rows[row_slice], candidates)
            fm = source.get_matrix("fm", rows[row_slice], candidates)
            yield RankingBlock(row_slice, slice(None), distances, fm)
        return
    for row_slice, column_slice, scaled in source.iterate_scaled_blocks(rows, candidates, new):
        for index, weighting in enumerate(weightings):
            block = weighting.fuse_block(scaled, rows[row_slice], candidates[column_slice], new)
            yield RankingBlock(row_slice, column_slice, block[rank_by], block.fm, index)


def search_neighbors(
    source: BlockSource,
    rows: Indices,
    k: int,
    new: Snapshot | None = None,
    candidates: Indices | None = None,
) -> NeighborLists:
    """Return the `k` nearest of `candidates`, by default the whole cohort, for each of `rows`.

    No object is a neighbor of an object with the same id.
    """
    cohort, self_indices = source.snapshot.cohort, rows
    if candidates is None:
        candidates = np.arange(len(cohort))
    if new is not None:
        ids = (new.cohort.ids[row] for row in rows)
        self_indices = np.array([cohort.index_by_id.get(id_, -1) for id_ in ids], np.intp)
    neighbors = NeighborLists.create_empty(len(rows), k)
    blocks = iterate_ranking_blocks(source, rows, candidates, new)
    search_top_k(blocks, candidates, self_indices, [neighbors])
    return neighbors


def search_matrix(distances: Distances, k: int) -> NeighborLists:
    """Return each object's `k` nearest others in a square matrix."""
    indices = np.arange(len(distances))
    neighbors = NeighborLists.create_empty(len(distances), k)
    block = RankingBlock(slice(None), slice(None), distances, distances)
    search_top_k([block], indices, indices, [neighbors])
    return neighbors


def complete_stored_lists(
    source: BlockSource, read_lists: Callable[[Indices], NeighborLists], rows: Indices, k: int
) -> Indices:
    """Return `indices[row, rank]` from `read_lists`, searching where a list is shorter than `k`."""
    indices = np.empty((len(rows), k), np.intp)
    for start in range(0, len(rows), LIST_BATCH_SIZE):
        row_slice = slice(start, start + LIST_BATCH_SIZE)
        indices[row_slice] = read_lists(rows[row_slice]).indices[:, :k]
    is_incomplete = indices[:, -1] < 0
    indices[is_incomplete] = search_neighbors(source, rows[is_incomplete], k).indices
    return indices
