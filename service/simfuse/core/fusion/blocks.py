"""Compute the distances of a table of pairs, one cache-sized block at a time.

`compute_raw_distances` is the only caller of a measure's kernel. Shapes are written as index lists:
`scaled[element, row, column]` has the shape (element_count, row_count, column_count).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simfuse.core.elements.measure import Measure
from simfuse.core.fusion.combine import (
    ABSENT,
    PLANES,
    Block,
    Imputation,
    Matrix,
    fuse_scaled_distances,
    scale_in_place,
)
from simfuse.core.fusion.snapshot import MIN_DEFAULT_WEIGHT, Snapshot
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.caching import locked_cached_property

BLOCK_ROWS = 64  # enough rows to amortize a measure's preparation of the columns
MAX_BLOCK_VALUES = 6 * 2**20  # raw distances in memory at a time, over all elements
MAX_BLOCK_PAIRS = 2**17
# One core's time to scale and fuse one element of one pair. It sizes the work and affects no value.
ELEMENT_PAIR_SECONDS = 2e-9


def compute_raw_distances[Packed](
    measure: Measure[Packed],
    row_values: Packed,
    rows: Indices,
    column_values: Packed,
    columns: Indices,
    out: Distances | None = None,
) -> Distances:
    """Return the unscaled `distances[row, column]` of `row_values[rows]` to the `columns`.

    They are written to `out`, which must be C-contiguous, or else to a new array.
    """
    if out is None:
        out = np.empty((len(rows), len(columns)), np.float32)
    measure.compute_distances(row_values, rows, column_values, columns, out)
    return out


def compute_raw_block(
    row_objects: Snapshot, rows: Indices, column_objects: Snapshot, columns: Indices, out: Distances
) -> None:
    """Write the unscaled distances of all elements to `out[element, row, column]`."""
    for measure, row_values, column_values, plane in zip(
        row_objects.measures.values(), row_objects.packed, column_objects.packed, out, strict=True
    ):
        compute_raw_distances(measure, row_values, rows, column_values, columns, plane)


def iterate_tiles(row_count: int, column_count: int, depth: int) -> Iterator[tuple[slice, slice]]:
    """Yield row and column slices that cover a table, sized for `depth` values per pair."""
    pair_count = max(1, min(MAX_BLOCK_PAIRS, MAX_BLOCK_VALUES // depth))
    height = min(row_count, max(BLOCK_ROWS, pair_count // max(column_count, 1))) or 1
    tiles_per_row = -(-column_count * height // pair_count) or 1
    width = -(-column_count // tiles_per_row) or 1
    for top in range(0, row_count, height):
        row_slice = slice(top, min(top + height, row_count))
        for left in range(0, column_count, width):
            yield row_slice, slice(left, min(left + width, column_count))


def iterate_buffered_tiles(
    row_count: int, column_count: int, depth: int
) -> Iterator[tuple[slice, slice, Distances]]:
    """Yield each tile with a `buffer[depth, row, column]`, whose memory the next tile reuses."""
    buffer = np.empty(0, np.float32)
    for row_slice, column_slice in iterate_tiles(row_count, column_count, depth):
        shape = (depth, row_slice.stop - row_slice.start, column_slice.stop - column_slice.start)
        size = math.prod(shape)
        buffer = buffer if len(buffer) >= size else np.empty(size, np.float32)
        yield row_slice, column_slice, buffer[:size].reshape(shape)


def iterate_lower_triangle(start: int, stop: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield the rows `start:stop` in batches, each with the columns up to its last row."""
    for top in range(start, stop, BLOCK_ROWS):
        bottom = min(top + BLOCK_ROWS, stop)
        yield np.arange(top, bottom), np.arange(bottom)


class BlockParameters(NamedTuple):
    """The fitted values that turn raw distances into fused ones. The arrays are by element.

    `get_object_means` returns `means[element, object]` of new objects, or of the cohort for None.
    It is None under `missing_fill: cohort_mean`.
    """

    scales: Distances
    cohort_means: Distances
    weights: Distances
    get_object_means: Callable[[Snapshot | None], Distances] | None


