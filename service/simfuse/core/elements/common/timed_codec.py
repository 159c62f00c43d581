"""Codecs for values that are stored whole, each with an optional time."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, ClassVar, override

import numpy as np
import polars as pl

from simfuse.core.data.schema import Schema
from simfuse.core.elements.codec import Cell, Codec, StoredTuple, format_time, to_cell_text
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.value_format import map_distinct
from simfuse.errors import Invalid

LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)


class TimedCodec(Codec):
    """A codec whose object view is one value, or a list of values and `[time, value]` pairs."""

    field_is_time = True
    shape_message: ClassVar[str]  # the error message for a value of the wrong shape
    is_always_list: ClassVar[bool] = False  # whether a single untimed value is shown as a list

    @override
    def get_columns(self, schema: Schema) -> tuple[str, ...]:
        return ("time", "text")

    def is_single_value(self, value: Any) -> bool:
        """Return whether `value` is a single value instead of a list of them."""
        return not isinstance(value, (*LIST_TYPES, dict))

    def to_cell(self, value: Any) -> str | None:
        """Convert a single value to cell text."""
        return to_cell_text(value)

    def format_item(self, text: str) -> Any:
        """Convert a tuple's `text` to a single value of the object view."""
        return text

    @override
    def to_cells(self, value: Any) -> Iterator[Cell]:
        items = (
            value if isinstance(value, LIST_TYPES) and not self.is_single_value(value) else [value]
        )
        if (
            self.replacement_key and sum(map(self.is_single_value, items)) > 1
        ):  # one would replace the other
            raise Invalid(self.shape_message)
        for item in items:
            if self.is_single_value(item):
                yield Cell(self.to_cell(item))
            elif (
                isinstance(item, list | tuple) and len(item) == 2 and self.is_single_value(item[1])
            ):
                yield Cell(self.to_cell(item[1]), time=to_cell_text(item[0]))
            else:
                raise Invalid(self.shape_message)

    @override
    def format_value(self, tuples: Sequence[StoredTuple], schema: Schema) -> Any:
        items = [
            (format_time(time, schema), self.format_item(text))
            for time, text in sorted((time, text) for _, time, _, text in tuples)
        ]
        if len(items) == 1 and items[0][0] is None and not self.is_always_list:
            return items[0][1]
        return [value if time is None else [time, value] for time, value in items]


class MergingCodec(TimedCodec):
    """A codec that keeps different values at one time. `number` is a hash of the text."""

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        text = rows["value"].str.replace_all("\r\n", "\n", literal=True)
        return rows.with_columns(text=text, number=map_distinct(text, _hash_text, pl.Float64()))


def _hash_text(text: str) -> float:
    """Return a 52-bit hash, which a Float64 represents exactly."""
    return float(int.from_bytes(blake2b(text.encode(), digest_size=7).digest()) >> 4)
