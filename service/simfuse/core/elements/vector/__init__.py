"""User-supplied embeddings, compared by cosine or Euclidean distance."""

from simfuse.core.elements.vector.codec import VectorCodec
from simfuse.core.elements.vector.measure import VectorMeasure

CODEC = VectorCodec()
MEASURE = VectorMeasure
