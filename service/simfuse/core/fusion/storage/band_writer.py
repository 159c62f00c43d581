"""Compute one band of a fusion's stored values, reusing those of a previous fusion if possible."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simfuse.core.fusion.band_layout import (
    GUARANTEED_NEIGHBOR_COUNT,
    NEIGHBOR_DTYPE,
    STORED_NEIGHBOR_COUNT,
    BandLayout,
)
from simfuse.core.fusion.blocks import BLOCK_ROWS, iterate_lower_triangle
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.neighbor_search import (
    iterate_ranking_blocks,
    search_neighbors,
    search_top_k,
)
from simfuse.core.fusion.storage.band_reader import StoredBlockSource
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.utils.array_types import Distances, Indices

SEARCH_BATCH_SIZE = 4 * BLOCK_ROWS


@dataclass(frozen=True)
class ReuseSource:
    """A previous fusion on the same scales.

    `indices` has each unchanged object's index in it, and -1 for an added or changed object.
    """

    fusion: Fusion
    indices: Indices


def compute_band(
    fusion: Fusion,
    layout: BandLayout,
    band_index: int,
    previous: ReuseSource | None = None,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> NDArray[Any]:
    """Return the content of one band file. `raise_if_cancelled` runs between batches of rows."""
    start, stop = layout.edges[band_index : band_index + 2]
    if layout.store == "neighbors":
        return _compute_neighbor_band(fusion, np.arange(start, stop), previous, raise_if_cancelled)
    out = np.empty((layout.count_planes(len(fusion.scales)), stop - start, stop), np.float32)
    if previous and (
        _can_copy_fused(previous.fusion, fusion, layout) or previous.fusion.layout.has_elements
    ):
        _copy_unchanged_pairs(fusion, layout, np.arange(start, stop), previous, out)
        _compute_changed_pairs(fusion, layout, np.arange(start, stop), previous, out)
        return out
    for rows, columns in iterate_lower_triangle(start, stop):
        raise_if_cancelled()
        top, bottom = rows[0] - start, rows[-1] + 1 - start
        _fill_planes(fusion, layout, rows, columns, out[:, top:bottom, : len(columns)])
        transposed = out[:, top:bottom, start : start + top].transpose(0, 2, 1)
        out[:, :top, start + top : start + bottom] = transposed
    return out


def _fill_planes(
    fusion: Fusion, layout: BandLayout, rows: Indices, columns: Indices, out: Distances
) -> None:
    if layout.unfused:
        for row_slice, column_slice, scaled in fusion.blocks.iterate_scaled_blocks(rows, columns):
            out[:, row_slice, column_slice] = scaled
    else:
        fusion.blocks.fill_block(rows, columns, out)


def _can_copy_fused(previous: Fusion, fusion: Fusion, layout: BandLayout) -> bool:
    """Return whether `layout` needs only fused planes, and `previous` stores the same ones."""
    has_required_planes = previous.layout.fused_plane_count > 0 and not layout.has_elements
    return has_required_planes and previous.weights == fusion.weights


def _copy_unchanged_pairs(
    fusion: Fusion, layout: BandLayout, rows: Indices, previous: ReuseSource, out: Distances
) -> None:
    """Fill `out[plane, row, column]` from `previous`, fusing its elements again if necessary."""
    columns, fused_count = np.arange(out.shape[2]), layout.fused_plane_count
    # A changed object takes its predecessor's index, so that whole rows are copied at once.
    indices = np.maximum.accumulate(previous.indices[columns].clip(min=0))
    source = previous.fusion.blocks
    if _can_copy_fused(previous.fusion, fusion, layout):
        source.fill_block(indices[rows], indices, out)
        return
    assert isinstance(source, StoredBlockSource)
    element_indices = [previous.fusion.get_element_index(name) for name in fusion.scales]
    tiles = source.read_scaled_blocks(element_indices, indices[rows], indices)
    for row_slice, column_slice, scaled in tiles:
        if fused_count:
            block = fusion.blocks.fuse_block(scaled, rows[row_slice], columns[column_slice])
            out[:fused_count, row_slice, column_slice] = block.planes
        out[fused_count:, row_slice, column_slice] = scaled[: len(out) - fused_count]


def _compute_changed_pairs(
    fusion: Fusion, layout: BandLayout, rows: Indices, previous: ReuseSource, out: Distances
) -> None:
    """Overwrite the rows and columns of changed objects in `out[plane, row, column]`."""
    columns = np.arange(out.shape[2])
    changed = np.flatnonzero(previous.indices[columns] < 0)
    before_band, in_band = changed[changed < rows[0]], changed[changed >= rows[0]]
    values = np.empty((len(out), len(before_band), len(rows)), np.float32)
    _fill_planes(fusion, layout, before_band, rows, values)
    out[:, :, before_band] = values.transpose(0, 2, 1)
    values = np.empty((len(out), len(in_band), len(columns)), np.float32)
    _fill_planes(fusion, layout, in_band, columns, values)
    out[:, in_band - rows[0]] = values
    out[:, :, in_band] = values[:, :, rows[0] :].transpose(0, 2, 1)


def _compute_neighbor_band(
    fusion: Fusion,
    rows: Indices,
    previous: ReuseSource | None,
    raise_if_cancelled: Callable[[], None],
) -> NDArray[Any]:
    neighbors = NeighborLists.create_empty(len(rows), STORED_NEIGHBOR_COUNT)
    if (
        previous
        and previous.fusion.store == "neighbors"
        and previous.fusion.weights == fusion.weights
    ):
        neighbors = _update_previous_lists(fusion, rows, previous)
    incomplete = np.flatnonzero(neighbors.indices[:, GUARANTEED_NEIGHBOR_COUNT - 1] < 0)
    for start in range(0, len(incomplete), SEARCH_BATCH_SIZE):
        raise_if_cancelled()
        batch = incomplete[start : start + SEARCH_BATCH_SIZE]
        lists = search_neighbors(fusion.blocks, rows[batch], STORED_NEIGHBOR_COUNT)
        neighbors.indices[batch], neighbors.distances[batch] = lists.indices, lists.distances
    records = np.empty(neighbors.indices.shape, NEIGHBOR_DTYPE)
    records["position"], records["distance"] = neighbors.indices, neighbors.distances
    return records


def _update_previous_lists(fusion: Fusion, rows: Indices, previous: ReuseSource) -> NeighborLists:
    """Rank the changed objects into the previous lists, and keep each list's exact prefix."""
    assert previous.fusion.bands is not None
    is_unchanged = previous.indices >= 0
    current_indices = np.full(len(previous.fusion.ids) + 1, -1)
    current_indices[previous.indices[is_unchanged]] = np.flatnonzero(is_unchanged)
    stored = previous.fusion.bands.read_neighbor_lists(previous.indices[rows].clip(min=0))
    # An unlisted object may lie at the distance of the last listed one, but no nearer.
    bounds = np.where(stored.indices >= 0, stored.distances, -np.inf).max(axis=1, keepdims=True)
    neighbors = NeighborLists(current_indices[stored.indices], stored.distances).compact_rows()
    changed = np.flatnonzero(~is_unchanged)
    search_top_k(iterate_ranking_blocks(fusion.blocks, rows, changed), changed, rows, [neighbors])
    is_exact = (neighbors.distances < bounds) & is_unchanged[rows, None]
    return NeighborLists(
        np.where(is_exact, neighbors.indices, -1), neighbors.distances
    ).compact_rows()
