"""Lists of each row's k nearest columns, updated from blocks of distances."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.jit import inlined, kernel

_CHUNK_SIZE = 64


@dataclass(frozen=True)
class NeighborLists:
    """Neighbor lists of shape (row_count, k), sorted by distance and then by index.

    A row with fewer than k neighbors is padded with the index -1.
    """

    indices: Indices
    distances: Distances

    @classmethod
    def create_empty(cls, row_count: int, k: int) -> Self:
        """Return lists that hold only padding."""
        shape = (row_count, k)
        return cls(np.full(shape, -1, np.intp), np.full(shape, np.inf, np.float32))

    def compact_rows(self) -> Self:
        """Return a copy in which the entries with index -1 are at the ends of their rows."""
        compacted = self.create_empty(*self.indices.shape)
        distances = np.ascontiguousarray(self.distances)
        _compact_lists(self.indices, distances, compacted.indices, compacted.distances)
        return compacted

    def push_candidates(
        self,
        row_slice: slice,
        columns: Indices,
        distances: Distances,
        fm: Distances,
        self_indices: Indices,
    ) -> None:
        """Merge the block `distances[row, column]` into the lists at `row_slice`.

        A pair is skipped if its `fm` is NaN, or if its column is the row's entry in `self_indices`.
        """
        indices, list_distances = self.indices[row_slice], self.distances[row_slice]
        _push_candidates(indices, list_distances, columns, distances, fm, self_indices[row_slice])


@kernel
def _compact_lists(
    indices: Indices, distances: Distances, out_indices: Indices, out_distances: Distances
) -> None:
    """Copy each row's entries with an index >= 0 to the start of the output row, in order.

    All arrays have shape (row_count, k). The remaining output entries are not modified.
    """
    for row in range(len(indices)):
        count = 0
        for rank in range(indices.shape[1]):
            if indices[row, rank] >= 0:
                out_indices[row, count] = indices[row, rank]
                out_distances[row, count] = distances[row, rank]
                count += 1


@kernel
def _push_candidates(
    list_indices: Indices,
    list_distances: Distances,
    columns: Indices,
    distances: Distances,
    fm: Distances,
    self_indices: Indices,
) -> None:
    """Update the lists, of shape (row_count, k), from arrays of shape (row_count, column_count).

    Most chunks of columns hold no candidate, which a first, vectorized pass detects.
    """
    for row in range(len(list_indices)):
        row_indices, row_distances = list_indices[row], list_distances[row]
        for start in range(0, len(columns), _CHUNK_SIZE):
            chunk = distances[row, start : start + _CHUNK_SIZE]
            max_distance, has_candidate = row_distances[-1], False
            for n in range(len(chunk)):
                has_candidate |= chunk[n] <= max_distance
            for n in range(len(chunk) if has_candidate else 0):
                if chunk[n] <= max_distance:
                    column = columns[start + n]
                    if column != self_indices[row] and not np.isnan(fm[row, start + n]):
                        _insert_sorted(row_indices, row_distances, column, chunk[n])
                        max_distance = row_distances[-1]


@inlined
def _insert_sorted(
    indices: Indices, distances: Distances, column: int, distance: np.float32
) -> None:
    """Insert into one list of shape (k,), given that `distance <= distances[-1]`."""
    rank = len(indices) - 1
    if distance < distances[rank] or not 0 <= indices[rank] < column:
        while rank > 0 and (
            distances[rank - 1] > distance
            or (distances[rank - 1] == distance and not 0 <= indices[rank - 1] < column)
        ):
            distances[rank], indices[rank] = distances[rank - 1], indices[rank - 1]
            rank -= 1
        distances[rank], indices[rank] = distance, column
