"""Read a fusion's band files through memory mappings.

A mapping keeps no file descriptor open, and survives the deletion of its file.
"""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any, Self, override
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from simfuse.core.fusion.band_layout import (
    NEIGHBOR_DTYPE,
    STORED_NEIGHBOR_COUNT,
    BandLayout,
    get_band_path,
)
from simfuse.core.fusion.blocks import BlockParameters, BlockSource, iterate_buffered_tiles
from simfuse.core.fusion.combine import PLANES, Matrix, compute_uncertainty
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.utils.array_types import Distances, Indices, Mask
from simfuse.core.utils.jit import kernel
from simfuse.errors import NotFound

MAX_MAPPING_COUNT = 32_000  # half of Linux's default vm.max_map_count
MAX_COLUMN_STRIDE = 16  # if fewer than one in so many columns is requested, computing is faster
TRANSPOSE_BATCH_SIZE = 16  # columns: one cache line of each output row

_caches: WeakSet[MappingCache] = WeakSet()
_caches_lock = Lock()


class MappingCache:
    """One fusion's mapped bands. All caches are emptied at `MAX_MAPPING_COUNT` mappings in all."""

    def __init__(self) -> None:
        self.arrays: dict[int, NDArray[Any]] = {}

    def map_band(self, band_index: int, path: Path) -> NDArray[Any]:
        """Map the file at `path`, and cache its array under `band_index`."""
        array = _map_array(path)
        with _caches_lock:
            _caches.add(self)
            if sum(len(cache.arrays) for cache in _caches) >= MAX_MAPPING_COUNT:
                for cache in _caches:
                    cache.arrays.clear()
            self.arrays[band_index] = array
        return array


def _map_array(path: Path) -> NDArray[Any]:
    """Map a `.npy` file. `np.load` would keep a file descriptor open for each mapping."""
    header = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return np.ndarray(header.shape, header.dtype, buffer, header.offset, header.strides)


