"""Seriation: an order of objects in which similar ones are adjacent.

It is the optimal leaf ordering of Ward's tree (Bar-Joseph, Gifford and Jaakkola, 2001): among all
flips of the branches, the one that minimizes the sum of distances between adjacent leaves.
"""

import numpy as np
lazy from scipy.cluster.hierarchy import leaves_list, linkage
lazy from scipy.spatial.distance import squareform

from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.jit import inlined, kernel


def compute_leaf_order(distances: Distances) -> Indices:
    """Return the optimal order of the objects of a symmetric matrix of at least 2 by 2."""
    size, tree = len(distances), linkage(squareform(distances, checks=False), "ward")
    leaves, children = leaves_list(tree).astype(np.intp), tree[:, :2].astype(np.intp)
    # From here on a leaf is its index in `leaves`, so a node is a span (start, split, stop).
    leaf_distances = distances[np.ix_(leaves, leaves)]
    spans = [(index, index + 1, index + 1) for index in leaves.argsort().tolist()]
    for left, right in children.tolist():
        spans.append((spans[left][0], spans[right][0], spans[right][2]))
    nodes = np.array(spans)
    path_lengths = _compute_path_lengths(leaf_distances, children, nodes)

    split = spans[-1][1]
    first, last = divmod(int(path_lengths[:split, split:].argmin()), size - split)
    order, pending = [], [(len(nodes) - 1, first, split + last)]
    while pending:
        node, first, last = pending.pop()
        if node < size:
            order.append(node)
            continue
        before, after = children[node - size][:: 1 if first < last else -1]
        exits, entries = (
            np.arange(*_get_opposite_span(nodes[child], leaf))
            for child, leaf in ((before, first), (after, last))
        )
        lengths = (
            path_lengths[first, exits, None]
            + leaf_distances[exits[:, None], entries]
            + path_lengths[last, entries]
        )
        exit_index, entry_index = divmod(int(lengths.argmin()), len(entries))
        pending += [(after, entries[entry_index], last), (before, first, exits[exit_index])]
    return np.array(order, dtype=np.intp)


@kernel
def _get_opposite_span(node: Indices, leaf: int) -> tuple[int, int]:
    """Return the span of leaves in which a path through `node` that starts at `leaf` ends.

    `node` has shape (3,): the start, split and stop of its leaves.
    """
    start, split, stop = node[0], node[1], node[2]
    return (split, stop) if leaf < split < stop else (start, split)


@kernel
def _compute_path_lengths(
    leaf_distances: Distances, children: Indices, nodes: Indices
) -> Distances:
    """Return, with shape (size, size), the length of the shortest path between each two leaves.

    A path visits all leaves of their lowest common ancestor. `children` has shape (size - 1, 2),
    and `nodes` (2 * size - 1, 3).
    """
    size = len(leaf_distances)
    path_lengths, entry_lengths = (
        np.full((size, size), np.inf, np.float32),
        np.empty(size, np.float32),
    )
    for leaf in range(size):
        path_lengths[leaf, leaf] = 0
    for merge in range(size - 1):
        left, right = nodes[children[merge, 0]], nodes[children[merge, 1]]
        start, stop = right[0], right[2]
        for first in range(left[0], left[2]):
            entry_lengths[start:stop] = np.inf
            low, high = _get_opposite_span(left, first)
            for exit_leaf in range(low, high):
                _relax_paths(
                    entry_lengths[start:stop],
                    path_lengths[first, exit_leaf],
                    leaf_distances[exit_leaf, start:stop],
                )
            for entry in range(start, stop):
                low, high = _get_opposite_span(right, entry)
                _relax_paths(
                    path_lengths[first, low:high],
                    entry_lengths[entry],
                    path_lengths[entry, low:high],
                )
            for last in range(start, stop):
                path_lengths[last, first] = path_lengths[first, last]
    return path_lengths


@inlined
def _relax_paths(shortest: Distances, prefix_length: float, suffix_lengths: Distances) -> None:
    for index in range(len(shortest)):
        shortest[index] = min(shortest[index], prefix_length + suffix_lengths[index])
