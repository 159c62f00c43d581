"""Images, compared by the Earth Mover's Distance between their gray-level histograms."""

from simfuse.core.elements.image.codec import ImageCodec
from simfuse.core.elements.image.measure import ImageMeasure

CODEC = ImageCodec()
MEASURE = ImageMeasure
