"""Kernels that grow a tree by gain ratio and traverse it (Quinlan, C4.5, 1993 and 1996).

A row whose value is missing follows every branch, with a fraction of its weight. A `histogram` has
shape (MAX_BINS, class_count + 1) and holds row weights by bin and class; its last column is their
sum. `used_bins[:bin_count]` lists its non-empty bins in ascending order.
"""

from math import log
from typing import Any

import numpy as np

from simfuse.core.supervised.trees.binning import MAX_BINS, BinCodes
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.jit import kernel

MAX_DEPTH = 60
EPSILON = 1e-9
# Most weights are integers, and logarithms dominate the cost of a split.
_X_LOG_X = np.arange(4096) * np.log(np.arange(4096).clip(1))


@kernel
def _compute_x_log_x(x: float) -> float:
    """Return `x * log(x)`, or 0 if `x` is at most `EPSILON`."""
    integer = int(x)
    if integer == x and 0 <= integer < len(_X_LOG_X):
        return float(_X_LOG_X[integer])
    return x * log(x) if x > EPSILON else 0.0


@kernel
def _fill_histogram(
    column: BinCodes,
    labels: Indices,
    rows: Indices,
    weights: Floats,
    histogram: Floats,
    used_bins: Indices,
) -> int:
    """Add `rows` to `histogram`, fill `used_bins` and return `bin_count`.

    `column` and `labels` have one entry per training row, and `weights` one per entry of `rows`.
    """
    min_code, max_code = MAX_BINS, -1
    for i in range(len(rows)):
        code = column[rows[i]]
        if code >= 0:
            histogram[code, labels[rows[i]]] += weights[i]
            histogram[code, -1] += weights[i]
            min_code, max_code = min(min_code, code), max(max_code, code)
    bin_count = 0
    for code in range(min_code, max_code + 1):
        used_bins[bin_count] = code
        bin_count += histogram[code, -1] > 0
    return bin_count


@kernel
def _find_best_cut(
    histogram: Floats,
    used_bins: Indices,
    bin_count: int,
    totals: Floats,
    left_totals: Floats,
    min_weight: float,
) -> tuple[float, float, int, int]:
    """Return the best cut's weighted entropy, left weight and bin, and the number of cuts tried.

    `totals` has the column sums of `histogram`, and `left_totals` is a buffer of the same shape.
    Each side of a cut must have at least `min_weight`.
    """
    best_entropy, best_left_weight, cut, cut_count = np.inf, 0.0, -1, 0
    class_count = len(totals) - 1
    for label in range(class_count + 1):
        left_totals[label] = 0.0
    for i in range(bin_count - 1):
        for label in range(class_count + 1):
            left_totals[label] += histogram[used_bins[i], label]
        left_weight, right_weight = left_totals[-1], totals[-1] - left_totals[-1]
        if left_weight < min_weight or right_weight < min_weight:
            continue
        cut_count += 1
        entropy = _compute_x_log_x(left_weight) + _compute_x_log_x(right_weight)
        for label in range(class_count):
            entropy -= _compute_x_log_x(left_totals[label]) + _compute_x_log_x(
                totals[label] - left_totals[label]
            )
        if entropy < best_entropy - EPSILON:
            best_entropy, best_left_weight = entropy, left_weight
            cut = (used_bins[i] + used_bins[i + 1] - 1) // 2
    return best_entropy, best_left_weight, cut, cut_count


