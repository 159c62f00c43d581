"""The cached inputs of the clustering methods: distances, neighbors and sample weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.neighbor_search import search_matrix
from simfuse.core.fusion.sampling import (
    compute_certainty_weights,
    compute_unshared_bounds,
    find_comparable_objects,
    get_filled_matrix,
    sample_objects,
    select_landmarks,
)
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.jit import kernel

UNPLACED = -1
VOTER_COUNT = 10  # the number of neighbors that determine an object's certainty

_SAMPLE_SIZE = 4000


@dataclass(frozen=True)
class ClusteringInputs:
    """The cached inputs of one fit. All indices refer to `fusion.ids`.

    No matrix has more than `max_matrix_objects` rows and columns.
    """

    fusion: Fusion
    max_matrix_objects: int
    neighbor_count: int
    raise_if_cancelled: Callable[[], None]

    @locked_cached_property
    def members(self) -> Indices:
        """The indices of the objects that have comparable data."""
        return find_comparable_objects(self.fusion)

    @locked_cached_property
    def sample(self) -> Indices:
        """The sorted indices that `matrix` covers: all `members`, if they are within the limit."""
        if len(self.members) <= self.max_matrix_objects:
            return self.members
        return sample_objects(
            self.fusion.cohort, self.members, min(_SAMPLE_SIZE, self.max_matrix_objects)
        )

    @locked_cached_property
    def matrix(self) -> Distances:
        """The distances among `sample`, with nulls imputed."""
        return get_filled_matrix(self.fusion, self.fusion.rank_by, self.sample, self.sample)

    @locked_cached_property
    def weights(self) -> Floats:
        """Each object's sample weight: 1 minus its mean uncertainty."""
        return compute_certainty_weights(self.fusion, self.fusion.all_indices)

    @locked_cached_property
    def to_landmarks(self) -> Distances:
        """The distances to the landmarks, with shape (object_count, landmark_count)."""
        return self.compute_distances(select_landmarks(self.fusion), self.fusion.all_indices).T

    @locked_cached_property
    def neighbors(self) -> Indices:
        """Neighbor indices with shape (object_count, neighbor_count), padded with -1.

        They are read from `matrix`, except in rows that could include a pair with no shared data.
        """
        all_indices, k = self.fusion.all_indices, self.neighbor_count
        if len(self.sample) < len(all_indices):
            return self.fusion.find_neighbors(all_indices, k)
        nearest = search_matrix(self.matrix, k)
        ambiguous_rows = np.flatnonzero(
            nearest.distances[:, -1] >= compute_unshared_bounds(self.fusion)
        )
        nearest.indices[ambiguous_rows] = self.fusion.find_neighbors(ambiguous_rows, k)
        return nearest.indices

    def get_weights(self, indices: Indices, uncertainty: bool) -> Floats:
        """Return the weights at `indices`, or ones unless `uncertainty`."""
        return self.weights[indices] if uncertainty else np.ones(len(indices))

    def compute_distances(self, rows: Indices, columns: Indices) -> Distances:
        """Return the distances of `rows` to `columns`, from `matrix` if it covers all objects."""
        if len(self.sample) < len(self.fusion.ids):
            return get_filled_matrix(self.fusion, self.fusion.rank_by, rows, columns)
        return self.matrix.take(rows, axis=0).take(columns, axis=1)

    def get_submatrix(self, indices: Indices) -> Distances:
        """Return the distances among `indices`, a subset of `sample`. Do not modify them."""
        if len(indices) == len(self.sample):
            return self.matrix
        out = np.empty((len(indices), len(indices)), np.float32)
        _gather_submatrix(self.matrix, np.searchsorted(self.sample, indices).astype(np.uint32), out)
        return out

    def build_graph(self, members: Indices, edge_count: int) -> Any:
        """Return a symmetric sparse matrix linking each member to its `edge_count` nearest ones."""
        size = len(members)
        # The extra last entry maps the neighbor lists' padding, -1, to itself.
        member_indices = np.full(len(self.fusion.ids) + 1, -1)
        member_indices[members] = np.arange(size)
        neighbor_indices = member_indices[self.neighbors[members]]
        keep_mask = (neighbor_indices >= 0) & ((neighbor_indices >= 0).cumsum(axis=1) <= edge_count)
        pairs = np.nonzero(keep_mask)[0], neighbor_indices[keep_mask]
        graph = csr_array((np.full(len(pairs[0]), 0.5), pairs), shape=(size, size))
        return graph + graph.T

    def find_voters(self) -> Indices:
        """Return each object's nearest neighbors; among `sample`, if others need a full search."""
        if len(self.sample) == len(self.members) or self.fusion.store != "none":
            return self.neighbors[:, :VOTER_COUNT]
        return self.fusion.find_neighbors(
            self.fusion.all_indices, VOTER_COUNT, candidates=self.sample
        )


@kernel
def _gather_submatrix(matrix: Distances, indices: NDArray[np.uint32], out: Distances) -> None:
    """Copy the rows and columns `indices` (count,) of `matrix` to `out` (count, count)."""
    for row in range(len(indices)):
        source, target = matrix[indices[row]], out[row]
        for column in range(len(indices)):
            target[column] = source[indices[column]]
