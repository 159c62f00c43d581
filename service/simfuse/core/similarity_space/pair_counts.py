"""Tiled counting of each record's partners by subspace, and the record rule."""

from collections.abc import Callable, Sequence, Sized
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from simfuse.core.similarity_space.plane import Boundaries, Plane
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.jit import inlined, kernel

Counts = NDArray[np.int64]
Subspace = Literal["A", "B", "C", "D"]

SUBSPACES: tuple[Subspace, ...] = ("A", "B", "C", "D")
A, B, C, D = range(4)

# Each density axis has `BIN_COUNT` bins over [0, 1), one for exactly 1, and a last one for null.
BIN_COUNT = 100
DENSITY_SHAPE = (BIN_COUNT + 2, BIN_COUNT + 2)

# A tile is large enough to amortize a call from Python, and small enough for the CPU cache.
_TILE_ROWS, _TILE_COLUMNS = 128, 512
# Absorbs the rounding error of scaling, so that an exact similarity of 0.8 meets a boundary of 0.8.
_TOLERANCE = 1e-12
# Within a tile, the four subspace counts are packed into one integer.
_BITS_PER_COUNT = 15


def compute_default_support(record_count: int) -> int:
    """Return the default support: 0.2% of `record_count`, and at least 1."""
    return max(1, round(0.002 * record_count))


def compute_subspaces(partners: Counts, support: int) -> Indices:
    """Apply the record rule to counts of shape (..., 4); return indices into `SUBSPACES`."""
    a, b, d = partners[..., A], partners[..., B], partners[..., D]
    return np.select([a >= support, (b >= support) & (b >= d), d >= support], [A, B, D], C)


def count_partners(
    plane: Plane,
    candidates: Sequence[Boundaries],
    *,
    part: int = 0,
    part_count: int = 1,
    density: Counts | None = None,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> Counts:
    """Count each fitted record's partners among the others, for all `candidates` in one pass.

    Returns shape (candidate_count, record_count, 4). The results of all `part_count` parts sum to
    the total. Each pair is also added to `density`, of shape `DENSITY_SHAPE`.
    """
    record_count, thresholds = len(plane), _build_thresholds(candidates)
    partners = np.zeros((len(thresholds), record_count, 4), dtype=np.int64)
    order = plane.order
    for row_start in range(part * _TILE_ROWS, record_count, part_count * _TILE_ROWS):
        raise_if_cancelled()
        rows = order[row_start : row_start + _TILE_ROWS]
        for column_start in range(row_start, record_count, _TILE_COLUMNS):
            block = plane.compute_block(rows, order[column_start : column_start + _TILE_COLUMNS])
            _count_tile(block, thresholds, row_start, column_start, True, partners)
            if density is not None:
                _add_to_density(block, row_start - column_start, density)
    return partners[:, np.argsort(order)]


def count_new_partners(plane: Plane, candidates: Sequence[Boundaries], queries: Sized) -> Counts:
    """Count each query's partners among the fitted records.

    Returns shape (candidate_count, query_count, 4).
    """
    thresholds = _build_thresholds(candidates)
    partners = np.zeros((len(thresholds), len(queries), 4), dtype=np.int64)
    all_rows, all_columns = np.arange(len(queries)), np.arange(len(plane))
    for row_start in range(0, len(all_rows), _TILE_ROWS):
        rows = all_rows[row_start : row_start + _TILE_ROWS]
        for column_start in range(0, len(all_columns), _TILE_COLUMNS):
            columns = all_columns[column_start : column_start + _TILE_COLUMNS]
            block = plane.compute_block(rows, columns, queries)
            _count_tile(block, thresholds, row_start, column_start, False, partners)
    return partners


def locate_pair(
    plane: Plane, boundaries: Boundaries, row: int, column: int, queries: Any = None
) -> tuple[float, float, int | None]:
    """Return one pair's `sn`, `sc` and subspace index, which is None between the boundaries.

    `row` indexes `queries` if they are given.
    """
    block = plane.compute_block(np.array([row]), np.array([column]), queries)
    counts = np.zeros((1, 1, 4), dtype=np.int64)
    _count_tile(block, _build_thresholds([boundaries]), 0, 0, False, counts)
    return block.item(0), block.item(1), int(counts.argmax()) if counts.any() else None


def _build_thresholds(candidates: Sequence[Boundaries]) -> Floats:
    """Return shape (candidate_count, 4): lower and upper for `sn`, then for `sc`."""
    thresholds = [
        (
            candidate.numeric.lower,
            candidate.numeric.upper,
            candidate.categorical.lower,
            candidate.categorical.upper,
        )
        for candidate in candidates
    ]
    return np.array(thresholds, dtype=np.float64) - _TOLERANCE


@inlined
def _add_packed_counts(packed: int, partners: Counts, candidate: int, record: int) -> None:
    count_mask = (1 << _BITS_PER_COUNT) - 1
    for subspace in range(4):
        partners[candidate, record, subspace] += (packed >> subspace * _BITS_PER_COUNT) & count_mask


@kernel
def _count_tile(
    block: Floats,
    thresholds: Floats,
    row_start: int,
    column_start: int,
    is_symmetric: bool,
    partners: Counts,
) -> None:
    """Add the pairs of `block` (2, height, width) to `partners` (candidates, records, 4).

    If `is_symmetric`, only pairs above the diagonal are counted, each for both of its records.
    """
    _, height, width = block.shape
    for candidate in range(len(thresholds)):
        sn_lower, sn_upper = thresholds[candidate, 0], thresholds[candidate, 1]
        sc_lower, sc_upper = thresholds[candidate, 2], thresholds[candidate, 3]
        column_counts = np.zeros(width, dtype=np.int64)
        for i in range(height):
            first = max(0, row_start + i + 1 - column_start) if is_symmetric else 0
            sn, sc, tail_counts = block[0, i, first:], block[1, i, first:], column_counts[first:]
            row_counts = 0
            for j in range(len(sn)):
                sn_high, sn_low = sn[j] >= sn_upper, not sn[j] >= sn_lower
                sc_high, sc_low = sc[j] >= sc_upper, not sc[j] >= sc_lower
                increment = (
                    (1 << A * _BITS_PER_COUNT if sn_high & sc_high else 0)
                    | (1 << B * _BITS_PER_COUNT if sn_high & sc_low else 0)
                    | (1 << C * _BITS_PER_COUNT if sn_low & sc_low else 0)
                    | (1 << D * _BITS_PER_COUNT if sn_low & sc_high else 0)
                )
                row_counts += increment
                tail_counts[j] += increment
            _add_packed_counts(row_counts, partners, candidate, row_start + i)
        if is_symmetric:
            for j in range(width):
                _add_packed_counts(column_counts[j], partners, candidate, column_start + j)


@inlined
def _find_bin(similarity: float) -> np.int32:
    return np.int32((similarity + _TOLERANCE) * BIN_COUNT if similarity >= 0 else BIN_COUNT + 1.0)


@kernel
def _add_to_density(block: Floats, diagonal_offset: int, density: Counts) -> None:
    """Add the pairs of `block` (2, height, width) that are above the diagonal to `density`."""
    _, height, width = block.shape
    flat_density = density.reshape(-1)
    cells = np.empty(width, dtype=np.uint32)
    for i in range(height):
        for j in range(width):
            cells[j] = _find_bin(block[0, i, j]) * (BIN_COUNT + 2) + _find_bin(block[1, i, j])
        for cell in cells[max(0, diagonal_offset + i + 1) :]:
            flat_density[cell] += 1
