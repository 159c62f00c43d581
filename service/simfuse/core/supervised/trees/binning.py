"""Features as small integer codes, so that split search uses histograms and never sorts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.jit import kernel

BinCodes = NDArray[np.int16]

MAX_BINS = 1024


@dataclass(frozen=True)
class BinnedFeatures:
    """The bin of each value, as `codes[field, row]`, which is -1 where the value is missing.

    A bin spans `minima[field, bin]` to `maxima[field, bin]`. Each distinct value has its own bin.
    Beyond `MAX_BINS` of them, numbers are binned by quantile, and the rarest categories are
    treated as missing.
    """

    codes: BinCodes
    categorical: Mask
    minima: Floats
    maxima: Floats

    @classmethod
    def from_values(cls, values: Floats, categorical: Mask) -> Self:
        """Bin `values`, of shape (row_count, field_count)."""
        codes = np.full(values.shape[::-1], -1, dtype=np.int16)
        minima, maxima = np.zeros((2, len(codes), MAX_BINS))
        for field, column in enumerate(values.T):
            column = _mask_rare_levels(column) if categorical[field] else np.array(column)
            # Sorting is several times slower if the array contains NaN.
            order = np.argsort(np.fmin(column, np.inf))
            _assign_bins(column, order, codes[field], minima[field], maxima[field])
        return cls(codes, np.array(categorical), minima, maxima)

    def compute_thresholds(self, fields: Indices, cuts: Indices) -> Floats:
        """Return a number with few digits between each bin in `cuts` and the next bin."""
        lower, upper = self.maxima[fields, cuts], self.minima[fields, cuts + 1]
        with np.errstate(all="ignore"):
            digits = np.ceil(-np.log10((upper - lower) / 4))
            midpoint, scale = lower / 2 + upper / 2, 10 ** np.abs(digits)
            rounded = np.where(
                digits > 0, np.round(midpoint * scale) / scale, np.round(midpoint / scale) * scale
            )
        return np.where((lower <= rounded) & (rounded < upper), rounded, lower)


def _mask_rare_levels(column: Floats) -> Floats:
    """Replace unseen categories, and all but the `MAX_BINS` most frequent, with NaN."""
    keep_mask = column >= 0
    if (column >= MAX_BINS).any():
        levels, counts = np.unique(column[keep_mask], return_counts=True)
        keep_mask = np.isin(column, levels[np.argsort(-counts, kind="stable")[:MAX_BINS]])
    return np.where(keep_mask, column, np.nan)


@kernel
def _assign_bins(
    column: Floats, order: Indices, codes: BinCodes, minima: Floats, maxima: Floats
) -> None:
    """Write each present value's bin to `codes`, and each bin's range to `minima` and `maxima`.

    `column`, `order` and `codes` have shape (row_count,), and the ranges have shape (MAX_BINS,).
    `order` sorts `column` and is overwritten.
    """
    present_count, distinct_count, previous = 0, 0, np.nan
    for row in order:
        if not np.isnan(column[row]):
            order[present_count] = row
            present_count += 1
            distinct_count += column[row] != previous
            previous = column[row]
    code, quantile = -1, -1
    for rank in range(present_count):
        value = column[order[rank]]
        if code < 0 or (
            value != maxima[code]
            and (distinct_count <= MAX_BINS or rank * MAX_BINS // present_count > quantile)
        ):
            code, quantile = code + 1, rank * MAX_BINS // present_count
            minima[code] = value
        codes[order[rank]], maxima[code] = code, value
