"""The warping path of one pair's DTW distance."""

import numpy as np

from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.jit import kernel
from simfuse.errors import OverLimit

MAX_CELLS = 10**8  # a byte each


def compute_warping_path(left: Floats, right: Floats, band: int | None) -> Indices:
    """Return an optimal path as `point_indices[step, side]`.

    `left` and `right` have shape (point, channel). `band` is the Sakoe-Chiba radius, or None.
    Raises `OverLimit` if the cost table would exceed `MAX_CELLS`.
    """
    if not (len(left) and len(right)):
        return np.empty((0, 2), dtype=np.intp)
    if len(left) * len(right) > MAX_CELLS:
        raise OverLimit(
            f"Series of {len(left):,} and {len(right):,} points are too long to align: "
            f"the product of their lengths may be at most {MAX_CELLS:,}."
        )
    width = len(left) + len(right) if band is None else max(band, abs(len(left) - len(right)))
    return _trace_path(np.array(left), np.array(right), width)


@kernel
def _trace_path(left: Floats, right: Floats, width: int) -> Indices:
    """Fill the cost table within `width` of the diagonal, and backtrack from its last cell.

    `left` and `right` have shape (point, channel), and the returned path (step, 2).
    """
    moves = np.zeros((len(left), len(right)), dtype=np.uint8)
    previous_costs, costs = np.full(len(right) + 1, np.inf), np.full(len(right) + 1, np.inf)
    previous_costs[0] = 0
    for i in range(len(left)):
        costs.fill(np.inf)
        for j in range(max(0, i - width), min(len(right), i + width + 1)):
            min_cost, move = previous_costs[j], 0  # the diagonal wins a tie
            if previous_costs[j + 1] < min_cost:
                min_cost, move = previous_costs[j + 1], 1
            if costs[j] < min_cost:
                min_cost, move = costs[j], 2
            for channel in range(left.shape[1]):
                min_cost += (left[i, channel] - right[j, channel]) ** 2
            costs[j + 1], moves[i, j] = min_cost, 2 if i == 0 else 1 if j == 0 else move
        previous_costs, costs = costs, previous_costs
    path = np.zeros((len(left) + len(right), 2), dtype=np.intp)
    i, j, step = len(left) - 1, len(right) - 1, len(path) - 1
    while i or j:
        path[step, 0], path[step, 1] = i, j
        move = moves[i, j]
        i, j, step = i - (move != 2), j - (move != 1), step - 1
    return path[step:]
