"""Run DTW in float32 where that stays within 1e-5 of float64, and in float64 elsewhere.

The choice depends only on the two series, so a pair's distance is bit-identical in any block.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from simfuse.core.elements.series.dtw import (
    NO_BAND,
    LaneLayout,
    Values,
    compute_dtw_block,
    pack_simd_lanes,
)
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.caching import locked_cached_property

MAX_FLOAT32_LENGTH = 512  # longer sums of equal differences accumulate too much rounding error
FLOAT32_LIMIT_FACTOR = 32  # in typical distances; float32 then rounds to 2e-6 of one
MAX_VALUE = 1e150  # its square is finite
MAX_FLOAT32_VALUE = 1e17
SAMPLE_SIZE = 32


@dataclass(frozen=True)
class PackedSeries:
    """A series element in both precisions, with values of shape (point, channel).

    `is_large` marks the series whose values are too large for float32 to resolve their difference
    from another such series.
    """

    values64: Floats
    values32: Values
    starts: Indices
    lengths: Indices
    short_lengths: Indices  # 0 for a long series, which the float32 pass then skips
    is_large: Mask
    is_long: Mask
    is_float32_only: bool

    @classmethod
    def from_values(cls, values: Floats, starts: Indices, float32_limit: float) -> Self:
        """Pack `values[point, channel]`. `starts` has each object's offset, and the point count."""
        lengths = starts[1:] - starts[:-1]
        is_large, is_long = np.zeros(len(lengths), bool), lengths > MAX_FLOAT32_LENGTH
        values32 = values
        if len(values) and max(values.max(), -values.min()) > min(float32_limit, MAX_FLOAT32_VALUE):
            values = values.clip(-MAX_VALUE, MAX_VALUE)
            values32 = values.clip(-MAX_FLOAT32_VALUE, MAX_FLOAT32_VALUE)
            points = np.flatnonzero(np.abs(values) > float32_limit) // values.shape[1]
            is_large[np.searchsorted(starts, points, side="right") - 1] = True
        short_lengths = np.where(is_long, 0, lengths)
        is_float32_only = not (is_large.any() or is_long.any())
        return cls(
            values,
            values32.astype("f4"),
            starts,
            lengths,
            short_lengths,
            is_large,
            is_long,
            is_float32_only,
        )

    def get_lane_layout(self, columns: Indices) -> LaneLayout:
        """Return the float32 lane layout of the objects `columns`.

        The layout of the whole cohort is cached, because it takes longer than a query's DTW.
        """
        if len(columns) == len(self.lengths) and (columns[1:] > columns[:-1]).all():
            return self._full_lane_layout
        return pack_simd_lanes(self.values32, self.starts, self.short_lengths, columns)

    @locked_cached_property
    def _full_lane_layout(self) -> LaneLayout:
        return pack_simd_lanes(
            self.values32, self.starts, self.short_lengths, np.arange(len(self.lengths))
        )


def estimate_float32_limit(values: Floats, starts: Indices, clean_indices: Indices) -> float:
    """Return the largest magnitude for float32, from the distances in a sample of series."""
    lengths = np.minimum(np.diff(starts), MAX_FLOAT32_LENGTH)
    sample = clean_indices[:: len(clean_indices) // SAMPLE_SIZE + 1].copy()
    distances = np.empty((len(sample), len(sample)), np.float32)
    series = (values, starts, lengths, sample)
    compute_dtw_block(*series, *pack_simd_lanes(*series), NO_BAND, True, distances)
    positive_distances = distances[distances > 0]
    return (
        FLOAT32_LIMIT_FACTOR * float(np.quantile(positive_distances, 0.9))
        if len(positive_distances)
        else 0
    )


def compute_dtw_distances(
    left: PackedSeries,
    rows: Indices,
    right: PackedSeries,
    columns: Indices,
    band: int,
    length_under_root: bool,
    out: Distances,
) -> None:
    """Write DTW distances to `out[row, column]`, recomputing in float64 where necessary."""
    compute_dtw_block(
        *(left.values32, left.starts, left.short_lengths, rows),
        *right.get_lane_layout(columns),
        *(band, length_under_root, out),
    )
    if left.is_float32_only and right.is_float32_only:
        return

    def recompute_in_float64(row_mask: Mask, column_mask: Mask, *, transpose: bool = False) -> None:
        if not (row_mask.any() and column_mask.any()):
            return
        row_series = (left.values64, left.starts, left.lengths, rows[row_mask])
        column_series = (right.values64, right.starts, right.lengths, columns[column_mask])
        if transpose:
            row_series, column_series = column_series, row_series
        exact = np.zeros((len(row_series[3]), len(column_series[3])), np.float32)
        if not (left is right and exact.size == 1 and row_series[3] == column_series[3]):
            compute_dtw_block(
                *row_series, *pack_simd_lanes(*column_series), band, length_under_root, exact
            )
        out[np.ix_(row_mask, column_mask)] = exact.T if transpose else exact

    long_rows, long_columns = left.is_long[rows], right.is_long[columns]
    recompute_in_float64(left.is_large[rows] & ~long_rows, right.is_large[columns] & ~long_columns)
    # A long series is never a lane beside short ones, which would all be padded to its length.
    recompute_in_float64(long_rows, ~long_columns)
    recompute_in_float64(~long_rows, long_columns, transpose=True)
    recompute_in_float64(long_rows, long_columns)
