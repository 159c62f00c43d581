"""Irregularly sampled time series, compared by dynamic time warping."""

from simfuse.core.elements.series.codec import CODEC
from simfuse.core.elements.series.measure import SeriesMeasure as MEASURE

__all__ = ["CODEC", "MEASURE"]
