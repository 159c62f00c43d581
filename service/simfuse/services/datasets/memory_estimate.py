"""Estimate the memory that elements need once they are loaded and measured."""

from typing import NamedTuple

from simfuse.core.data.element import Element
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec

BYTES_PER_OBJECT = 40  # offsets and masks, also for an object that lacks the element
BYTES_PER_RECORD_CELL = 32  # records are encoded as a dense table of objects by fields
TEXT_COPIES = 3


class DataSize(NamedTuple):
    """The number of tuples, and the UTF-8 bytes of their `field` and `text` columns."""

    tuple_count: int
    text_bytes: int

    def scale(self, fraction: float) -> DataSize:
        """Return the expected size of `fraction` of the objects."""
        return DataSize(round(self.tuple_count * fraction), round(self.text_bytes * fraction))


def measure_element(element: Element) -> DataSize:
    """Return the size of an element that is in memory."""
    tuples = element.tuples
    if tuples.is_empty():
        return DataSize(0, 0)
    columns = [tuples[name] for name in ("field", "text") if name in tuples.columns]
    return DataSize(len(tuples), sum(int(column.estimated_size()) for column in columns))


def estimate_element_bytes(schema: Schema, object_count: int, size: DataSize) -> int:
    """Estimate the peak memory to load, fit and pack one element of `object_count` objects."""
    field_count = len(schema.fields.keys() | schema.tallies.keys())
    return (
        size.tuple_count * get_codec(schema.type).memory_bytes_per_tuple
        + size.text_bytes * TEXT_COPIES
        + object_count * (BYTES_PER_OBJECT + field_count * BYTES_PER_RECORD_CELL)
    )