@kernel
def _score_split(
    histogram: Floats,
    used_bins: Indices,
    bin_count: int,
    is_categorical: bool,
    node_weight: float,
    min_cases: float,
    is_regularized: bool,
    totals: Floats,
    left_totals: Floats,
) -> tuple[float, float, int]:
    """Return one field's gain, gain ratio and cut (-1 unless numeric), and clear `histogram`.

    `totals` and `left_totals` are buffers of shape (class_count + 1,).
    """
    class_count = len(totals) - 1
    for label in range(class_count + 1):
        totals[label] = 0.0
        for i in range(bin_count):
            totals[label] += histogram[used_bins[i], label]
    gain, cut = _compute_x_log_x(totals[-1]), -1
    for label in range(class_count):
        gain -= _compute_x_log_x(totals[label])
    split_info = _compute_x_log_x(node_weight) - _compute_x_log_x(node_weight - totals[-1])
    if is_categorical:
        large_branch_count = 0
        for i in range(bin_count):
            branch_weight = histogram[used_bins[i], -1]
            large_branch_count += branch_weight >= min_cases
            split_info -= _compute_x_log_x(branch_weight)
            gain -= _compute_x_log_x(branch_weight)
            for label in range(class_count):
                gain += _compute_x_log_x(histogram[used_bins[i], label])
        # Subtract the gain that each branch past the second has by chance, which rules out ids.
        gain = gain - (bin_count - 2) * (class_count - 1) / 2 if large_branch_count >= 2 else 0.0
    else:
        min_weight = min_cases
        if is_regularized:
            min_weight = max(min_cases, min(25.0, 0.1 * totals[-1] / class_count))
        entropy, left_weight, cut, cut_count = _find_best_cut(
            histogram, used_bins, bin_count, totals, left_totals, min_weight
        )
        gain -= entropy
        if is_regularized and cut_count:
            gain -= log(cut_count)  # the description length of the threshold
        split_info -= _compute_x_log_x(left_weight) + _compute_x_log_x(totals[-1] - left_weight)
    for i in range(bin_count):
        for label in range(class_count + 1):
            histogram[used_bins[i], label] = 0.0
    if gain > EPSILON and split_info > EPSILON:
        return gain, gain / split_info, cut
    return 0.0, 0.0, -1


@kernel
def _select_branch_rows(
    column: BinCodes,
    rows: Indices,
    weights: Floats,
    min_code: int,
    max_code: int,
    missing_fraction: float,
) -> tuple[Indices, Floats]:
    """Return the `rows` with a bin from `min_code` to `max_code`, and their weights.

    `column` has one entry per training row, and `weights` one per entry of `rows`.
    A row with a missing value is included with `missing_fraction` of its weight.
    """
    out_rows, out_weights, count = np.empty(len(rows), np.intp), np.empty(len(rows)), 0
    for i in range(len(rows)):
        code = column[rows[i]]
        out_rows[count] = rows[i]
        out_weights[count] = weights[i] if code >= 0 else weights[i] * missing_fraction
        count += min_code <= code <= max_code or (code < 0 and weights[i] * missing_fraction > 1e-4)
    return out_rows[:count].copy(), out_weights[:count].copy()


