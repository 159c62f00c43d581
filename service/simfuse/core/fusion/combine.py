"""Kernels that scale each element's distances and fuse them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.jit import inlined, kernel

Matrix = Literal["fm", "ufm", "dfm", "uncertainty", "expected"]
PLANES = ("fm", "ufm", "dfm", "expected")  # uncertainty follows from these

CHUNK_SIZE = 512  # pairs whose distances stay in the L1 cache between the two passes
ZERO, ONE, KNEE = np.float32(0), np.float32(1), np.float32(0.9)
ABSENT = np.float32(-1)  # the mean distance of an object that lacks the element
MAX_SCALED_DISTANCE = np.float32(1e15)  # so that the sum of squares in `dfm` stays finite


@dataclass(frozen=True)
class Block:
    """The values of a table of pairs.

    `planes[plane, row, column]` follows `PLANES`. `elements[element, row, column]` is scaled.
    """

    planes: Distances
    elements: Distances

    @property
    def fm(self) -> Distances:
        """The weighted mean distance over the elements that both objects have; NaN with none."""
        return self["fm"]

    @property
    def ufm(self) -> Distances:
        """The fraction of the elements, weighted by coverage, that the pair lacks."""
        return self["ufm"]

    @property
    def dfm(self) -> Distances:
        """The standard deviation of the shared elements' distances; NaN with none."""
        return self["dfm"]

    @property
    def expected(self) -> Distances:
        """The weighted mean distance over all elements, with the missing ones imputed."""
        return self["expected"]

    def __getitem__(self, matrix: Matrix) -> Distances:
        if matrix == "uncertainty":
            return compute_uncertainty(self.ufm, self.dfm)
        plane: Distances = self.planes[PLANES.index(matrix)]
        return plane


def compute_uncertainty(ufm: Distances, dfm: Distances) -> Distances:
    """Return the mean of `ufm` and `dfm`, or 1 for a pair that shares no element."""
    return np.where(np.isnan(dfm), ONE, (ufm + dfm) / 2)


@kernel
def scale_in_place(raw: Distances, scales: Distances, is_soft: bool) -> None:
    """Divide `raw[element, pair]` by `scales[element]`.

    If `is_soft`, the scale maps to `KNEE` and larger distances approach 1, so that they do not tie.
    """
    for element in range(len(raw)):
        distances, scale = raw[element], scales[element]
        if scale == 0:
            for n in range(len(distances)):
                distances[n] = ONE if distances[n] > 0 else distances[n]
        elif is_soft:
            for n in range(len(distances)):
                is_far = distances[n] > scale
                ratio = (scale if is_far else distances[n]) / (distances[n] if is_far else scale)
                distances[n] = ONE - (ONE - KNEE) * ratio if is_far else KNEE * ratio
        else:
            for n in range(len(distances)):
                ratio = distances[n] / scale
                distances[n] = MAX_SCALED_DISTANCE if ratio > MAX_SCALED_DISTANCE else ratio


class Imputation(NamedTuple):
    """What `expected` needs, beside the distances, for one block of pairs.

    A mean of an object that lacks the element is `ABSENT`, as are all under `cohort_mean`.
    """

    cohort_means: Distances  # [element]
    row_means: Distances  # [element, row]
    column_means: Distances  # [element, column]
    presence_indices: Indices  # [element]: its index in `presences`, or -1 if it is 0 or 1
    presences: Distances  # [index, pair], with the pairs in row-major order


@kernel
def impute_in_place(scaled: Distances, imputation: Imputation) -> None:
    """Replace `scaled[element, pair]` with each element's term of `expected`."""
    imputed = np.empty(scaled.shape[1], np.float32)
    for element in range(len(scaled)):
        _impute_element(scaled[element], imputation, element, 0, imputed)
        for n in range(len(imputed)):
            scaled[element, n] = imputed[n]