@dataclass(frozen=True)
class BlockSource:
    """Computes a fusion's distances. `StoredBlockSource` reads them where they are stored.

    `columns` index `snapshot`. `rows` index `new` if it is given, and otherwise `snapshot`.
    """

    snapshot: Snapshot
    parameters: BlockParameters

    def fill_block(
        self, rows: Indices, columns: Indices, out: Distances, new: Snapshot | None = None
    ) -> None:
        """Write `PLANES` to `out[plane, row, column]`, then the elements if `out` has room."""
        for row_slice, column_slice, block in self.iterate_blocks(rows, columns, new):
            out[: len(PLANES), row_slice, column_slice] = block.planes
            if len(out) > len(PLANES):
                out[len(PLANES) :, row_slice, column_slice] = block.elements

    def get_matrix(
        self, name: Matrix, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Distances:
        """Return `values[row, column]` of the matrix `name`."""
        out = np.empty((len(rows), len(columns)), np.float32)
        for row_slice, column_slice, block in self.iterate_blocks(rows, columns, new):
            out[row_slice, column_slice] = block[name]
        return out

    def get_element_distances(
        self, index: int, rows: Indices, columns: Indices, new: Snapshot | None, *, raw: bool
    ) -> Distances:
        """Return `distances[row, column]` of the element at `index`, scaled unless `raw`."""
        measure = list(self.snapshot.measures.values())[index]
        row_values = (new or self.snapshot).packed[index]
        column_values = self.snapshot.packed[index]
        out = np.empty((len(rows), len(columns)), np.float32)
        for row_slice, column_slice in iterate_tiles(len(rows), len(columns), depth=1):
            out[row_slice, column_slice] = compute_raw_distances(
                measure, row_values, rows[row_slice], column_values, columns[column_slice]
            )
        if not raw:
            scales = self.parameters.scales[index:]
            scale_in_place(out.reshape(1, -1), scales, self.snapshot.spec.has_soft_scale)
        return out

    def can_read_fused(self, rows: Indices, columns: Indices, new: Snapshot | None = None) -> bool:
        """Return whether the fused values of these pairs are read, not computed."""
        return False

    def iterate_blocks(
        self, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Iterator[tuple[slice, slice, Block]]:
        """Yield the fused blocks that cover the table. Each overwrites the previous one."""
        for row_slice, column_slice, scaled in self.iterate_scaled_blocks(rows, columns, new):
            block = self.fuse_block(scaled, rows[row_slice], columns[column_slice], new)
            yield row_slice, column_slice, block

    def iterate_scaled_blocks(
        self, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Iterator[tuple[slice, slice, Distances]]:
        """Yield `scaled[element, row, column]` by tile. Each overwrites the previous one."""
        snapshot, scales = self.snapshot, self.parameters.scales
        tiles = iterate_buffered_tiles(len(rows), len(columns), len(scales))
        for row_slice, column_slice, out in tiles:
            tile_rows, tile_columns = rows[row_slice], columns[column_slice]
            compute_raw_block(new or snapshot, tile_rows, snapshot, tile_columns, out)
            scale_in_place(out.reshape(len(scales), -1), scales, snapshot.spec.has_soft_scale)
            yield row_slice, column_slice, out

    def fuse_block(
        self, scaled: Distances, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Block:
        """Fuse `scaled[element, row, column]` with this source's weights."""
        planes = np.empty((len(PLANES), len(rows), len(columns)), np.float32)
        self_indices = np.full(len(rows), -1) if new else rows
        weights, imputation = self.parameters.weights, self.build_imputation(rows, columns, new)
        fuse_scaled_distances(
            scaled, weights, self._coverages, imputation, self_indices, columns, planes
        )
        return Block(planes, scaled)

    def build_imputation(
        self, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Imputation:
        """Gather the means and presences that `expected` needs for these pairs."""
        field_bits = (new or self.snapshot).field_bits
        presences = np.empty((len(field_bits), len(rows) * len(columns)), np.float32)
        for (index, bits), out in zip(field_bits.items(), presences, strict=True):
            column_bits = self.snapshot.field_bits[index]
            bits.compute_presence(rows, column_bits, columns, out.reshape(len(rows), len(columns)))
        row_means, column_means = self._gather_means(rows, new), self._gather_means(columns)
        return Imputation(
            self.parameters.cohort_means, row_means, column_means, self._presence_indices, presences
        )

    def _gather_means(self, indices: Indices, new: Snapshot | None = None) -> Distances:
        """Return `means[element, n]` of the objects at `indices` in `new`, or in the cohort."""
        if self.parameters.get_object_means is None:
            return np.full((len(self.snapshot.measures), len(indices)), ABSENT)
        return self.parameters.get_object_means(new).take(indices, axis=1)

    @locked_cached_property
    def _coverages(self) -> Distances:
        coverages = [self.snapshot.coverages.get(name, 1) for name in self.snapshot.measures]
        return np.array(coverages, np.float32).clip(min=MIN_DEFAULT_WEIGHT)

    @locked_cached_property
    def _presence_indices(self) -> Indices:
        indices = np.full(len(self.snapshot.measures), -1)
        indices[list(self.snapshot.field_bits)] = np.arange(len(self.snapshot.field_bits))
        return indices
