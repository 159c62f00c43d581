"""Records of named fields, compared by a weighted sum of per-field differences."""

from simfuse.core.elements.structured.codec import CODEC
from simfuse.core.elements.structured.measure import StructuredMeasure as MEASURE

__all__ = ["CODEC", "MEASURE"]
