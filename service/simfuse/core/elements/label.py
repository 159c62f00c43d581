"""A label: one outcome for each object. It has no measure, so it never enters a distance."""

from collections.abc import Sequence
from typing import Any, override

import polars as pl

from simfuse.core.data.element import UNTIMED
from simfuse.core.data.schema import Schema
from simfuse.core.elements.codec import Cell, Codec, StoredTuple, to_cell_text
from simfuse.core.parsing.canonical_values import normalize_word
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.value_format import map_distinct


class LabelCodec(Codec):
    """One untimed text value per object."""

    replacement_key = ()
    is_label = True
    has_levels = True

    @override
    def get_columns(self, schema: Schema) -> tuple[str, ...]:
        return ("text",)

    @override
    def to_cells(self, value: Any) -> list[Cell]:
        return [Cell(to_cell_text(value))]

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        text = map_distinct(rows["value"], normalize_word, pl.String())
        return rows.with_columns(field=pl.lit(""), time=pl.lit(UNTIMED), text=text)

    @override
    def format_value(self, tuples: Sequence[StoredTuple], schema: Schema) -> Any:
        return tuples[0][-1]


CODEC = LabelCodec()
