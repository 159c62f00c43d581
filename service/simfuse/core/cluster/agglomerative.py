"""Agglomerative clustering by nearest-neighbor chains (Benzécri, 1982; Murtagh, 1983).

A cluster is identified by its highest member index. Its row of distances is written once, when it
is formed, and its distance to a newer cluster is read from that cluster's row. So the matrix is
neither copied nor written by columns, which is where SciPy's `linkage` spends its time.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import kernel

Linkage = Literal["ward", "average", "complete", "single"]
_WARD, _AVERAGE, _COMPLETE, _SINGLE = range(4)


def cut_dendrogram(matrix: Distances, linkage: Linkage, k_values: Sequence[int]) -> list[Indices]:
    """Return, for each of `k_values`, the labels before the highest `k - 1` merges.

    `matrix` is symmetric. Of merges with equal heights, the later counts as higher.
    """
    absorbed, targets, heights = _compute_merges(matrix, get_args(Linkage).index(linkage))
    order, partitions = heights.argsort(kind="stable"), []
    for k in k_values:
        labels, applied = np.arange(len(matrix)), order[: len(matrix) - k]
        labels[absorbed[applied]] = targets[applied]
        while (labels != labels[labels]).any():
            labels = labels[labels]
        partitions.append(np.unique(labels, return_inverse=True)[1])
    return partitions


@kernel
def _compute_merges(matrix: Distances, linkage: int) -> tuple[Indices, Indices, Floats]:
    """Return each merge's absorbed cluster, surviving cluster and height, all (size - 1,)."""
    size = len(matrix)
    absorbed, targets = np.empty(size - 1, np.intp), np.empty(size - 1, np.intp)
    heights, sizes = np.empty(size - 1), np.ones(size)  # a size is 0 once its cluster is absorbed
    rows, row_by_cluster = np.empty((size // 2, size)), np.full(size, -1)
    free_rows, merged_clusters = list(range(size // 2 - 1, -1, -1)), np.empty(size // 2, np.intp)
    chain, chain_length, merged_count = np.empty(size, np.intp), 0, 0
    first_distances, second_distances = np.empty(size), np.empty(size)
    for merge in range(size - 1):
        if not chain_length:
            chain[0], chain_length = np.argmax(sizes > 0), 1
        while True:
            _read_cluster_distances(
                chain[chain_length - 1],
                matrix,
                rows,
                row_by_cluster,
                merged_clusters[:merged_count],
                sizes,
                first_distances,
            )
            nearest = first_distances.argmin()
            if (
                chain_length > 1
                and first_distances[chain[chain_length - 2]] <= first_distances[nearest]
            ):
                break
            chain[chain_length], chain_length = nearest, chain_length + 1
        first, second, chain_length = (
            chain[chain_length - 1],
            chain[chain_length - 2],
            chain_length - 2,
        )
        _read_cluster_distances(
            second,
            matrix,
            rows,
            row_by_cluster,
            merged_clusters[:merged_count],
            sizes,
            second_distances,
        )
        removed, survivor = min(first, second), max(first, second)
        absorbed[merge], targets[merge], heights[merge] = removed, survivor, first_distances[second]

        previous_count, merged_count = merged_count, 0
        for cluster in merged_clusters[:previous_count]:
            if cluster in (removed, survivor):
                free_rows.append(row_by_cluster[cluster])
            else:
                merged_clusters[merged_count], merged_count = cluster, merged_count + 1
        row_by_cluster[survivor], merged_clusters[merged_count], merged_count = (
            free_rows.pop(),
            survivor,
            merged_count + 1,
        )
        _compute_merged_distances(
            linkage,
            first_distances,
            second_distances,
            first,
            second,
            sizes,
            rows[row_by_cluster[survivor]],
        )
        sizes[survivor], sizes[removed] = sizes[survivor] + sizes[removed], 0
    return absorbed, targets, heights


@kernel
def _read_cluster_distances(
    cluster: int,
    matrix: Distances,
    rows: Floats,
    row_by_cluster: Indices,
    merged_clusters: Indices,
    sizes: Floats,
    out: Floats,
) -> None:
    """Write the distances from `cluster` to `out` (size,); inf for itself and absorbed clusters.

    `rows` has shape (size // 2, size). `merged_clusters` lists the non-singletons, oldest first.
    """
    is_singleton, matrix_row, merged_row = (
        row_by_cluster[cluster] < 0,
        matrix[cluster],
        rows[row_by_cluster[cluster]],
    )
    for index in range(len(out)):
        distance = matrix_row[index] if is_singleton else merged_row[index]
        out[index] = distance if sizes[index] else np.inf
    for newer in merged_clusters[::-1]:
        if newer == cluster:
            break
        out[newer] = rows[row_by_cluster[newer], cluster]
    out[cluster] = np.inf


@kernel
def _compute_merged_distances(
    linkage: int,
    first_distances: Floats,
    second_distances: Floats,
    first: int,
    second: int,
    sizes: Floats,
    out: Floats,
) -> None:
    """Write the Lance-Williams distances from `first` merged with `second` to `out` (size,)."""
    a, b, height = sizes[first], sizes[second], first_distances[second]
    for index in range(len(out)):
        x, y, c = first_distances[index], second_distances[index], sizes[index]
        if linkage == _WARD:
            distance = np.sqrt(((a + c) * x * x + (b + c) * y * y - c * height**2) / (a + b + c))
        elif linkage == _AVERAGE:
            distance = (a * x + b * y) / (a + b)
        else:
            distance = max(x, y) if linkage == _COMPLETE else min(x, y)
        # A distance that is rounded below both inputs could make a chain cycle.
        out[index] = max(distance, min(x, y))
