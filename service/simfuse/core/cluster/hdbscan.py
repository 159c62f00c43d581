"""HDBSCAN on a float32 matrix, and the reach of each of its clusters.

The method needs only a minimum spanning tree of the matrix. That is built here, because
scikit-learn would make two float64 copies of the matrix for each cluster selection method.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy.sparse import csr_matrix
lazy from sklearn.cluster import HDBSCAN

from simfuse.core.cluster.inputs import UNPLACED, VOTER_COUNT
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import kernel

_ROW_BATCH_SIZE = 64
_MIN_EDGE_LENGTH = 1e-30  # a sparse matrix would treat 0 as no edge


def find_dense_clusters(
    matrix: Distances, *, min_cluster_size: int, min_samples: int
) -> list[Indices]:
    """Return two labelings of the symmetric `matrix`: by excess of mass, and by leaves."""
    all_indices = np.arange(len(matrix))
    insertion_steps, lengths = _build_spanning_tree(
        matrix, _compute_neighbor_distances(matrix, all_indices, min_samples - 1)
    )
    # A path in insertion order splits as the tree does, and breaks ties as scikit-learn does.
    edges = lengths.astype(np.float64).clip(_MIN_EDGE_LENGTH), (all_indices[:-1], all_indices[1:])
    tree = csr_matrix(edges, shape=matrix.shape)
    labelings = (
        HDBSCAN(
            min_cluster_size,
            min_samples=1,  # the lengths account for `min_samples` already
            cluster_selection_method=selection,
            metric="precomputed",
            copy=False,
        ).fit_predict(tree + tree.T)
        for selection in ("eom", "leaf")
    )
    return [np.asarray(labels, np.intp)[insertion_steps].clip(UNPLACED) for labels in labelings]


def assign_border_points(matrix: Distances, core_labels: Indices) -> Indices:
    """Assign each noise point to its nearest cluster if it is within that cluster's reach.

    HDBSCAN labels the borders of adjacent clusters as noise.
    """
    noise, placed = np.flatnonzero(core_labels == UNPLACED), np.flatnonzero(core_labels != UNPLACED)
    if not (len(noise) and len(placed)):
        return core_labels
    nearest = placed[
        np.concatenate(
            [batch.argmin(axis=1) for batch in _iterate_row_batches(matrix, noise, placed)]
        )
    ]
    is_within_reach = (
        matrix[noise, nearest] <= compute_reach(matrix, core_labels)[core_labels[nearest]]
    )
    labels = core_labels.copy()
    labels[noise[is_within_reach]] = core_labels[nearest[is_within_reach]]
    return labels


def compute_reach(matrix: Distances, labels: Indices) -> Floats:
    """Return, by cluster, the largest distance from a member to its `VOTER_COUNT`-th neighbor."""
    clusters = (np.flatnonzero(labels == cluster) for cluster in range(labels.max() + 1))
    max_distances = [
        _compute_neighbor_distances(matrix, members, min(VOTER_COUNT, len(members) - 1)).max()
        for members in clusters
    ]
    return np.array(max_distances, dtype=np.float64)


def _compute_neighbor_distances(matrix: Distances, members: Indices, rank: int) -> Distances:
    """Return each member's distance to the member at `rank`. Rank 0 is the member itself."""
    batches = _iterate_row_batches(matrix, members, members)
    return np.concatenate([np.partition(batch, rank, axis=1)[:, rank].copy() for batch in batches])


def _iterate_row_batches(matrix: Distances, rows: Indices, columns: Indices) -> Iterator[Distances]:
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        yield matrix[rows[start : start + _ROW_BATCH_SIZE]].take(columns, axis=1)


@kernel
def _build_spanning_tree(matrix: Distances, core_distances: Distances) -> tuple[Indices, Distances]:
    """Run Prim's algorithm from object 0 on the mutual reachability distances.

    `matrix` has shape (size, size). Returns the step at which each object is inserted (size,),
    and each step's edge length (size - 1,).
    """
    size, infinity = len(matrix), np.float32(np.inf)
    insertion_steps, lengths = np.zeros(size, np.intp), np.zeros(size - 1, np.float32)
    tree_distances, lower_bounds = np.full(size, infinity), core_distances.copy()
    newest = 0
    for step in range(size - 1):
        tree_distances[newest] = lower_bounds[newest] = infinity
        row, core = matrix[newest], core_distances[newest]
        for index in range(size):
            tree_distances[index] = min(
                max(max(row[index], core), lower_bounds[index]), tree_distances[index]
            )
        newest = int(tree_distances.argmin())
        insertion_steps[newest], lengths[step] = step + 1, tree_distances[newest]
    return insertion_steps, lengths
