"""Samples of a fusion's objects, and distances without nulls, for clusterings and plots."""

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.combine import ABSENT, Matrix
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.utils.array_types import Distances, Floats, Indices

_LANDMARK_COUNT = 64
_ROW_BATCH_SIZE = 64


def sample_objects(cohort: Cohort, indices: Indices, size: int) -> Indices:
    """Return at most `size` of the sorted `indices`, chosen by the hash of their ids."""
    if len(indices) <= size:
        return indices
    is_eligible = np.zeros(len(cohort), dtype=bool)
    is_eligible[indices] = True
    return np.sort(cohort.indices_by_hash[is_eligible[cohort.indices_by_hash]][:size])


def find_comparable_objects(fusion: Fusion) -> Indices:
    """Return the objects that have at least one measured element."""
    present = [fusion.cohort.elements[name].present for name in fusion.measures]
    return np.flatnonzero(np.any(present, axis=0))


def select_landmarks(fusion: Fusion, size: int = _LANDMARK_COUNT) -> Indices:
    """Return a deterministic sample of at most `size` comparable objects."""
    return sample_objects(fusion.cohort, find_comparable_objects(fusion), size)


def get_filled_matrix(
    fusion: Fusion, name: Matrix, rows: Indices, columns: Indices, new: Snapshot | None = None
) -> Distances:
    """Return `values[row, column]` of the matrix `name`, with 1 in place of null."""
    out = fusion.blocks.get_matrix(name, rows, columns, new)
    if name != "expected":  # which is never null
        for start in range(0, len(rows), _ROW_BATCH_SIZE):  # bounds the size of the mask
            batch = out[start : start + _ROW_BATCH_SIZE]
            batch[np.isnan(batch)] = 1
    return out


def compute_unshared_bounds(fusion: Fusion) -> Floats:
    """Return, by object, a lower bound of `get_filled_matrix` for its pairs that share nothing."""
    if fusion.rank_by == "fm":
        return np.ones(len(fusion.ids))
    imputation = fusion.blocks.build_imputation(fusion.all_indices, fusion.all_indices[:0])
    means = np.where(imputation.row_means == ABSENT, np.inf, imputation.row_means)
    min_fills = np.minimum(means.min(axis=1), imputation.cohort_means)
    fills = np.where(np.isinf(means), min_fills[:, None], means)
    weights = np.array([fusion.weights[name] for name in fusion.scales])
    bounds: Floats = np.average(fills, axis=0, weights=weights / weights.max())
    return bounds * (1 - 1e-3)  # the distances are float32 sums


def compute_certainty_weights(fusion: Fusion, rows: Indices, new: Snapshot | None = None) -> Floats:
    """Return, for each of `rows`, 1 minus the mean uncertainty of its pairs with the landmarks."""
    if new:
        uncertainty = get_filled_matrix(fusion, "uncertainty", rows, select_landmarks(fusion), new)
    else:  # a few whole rows can be read from the bands; a few columns would be computed
        uncertainty = get_filled_matrix(fusion, "uncertainty", select_landmarks(fusion), rows).T
    weights: Floats = 1 - uncertainty.mean(axis=1, dtype=np.float64)
    return weights.clip(0, 1)
