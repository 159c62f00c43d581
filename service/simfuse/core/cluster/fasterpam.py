"""Weighted k-medoids by FasterPAM (Schubert and Rousseeuw, Information Systems, 2021).

Given each object's nearest and second nearest medoid, one pass over the objects evaluates the swap
of a candidate with every medoid, and an improving swap is applied immediately. Here one pass
evaluates a batch of candidates, which the compiler vectorizes.
"""

import numpy as np

from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import inlined, kernel

_START_COUNT = 3
_CANDIDATE_BATCH_SIZE = 64


def find_medoids(distances: Distances, weights: Floats, k: int, seed: int) -> Indices:
    """Return the sorted indices of `k` medoids: the best result of several random starts.

    `distances` is symmetric with shape (size, size), and `weights` has shape (size,).
    """
    random = np.random.default_rng(seed)
    starts = [random.choice(len(distances), k, replace=False) for _ in range(_START_COUNT)]
    distances = np.require(distances, np.float32, ["C", "W"])
    losses = [_swap_medoids(distances, weights.astype(np.float32), medoids) for medoids in starts]
    return np.sort(starts[int(np.argmin(losses))])


@inlined
def _assign_to_medoids(
    distances: Distances,
    weights: Distances,
    medoids: Indices,
    nearest_slots: Indices,
    nearest_distances: Distances,
    second_distances: Distances,
) -> float:
    """Write each object's nearest medoid and two smallest distances; return the weighted loss."""
    for index in range(len(nearest_distances)):
        nearest_distances[index] = second_distances[index] = np.inf
    for slot in range(len(medoids)):
        row = distances[medoids[slot]]
        for index in range(len(row)):
            second_distances[index] = min(
                second_distances[index], max(nearest_distances[index], row[index])
            )
            nearest_slots[index] = (
                slot if row[index] < nearest_distances[index] else nearest_slots[index]
            )
            nearest_distances[index] = min(nearest_distances[index], row[index])
    loss = 0.0
    for index in range(len(nearest_distances)):
        loss += np.float64(weights[index]) * nearest_distances[index]
    return loss


@kernel
def _swap_medoids(distances: Distances, weights: Distances, medoids: Indices) -> float:
    """Swap `medoids` (k,) in place until no swap lowers the loss, and return the loss.

    `distances` has shape (size, size), and `weights` (size,).
    """
    size, k = len(distances), len(medoids)
    nearest_slots = np.zeros(size, dtype=np.intp)
    nearest_distances, second_distances = (
        np.empty(size, dtype=np.float32),
        np.empty(size, dtype=np.float32),
    )
    loss = _assign_to_medoids(
        distances, weights, medoids, nearest_slots, nearest_distances, second_distances
    )
    gains, removal_costs = (
        np.empty(_CANDIDATE_BATCH_SIZE, dtype=np.float32),
        np.empty((k, _CANDIDATE_BATCH_SIZE), dtype=np.float32),
    )
    start, checked_count = 0, 0
    while checked_count < size:
        width = min(_CANDIDATE_BATCH_SIZE, size - start)
        gains.fill(0)
        removal_costs.fill(0)
        for index in range(size):
            batch, own_costs = (
                distances[index, start : start + width],
                removal_costs[nearest_slots[index]],
            )
            weight, d1, d2 = weights[index], nearest_distances[index], second_distances[index]
            for offset in range(len(batch)):
                distance = batch[offset]
                # The object moves to a nearer candidate, whichever medoid is removed ...
                gains[offset] += weight * (d1 - distance if distance < d1 else np.float32(0))
                # ... and if its own is removed, to the candidate or to its second nearest.
                fallback = distance if distance < d2 else d2
                own_costs[offset] += weight * (fallback - d1 if distance > d1 else np.float32(0))
        best_gain, slot, candidate = np.float32(0), -1, -1
        for medoid_slot in range(k):
            for offset in range(width):
                if gains[offset] - removal_costs[medoid_slot, offset] > best_gain:
                    best_gain, slot, candidate = (
                        gains[offset] - removal_costs[medoid_slot, offset],
                        medoid_slot,
                        start + offset,
                    )
        checked_count += width
        if slot >= 0:
            replaced, medoids[slot] = medoids[slot], candidate
            new_loss = _assign_to_medoids(
                distances, weights, medoids, nearest_slots, nearest_distances, second_distances
            )
            if new_loss < loss:
                loss, checked_count = new_loss, 0
            else:  # the float32 gain was rounding error: without this, swaps could cycle
                medoids[slot] = replaced
                _assign_to_medoids(
                    distances, weights, medoids, nearest_slots, nearest_distances, second_distances
                )
        start = start + width if start + width < size else 0
    return loss
