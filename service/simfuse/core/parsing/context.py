"""The state of one request while its rows are parsed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from simfuse.core.data.schema import Schema
from simfuse.core.parsing.report import ParseReport
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.limits import Limits


def get_enum_categories(column: pl.Series) -> list[str]:
    """Return the categories of an Enum column, in the order of their physical codes."""
    dtype = column.dtype
    assert isinstance(dtype, pl.Enum)
    return dtype.categories.to_list()


@dataclass
class ImageBuffer:
    """The images that one request has decoded."""

    previews: dict[str, bytes] = field(default_factory=dict)  # PNG by digest, until it is stored
    pixel_count: int = 0


@dataclass
class ParseContext:
    """The schemas and value format of one request. Each batch can add inferred properties.

    `is_query` is true for objects that are compared and not stored. Their elements without a
    schema are dropped and listed in `report.unknown_elements`. `limits` is None in the library.
    """

    schemas: dict[str, Schema]
    value_format: ValueFormat = field(default_factory=ValueFormat)
    is_query: bool = False
    limits: Limits | None = None
    report: ParseReport = field(default_factory=ParseReport)
    images: ImageBuffer = field(default_factory=ImageBuffer)

    def update_schema(self, element: str, **properties: Any) -> None:
        """Set inferred properties in the schema of `element`."""
        field_count = max(len(properties.get(key, ())) for key in ("tallies", "channels"))
        self.check_field_count(element, field_count)
        self.schemas[element] = self.schemas[element].model_copy(update=properties)

    def check_element_count(self, new_names: Collection[str]) -> None:
        """Enforce `max_elements` on the known elements together with `new_names`."""
        if self.limits:
            count = len({*self.schemas, *new_names})
            self.limits.check_limit(
                "max_elements", count, "The dataset would have {} elements or more"
            )

    def check_field_count(self, element: str, count: int) -> None:
        """Enforce `max_fields` on `element`."""
        if self.limits:
            self.limits.check_limit(
                "max_fields", count, f"{element!r} would have {{}} fields or more"
            )

    def check_series_length(self, element: str, point_count: int) -> None:
        """Enforce `max_series_points` on one object's series in `element`."""
        if self.limits:
            message = f"An object's series {element!r} would have {{}} points"
            self.limits.check_limit("max_series_points", point_count, message)

    def map_schemas(
        self, rows: pl.DataFrame, getter: Callable[[Schema], Any], dtype: type[pl.DataType]
    ) -> pl.Series:
        """Return `getter(schema)` for the element of each row, or null if it has no schema."""
        elements = rows["element"]
        values = [
            schema and getter(schema)
            for schema in map(self.schemas.get, get_enum_categories(elements))
        ]
        return pl.Series(values, dtype=dtype).gather(elements.to_physical())
