"""The distance between two images."""

from typing import Self, override

import numpy as np
from pydantic import Field

from simfuse.core.data.element import Element
from simfuse.core.elements.common.dense_distances import DenseVectors, sum_differences
from simfuse.core.elements.image.codec import decode_histogram
from simfuse.core.elements.image.histogram import MAX_BINS, WHITE_LEVEL, IntensityHistogram
from simfuse.core.elements.measure import Measure, MeasureSettings
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.jit import kernel

PERCENTILES = (5, 25, 50, 75, 95)


class ImageOptions(Model):
    """The options of an image element's distance."""

    bins: int = Field(256, ge=2, le=MAX_BINS)


class ImageMeasure(Measure[DenseVectors]):
    """The Earth Mover's Distance between the latest images. Black to white has distance 1.

    The bins divide the `span` gray levels from `start`. That is the whole scale, or the half,
    quarter and so on that contains the cohort, since a 16-bit file often uses a small part of its
    range.
    """

    Options = ImageOptions
    seconds_per_tuple = 6e-9

    options: ImageOptions
    start: int
    span: int

    @classmethod
    @override
    def fit(cls, element: Element, options: ImageOptions, settings: MeasureSettings) -> Self:
        _, histograms = _get_histograms(element)
        min_level = min((histogram.first for histogram in histograms), default=0)
        max_level = max((histogram.last for histogram in histograms), default=0)
        span = MAX_BINS
        while (start := _choose_start_level(min_level, span)) + span <= max_level:
            span *= 2
        return cls(options=options, start=start, span=span)

    @override
    def pack(self, element: Element) -> DenseVectors:
        """Pack cumulative histograms: in one dimension, the distance is the area between them."""
        owners, histograms = _get_histograms(element)
        bins = self.options.bins
        areas = np.zeros((len(histograms), bins + 1))
        for area, histogram in zip(areas, histograms, strict=True):
            _compute_cumulative_histogram(
                histogram.counts, histogram.first - self.start, histogram.step, self.span, area
            )
        return DenseVectors.from_array(
            areas * (self.span / bins / WHITE_LEVEL), owners=owners, size=element.size
        )

    @override
    def compute_distances(
        self,
        left: DenseVectors,
        rows: Indices,
        right: DenseVectors,
        columns: Indices,
        out: Distances,
    ) -> None:
        sum_differences(left, rows, right, columns, out, squared=False)

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        names = ["mean grey", "contrast", *(f"grey at {percentile}%" for percentile in PERCENTILES)]
        table = np.full((len(names), element.size), np.nan)
        for owner, histogram in zip(*_get_histograms(element), strict=True):
            levels, fractions = (
                histogram.levels / WHITE_LEVEL,
                histogram.counts / histogram.counts.sum(),
            )
            mean = levels @ fractions
            indices = np.searchsorted(100 * fractions.cumsum(), PERCENTILES)
            table[:, owner] = mean, np.sqrt((levels - mean) ** 2 @ fractions), *levels[indices]
        return dict(zip(names, table, strict=True))


def _get_histograms(element: Element) -> tuple[Indices, list[IntensityHistogram]]:
    def decode_latest() -> tuple[Indices, list[IntensityHistogram]]:
        latest = element.get_latest_tuples()
        return latest["owner"].to_numpy(), list(map(decode_histogram, latest["text"].to_list()))

    return element.get_or_compute(IntensityHistogram, decode_latest)


@kernel
def _compute_cumulative_histogram(
    counts: Indices, first: int, step: int, span: int, area: Floats
) -> None:
    """Fill `area[bins + 1]` with the cumulative pixel fraction of each bin but the last.

    A new image may extend past the cohort's bins. The last two entries are the cost of moving its
    pixels from below and from above into the bins.
    """
    bins, pixel_count = len(area) - 1, counts.sum()
    for index in range(len(counts)):
        bin_index, fraction = (first + index * step) * bins // span, counts[index] / pixel_count
        if bin_index < bins - 1:
            area[max(bin_index, 0)] += fraction
        area[-2] += fraction * max(-bin_index, 0)
        area[-1] += fraction * max(bin_index - (bins - 1), 0)
    for index in range(1, bins - 1):
        area[index] += area[index - 1]


def _choose_start_level(min_level: int, span: int) -> int:
    """Return a round level at or below `min_level`, from which `span` does not exceed white."""
    return min(min_level - min_level % (span // 4), max(0, WHITE_LEVEL - span))
