"""Outlier fences, which keep a typo such as pH 735 out of the fitted statistics."""

import math

import numpy as np

from simfuse.core.utils.array_types import Floats, Mask
from simfuse.core.utils.base_model import Model

MIN_VALUE_COUNT = 20
FENCE_MARGIN = 10  # in ranges from the 5th to the 95th percentile
MAX_LISTED_SUSPECTS = 1000

Fences = tuple[float, float]


class FieldStatistics(Model):
    """Statistics of a numeric field or a series channel, computed without the suspects."""

    fences: Fences | None = None
    mean: float = 0
    deviation: float = 1
    range: float = 1

    @classmethod
    def fit(cls, values: Floats, *, fenced: bool) -> FieldStatistics:
        """Compute the statistics of `values`, which have no NaN, with fences if `fenced`."""
        fences = compute_fences(values) if fenced else None
        inliers = values[~cls(fences=fences).find_suspects(values)]
        if len(inliers) == 0:
            return cls()
        value_range = np.ptp(inliers)
        if value_range == 0:  # the computed deviation of equal values is not always exactly 0
            return cls(fences=fences, mean=inliers[0])
        deviation = inliers.std(ddof=1) or 1
        return cls(fences=fences, mean=inliers.mean(), deviation=deviation, range=value_range)

    def find_suspects(self, values: Floats) -> Mask:
        """Return a mask of the `values` that lie outside the fences."""
        low, high = self.fences or (-math.inf, math.inf)
        return (values < low) | (values > high)

    def prune_values(self, remaining: Floats, *, keep_range: bool = False) -> FieldStatistics:
        """Drop the statistics that are an erased object's own and that no distance needs.

        `remaining` has the other objects' values, on the scale of `mean` and with no NaN. Without
        any, every statistic describes erased objects alone. The mean of a constant field is its
        value. The range is the maximum wherever the minimum is 0.
        """
        if len(remaining) == 0:
            return FieldStatistics()
        is_erased_constant = self.deviation == self.range == 1 and self.mean not in remaining
        return FieldStatistics(
            fences=self.fences,
            mean=0 if is_erased_constant else self.mean,
            deviation=self.deviation,
            range=self.range if keep_range else 1,
        )


def compute_fences(values: Floats) -> Fences | None:
    """Return the lower and upper fence of `values`, which have no NaN, or None if undefined."""
    if len(values) < MIN_VALUE_COUNT:
        return None
    tail_count = -(-(len(values) - 1) // 20)  # the percentiles are rounded towards the middle
    low, high = np.sort(values)[[tail_count, -1 - tail_count]].tolist()
    margin = FENCE_MARGIN * (high - low)
    fences = low - margin, high + margin
    return fences if margin > 0 and np.isfinite(fences).all() else None