@inlined
def _impute_element(
    distances: Distances, imputation: Imputation, element: int, start: int, out: Distances
) -> None:
    """Write `s d + (1 - s) fill` to `out`, for the `distances` of the pairs from `start` on."""
    cohort_mean, column_count = imputation.cohort_means[element], imputation.column_means.shape[1]
    row, column = divmod(start, column_count)
    offset = 0
    while offset < len(distances):
        length = min(column_count - column, len(distances) - offset)
        row_mean = imputation.row_means[element, row]
        for n in range(length):
            fill = imputation.column_means[element, np.uintp(column + n)]
            fill = fill if fill > row_mean else row_mean
            out[np.uintp(offset + n)] = cohort_mean if fill == ABSENT else fill
        row, column, offset = row + 1, 0, offset + length
    index = imputation.presence_indices[element]
    if index < 0:
        for n in range(len(distances)):
            distance, fill = distances[n], out[n]
            out[n] = distance if distance == distance else fill
    else:
        for n in range(len(distances)):
            distance, fill = distances[n], out[n]
            presence = imputation.presences[index, np.uintp(start + n)]
            mixed = presence * distance + (ONE - presence) * fill
            out[n] = mixed if distance == distance else fill


@kernel
def fuse_scaled_distances(
    scaled: Distances,
    weights: Distances,
    coverages: Distances,
    imputation: Imputation,
    self_indices: Indices,
    columns: Indices,
    out: Distances,
) -> None:
    """Fuse `scaled[element, row, column]` into `out[plane, row, column]`.

    `weights` and `coverages` are by element. `self_indices[row]` is the row's own value in
    `columns`, or -1.
    """
    flat_scaled, flat_out = scaled.reshape(len(scaled), -1), out.reshape(len(out), -1)
    _fuse_pairs(flat_scaled, weights, coverages, imputation, flat_out)
    for row in range(len(self_indices)):
        for n in range(len(columns)):
            if columns[n] == self_indices[row]:
                out[0, row, n] = out[2, row, n] = out[3, row, n] = 0


@kernel
def _fuse_pairs(
    scaled: Distances,
    weights: Distances,
    coverages: Distances,
    imputation: Imputation,
    out: Distances,
) -> None:
    """Fuse `scaled[element, pair]` into `out[plane, pair]`.

    The loops are simple so that the compiler vectorizes them. 0 / 0 gives the nulls.
    """
    element_count, pair_count = scaled.shape
    total_weight = total_coverage = ZERO
    for element in range(element_count):
        total_weight += weights[element]
        total_coverage += coverages[element]
    count, total = np.empty(CHUNK_SIZE, np.float32), np.empty(CHUNK_SIZE, np.float32)
    shared_weight, imputed = np.empty(CHUNK_SIZE, np.float32), np.empty(CHUNK_SIZE, np.float32)
    for start in range(0, pair_count, CHUNK_SIZE):
        stop = min(start + CHUNK_SIZE, pair_count)
        fm, ufm = out[0, start:stop], out[1, start:stop]
        dfm, expected = out[2, start:stop], out[3, start:stop]
        size = stop - start
        for n in range(size):
            count[n] = total[n] = shared_weight[n] = fm[n] = ufm[n] = dfm[n] = expected[n] = ZERO
        for element in range(element_count):
            weight, coverage = weights[element], coverages[element]
            distances, index = scaled[element, start:stop], imputation.presence_indices[element]
            _impute_element(distances, imputation, element, start, imputed)
            for n in range(size):
                distance = distances[n]
                present = ONE if distance == distance else ZERO
                count[n] += present
                shared_weight[n] += weight * present
                total[n] += distance if distance == distance else ZERO
            for n in range(size):
                distance = distances[n]
                fm[n] += weight * distance if distance == distance else ZERO
                expected[n] += weight * imputed[n]
            if index < 0:
                for n in range(size):
                    ufm[n] += ZERO if distances[n] == distances[n] else coverage
            else:
                for n in range(size):
                    ufm[n] += coverage * (ONE - imputation.presences[index, np.uintp(start + n)])
        for n in range(size):
            total[n] /= count[n]
        for element in range(element_count):
            distances = scaled[element, start:stop]
            for n in range(size):
                deviation = distances[n] - total[n]
                dfm[n] += deviation * deviation if deviation == deviation else ZERO
        for n in range(size):
            fm[n] /= shared_weight[n]
            expected[n] /= total_weight
        for n in range(size):
            ufm[n] /= total_coverage
            dfm[n] = np.sqrt(dfm[n] / count[n])