@dataclass(frozen=True)
class BandReader:
    """The band files in `directory`. Implements `fusion.StoredBands`.

    `file_indices` has each object's row in the files, which may still hold erased objects.
    """

    directory: Path
    layout: BandLayout
    file_indices: Indices
    _mappings: MappingCache = field(default_factory=MappingCache)

    def select_objects(self, keep_mask: Mask) -> Self:
        """Return a reader of the objects in `keep_mask` that shares this one's mappings."""
        return replace(self, file_indices=self.file_indices[keep_mask])

    def map_files(self) -> None:
        """Map the files now, so that reads and streams survive their deletion."""
        for band_index in range(min(len(self.layout.edges) - 1, MAX_MAPPING_COUNT // 2)):
            self._mappings.map_band(band_index, get_band_path(self.directory, band_index))

    def create_block_source(self, snapshot: Snapshot, parameters: BlockParameters) -> BlockSource:
        """Return a source that reads these bands and computes what they lack."""
        return StoredBlockSource(snapshot, parameters, self)

    def read_planes(
        self, rows: Indices, columns: Indices, planes: Sequence[int], out: Distances
    ) -> None:
        """Copy these pairs of the stored `planes` to `out[plane, row, column]`."""
        rows, columns = self.file_indices[rows], self.file_indices[columns]
        for band_index, start, stop, row_mask in self._iterate_bands(rows):
            band_columns = np.flatnonzero((columns >= start) & (columns < stop))
            if row_mask.any() or (len(band_columns) and rows.min() < start):
                for plane, out_plane in zip(planes, out, strict=True):
                    band = self._get_band(band_index)[plane]
                    _gather_pairs(band, start, rows, columns, band_columns, out_plane)

    def read_neighbor_lists(self, rows: Indices) -> NeighborLists:
        """Return the stored lists of `rows`. They are exact, but shorter after an erasure."""
        file_rows = self.file_indices[rows]
        lists = np.empty((len(rows), STORED_NEIGHBOR_COUNT), NEIGHBOR_DTYPE)
        for band_index, start, _, row_mask in self._iterate_bands(file_rows):
            if row_mask.any():
                lists[row_mask] = self._get_band(band_index)[file_rows[row_mask] - start]
        cohort_indices = np.full(self.layout.edges[-1] + 1, -1)  # the last entry maps the padding
        cohort_indices[self.file_indices] = np.arange(len(self.file_indices))
        return NeighborLists(cohort_indices[lists["position"]], lists["distance"]).compact_rows()

    def _iterate_bands(self, file_rows: Indices) -> Iterator[tuple[int, int, int, Mask]]:
        """Yield each band's index, its range of rows, and which of `file_rows` lie in it."""
        for band_index, (start, stop) in enumerate(pairwise(self.layout.edges)):
            yield band_index, start, stop, (file_rows >= start) & (file_rows < stop)

    def _get_band(self, band_index: int) -> NDArray[Any]:
        if (band := self._mappings.arrays.get(band_index)) is not None:
            return band
        try:
            return self._mappings.map_band(band_index, get_band_path(self.directory, band_index))
        except FileNotFoundError:  # only in a process with more than MAX_MAPPING_COUNT bands
            raise NotFound("The fusion was deleted or rewritten during this request.") from None


@dataclass(frozen=True)
class StoredBlockSource(BlockSource):
    """Reads the values that `reader` stores, where that is faster than computing them."""

    reader: BandReader

    @override
    def fill_block(
        self, rows: Indices, columns: Indices, out: Distances, new: Snapshot | None = None
    ) -> None:
        has_all_planes = len(out) == len(PLANES) or self.reader.layout.has_elements
        if has_all_planes and self.can_read_fused(rows, columns, new):
            self.reader.read_planes(rows, columns, range(len(out)), out)
        else:
            super().fill_block(rows, columns, out, new)

    @override
    def get_matrix(
        self, name: Matrix, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Distances:
        if not self.can_read_fused(rows, columns, new):
            return super().get_matrix(name, rows, columns, new)
        if name == "uncertainty":
            ufm, dfm = self.get_matrix("ufm", rows, columns), self.get_matrix("dfm", rows, columns)
            return compute_uncertainty(ufm, dfm)
        return self._read_plane(PLANES.index(name), rows, columns)

    @override
    def get_element_distances(
        self, index: int, rows: Indices, columns: Indices, new: Snapshot | None, *, raw: bool
    ) -> Distances:
        layout = self.reader.layout
        if not raw and layout.has_elements and _is_reading_faster(rows, columns, new):
            return self._read_plane(layout.fused_plane_count + index, rows, columns)
        return super().get_element_distances(index, rows, columns, new, raw=raw)

    @override
    def can_read_fused(self, rows: Indices, columns: Indices, new: Snapshot | None = None) -> bool:
        return self.reader.layout.fused_plane_count > 0 and _is_reading_faster(rows, columns, new)

    @override
    def iterate_scaled_blocks(
        self, rows: Indices, columns: Indices, new: Snapshot | None = None
    ) -> Iterator[tuple[slice, slice, Distances]]:
        if self.reader.layout.unfused and _is_reading_faster(rows, columns, new):
            return self.read_scaled_blocks(range(len(self.snapshot.measures)), rows, columns)
        return super().iterate_scaled_blocks(rows, columns, new)

    def read_scaled_blocks(
        self, element_indices: Sequence[int], rows: Indices, columns: Indices
    ) -> Iterator[tuple[slice, slice, Distances]]:
        """Yield the stored `scaled[element, row, column]` by tile, in one reused buffer."""
        planes = [self.reader.layout.fused_plane_count + index for index in element_indices]
        tiles = iterate_buffered_tiles(len(rows), len(columns), len(planes))
        for row_slice, column_slice, out in tiles:
            self.reader.read_planes(rows[row_slice], columns[column_slice], planes, out)
            yield row_slice, column_slice, out

    def _read_plane(self, plane: int, rows: Indices, columns: Indices) -> Distances:
        out = np.empty((len(rows), len(columns)), np.float32)
        self.reader.read_planes(rows, columns, [plane], out[None])
        return out


def _is_reading_faster(rows: Indices, columns: Indices, new: Snapshot | None) -> bool:
    """Return whether these pairs are stored, and dense enough to justify reading whole rows."""
    if new is not None or not len(rows) or not len(columns):
        return False
    return bool(MAX_COLUMN_STRIDE * len(columns) > columns.max())


@kernel
def _gather_pairs(
    band: Distances,
    start: int,
    rows: Indices,
    columns: Indices,
    band_columns: Indices,
    out: Distances,
) -> None:
    """Copy the pairs that `band[row - start, column]` holds to `out[row, column]`.

    Those are the band's own rows and, transposed, the pairs of earlier rows with
    `columns[band_columns]`, which are the columns in the band's range of rows.
    """
    stop, first_column, contiguous_count = start + len(band), columns[0], 0
    while (
        contiguous_count < len(columns)
        and columns[contiguous_count] == first_column + contiguous_count < stop
    ):
        contiguous_count += 1
    for row in range(len(rows)):
        if start <= rows[row] < stop:
            source, target = band[rows[row] - start], out[row]
            for n in range(contiguous_count):  # a vectorized copy
                target[n] = source[np.uintp(first_column + n)]
            for n in range(contiguous_count, len(columns)):
                if columns[n] < stop:
                    target[n] = source[np.uintp(columns[n])]
    for left in range(0, len(band_columns), TRANSPOSE_BATCH_SIZE):
        for row in range(len(rows)):
            if rows[row] < start:
                for n in range(left, min(left + TRANSPOSE_BATCH_SIZE, len(band_columns))):
                    column = np.uintp(band_columns[n])
                    out[row, column] = band[np.uintp(columns[column] - start), np.uintp(rows[row])]
