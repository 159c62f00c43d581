"""Pessimistic error pruning, followed by cost-complexity pruning within one standard error.

Every array has one row per node, and a node follows its parent. `errors` is the weight that a node
would misclassify as a leaf, and `split_mask` selects the nodes that are not leaves.
"""

import numpy as np
lazy from scipy.special import betaincinv

from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.jit import inlined, kernel


def select_splits(parents: Indices, counts: Floats, *, confidence: float) -> Mask:
    """Return which nodes keep their split. A lower `confidence` prunes more.

    `counts` has shape (node_count, class_count).
    """
    node_weights, majority_weights = counts.sum(axis=1), counts.max(axis=1)
    errors = node_weights - majority_weights
    # The upper confidence limit of the binomial error rate, times the node's weight.
    pessimistic_errors = node_weights * betaincinv(errors + 1, majority_weights, 1 - confidence)
    all_nodes = np.ones(len(parents), dtype=bool)
    split_mask = _find_min_cost_subtree(parents, pessimistic_errors, 0.0, all_nodes)
    return _prune_within_standard_error(parents, errors, split_mask, node_weights[0])


@kernel
def _prune_within_standard_error(
    parents: Indices, errors: Floats, split_mask: Mask, total_weight: float
) -> Mask:
    """Remove the weakest splits while the tree's errors rise by at most one standard error."""
    initial_errors = _sum_leaf_errors(parents, errors, split_mask)
    variance = max(0.0, initial_errors * (1 - initial_errors / total_weight))
    max_errors = initial_errors + np.sqrt(variance)
    low, high = 0.0, max_errors - initial_errors
    for _ in range(12):
        leaf_penalty = (low + high) / 2
        pruned_mask = _find_min_cost_subtree(parents, errors, leaf_penalty, split_mask)
        if _sum_leaf_errors(parents, errors, pruned_mask) <= max_errors:
            low = leaf_penalty
        else:
            high = leaf_penalty
    return _find_min_cost_subtree(parents, errors, low, split_mask)


@inlined
def _sum_leaf_errors(parents: Indices, errors: Floats, split_mask: Mask) -> float:
    total = 0.0
    for node in range(len(parents)):
        if not split_mask[node] and (node == 0 or split_mask[parents[node]]):
            total += errors[node]
    return total


@kernel
def _find_min_cost_subtree(
    parents: Indices, errors: Floats, leaf_penalty: float, allowed_mask: Mask
) -> Mask:
    """Return the splits within `allowed_mask` that minimize errors plus `leaf_penalty` per leaf."""
    subtree_costs, split_mask = np.zeros(len(parents)), np.zeros(len(parents), np.bool_)
    for node in range(len(parents) - 1, -1, -1):
        has_children, leaf_cost = split_mask[node], errors[node] + leaf_penalty
        split_mask[node] = (
            has_children and allowed_mask[node] and subtree_costs[node] < leaf_cost - 1e-6
        )
        if node:
            subtree_costs[parents[node]] += subtree_costs[node] if split_mask[node] else leaf_cost
            split_mask[parents[node]] = True
    for node in range(1, len(parents)):
        split_mask[node] = split_mask[node] and split_mask[parents[node]]
    return split_mask