@kernel
def grow_tree(
    codes: BinCodes,
    categorical: Mask,
    labels: Indices,
    class_count: int,
    rows: Indices,
    weights: Floats,
    fields: Indices,
    fields_per_split: int,
    min_cases: float,
    seed: int,
) -> Any:
    """Grow an unpruned tree on `rows` and the columns `fields` of `codes[field, row]`.

    Return the structure, of shape (4, node_count), and the weights, of shape
    (node_count, class_count). The structure's rows are the parent, the first bin of the branch
    that leads to the node, the split field (-1 at a leaf) and the cut. Siblings are adjacent and
    follow their parent.

    If `fields_per_split` is less than `len(fields)`, each node samples that many fields and
    maximizes the unregularized gain, as in a random forest.
    """
    is_regularized = fields_per_split >= len(fields)
    histogram, used_bins = np.zeros((MAX_BINS, class_count + 1)), np.empty(MAX_BINS + 1, np.intp)
    totals, left_totals = np.empty(class_count + 1), np.empty(class_count + 1)
    gains, ratios = np.empty(fields_per_split), np.empty(fields_per_split)
    cuts = np.empty(fields_per_split, np.intp)
    fields = fields.copy()
    nodes, counts = [(-1, -1, -1, -1)], [np.zeros(class_count)]
    stack = [(0, 0, rows, weights)]
    while len(stack):
        node, depth, rows, weights = stack.pop()
        class_weights, node_weight, majority_weight = counts[node], 0.0, 0.0
        for i in range(len(rows)):
            class_weights[labels[rows[i]]] += weights[i]
            node_weight += weights[i]
            majority_weight = max(majority_weight, class_weights[labels[rows[i]]])
        if node_weight < 2 * min_cases or node_weight - majority_weight < 0.5 or depth == MAX_DEPTH:
            continue

        gain_sum, candidate_count = 0.0, 0
        for i in range(fields_per_split):
            if not is_regularized:
                seed = (seed * 48271 + 11) % 2147483647
                swap_index = i + seed % (len(fields) - i)
                fields[i], fields[swap_index] = fields[swap_index], fields[i]
            field = fields[i]
            bin_count = _fill_histogram(codes[field], labels, rows, weights, histogram, used_bins)
            gains[i], ratios[i], cuts[i] = _score_split(
                histogram,
                used_bins,
                bin_count,
                categorical[field],
                node_weight,
                min_cases,
                is_regularized,
                totals,
                left_totals,
            )
            gain_sum += gains[i]
            candidate_count += gains[i] > 0
        if not candidate_count:
            continue
        # An unbalanced split can have a high ratio with little gain, so require the mean gain.
        best_index, best_score = 0, 0.0
        for i in range(fields_per_split):
            score = ratios[i] if is_regularized else gains[i]
            if gains[i] >= gain_sum / candidate_count - EPSILON and score > best_score:
                best_index, best_score = i, score

        field, cut = fields[best_index], cuts[best_index]
        nodes[node] = (nodes[node][0], nodes[node][1], field, cut)
        bin_count = _fill_histogram(codes[field], labels, rows, weights, histogram, used_bins)
        present_weight, left_weight = 0.0, 0.0
        for i in range(bin_count):
            present_weight += histogram[used_bins[i], -1]
            left_weight += histogram[used_bins[i], -1] if used_bins[i] <= cut else 0.0
        for i in range(bin_count if categorical[field] else 2):
            if categorical[field]:
                min_code, max_code = used_bins[i], used_bins[i]
                branch_weight = histogram[used_bins[i], -1]
            elif i == 0:
                min_code, max_code, branch_weight = 0, cut, left_weight
            else:
                min_code, max_code, branch_weight = cut + 1, MAX_BINS, present_weight - left_weight
            child_rows, child_weights = _select_branch_rows(
                codes[field], rows, weights, min_code, max_code, branch_weight / present_weight
            )
            stack.append((len(nodes), depth + 1, child_rows, child_weights))
            nodes.append((node, min_code, -1, -1))
            counts.append(np.zeros(class_count))
        for i in range(bin_count):
            for label in range(class_count + 1):
                histogram[used_bins[i], label] = 0.0

    structure, node_counts = np.empty((4, len(nodes)), np.intp), np.empty((len(nodes), class_count))
    for node in range(len(nodes)):
        structure[0, node], structure[1, node], structure[2, node], structure[3, node] = nodes[node]
        for label in range(class_count):
            node_counts[node, label] = counts[node][label]
    return structure, node_counts


@kernel
def traverse_tree(
    values: Floats,
    fields: Indices,
    thresholds: Floats,
    categories: Floats,
    children: Indices,
    node_weights: Floats,
    node_probabilities: Floats,
) -> tuple[Floats, Indices]:
    """Return each row's probabilities, and the leaf that receives most of its weight.

    `values` has shape (row_count, field_count), and the other arrays have one row per node.
    `children[node]` is the first child and the number of children. A threshold of NaN marks a
    categorical split. A category without a branch is treated as missing.
    """
    probabilities = np.zeros((len(values), node_probabilities.shape[1]))
    leaves = np.zeros(len(values), np.intp)
    stack_nodes, stack_weights = np.empty(len(fields), np.intp), np.empty(len(fields))
    for row in range(len(values)):
        stack_nodes[0], stack_weights[0], stack_size, max_weight = 0, 1.0, 1, 0.0
        while stack_size:
            stack_size -= 1
            node, weight = stack_nodes[stack_size], stack_weights[stack_size]
            if fields[node] < 0:
                for label in range(node_probabilities.shape[1]):
                    probabilities[row, label] += weight * node_probabilities[node, label]
                if weight > max_weight:
                    leaves[row], max_weight = node, weight
                continue
            value, first_child = values[row, fields[node]], children[node, 0]
            end, matching_child, total_weight = first_child + children[node, 1], -1, 0.0
            if value <= thresholds[node]:
                matching_child = first_child
            elif value > thresholds[node]:
                matching_child = first_child + 1
            else:
                for child in range(first_child, end):
                    total_weight += node_weights[child]
                    if categories[child] == value:
                        matching_child = child
            if matching_child >= 0:
                stack_nodes[stack_size], stack_weights[stack_size] = matching_child, weight
                stack_size += 1
            else:
                for child in range(first_child, end):
                    stack_nodes[stack_size] = child
                    stack_weights[stack_size] = weight * node_weights[child] / total_weight
                    stack_size += 1
    return probabilities, leaves
