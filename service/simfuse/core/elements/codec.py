"""The interface by which an element type parses, stores and formats its values."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from simfuse.core.data.element import UNTIMED
from simfuse.core.data.schema import Schema
from simfuse.core.parsing.canonical_values import format_date, simplify_number
from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid


class Cell(NamedTuple):
    """One value as text, as in a row of a long table."""

    value: str | None
    field: str | None = None
    time: str | None = None
    channel: str | None = None


# A stored tuple, as in `TUPLE_COLUMNS`: its field, time, number and text.
StoredTuple = tuple[str, float, float, str]


class Codec(ABC):
    """The conversion between an element type's input values and its stored tuples.

    A stored tuple is keyed by object, element, `field`, `time`, `number` and `ref`.
    """

    # Whether a long table's `field` column contains the time instead of a name.
    field_is_time: ClassVar[bool] = False

    # New tuples replace an object's stored tuples that are equal in these columns: () replaces the
    # whole value, and None merges. Of an upload's tuples with the same key, the last is used, so a
    # type that replaces stores its value in `text`.
    replacement_key: ClassVar[tuple[str, ...] | None] = None

    # What the tuples contain. Code outside a type tests these attributes, never the type's name.
    is_label: ClassVar[bool] = False  # an outcome to predict, which never enters a distance
    has_fields: ClassVar[bool] = False  # named fields, described by `Schema.fields`
    has_levels: ClassVar[bool] = False  # `text` is a category or a code
    has_points: ClassVar[bool] = False  # `number` is a measurement; `max_series_points` applies
    has_previews: ClassVar[bool] = False  # `text` refers to a stored preview image

    # Whether the columns of a wide table can be the parts of one value.
    accepts_wide_columns: ClassVar[bool] = False

    # Whether a time window drops untimed values, which may have been written after its end.
    requires_time_in_window: ClassVar[bool] = False
    # Whether a window's `index` may be `element` (its first time), or `element.part`.
    can_index_by_first_time: ClassVar[bool] = False
    can_index_by_part: ClassVar[bool] = False

    # Peak memory to load, fit and pack a tuple: 32 bytes each as read, sorted, normalized, packed.
    memory_bytes_per_tuple: ClassVar[int] = 128
    # Typical size of the index that a fit builds from the `text` column.
    index_bytes_per_text_byte: ClassVar[int] = 0

    @abstractmethod
    def get_columns(self, schema: Schema) -> tuple[str, ...]:
        """Return the tuple columns of an `Element` after `owner`, in sort order."""

    @abstractmethod
    def to_cells(self, value: Any) -> Iterable[Cell]:
        """Split a value of the object view into cells. Raise `Invalid` for a wrong shape."""

    @abstractmethod
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        """Parse the rows of all elements of this type, adding the columns `number` and `text`.

        `rows` has `row`, `object`, `element` (an Enum), `ref`, `field` ("" for none), `time`
        (Float64, UNTIMED for none), `value` (trimmed text, never missing), and `unit` and `channel`
        if the upload has them. Omit `number` or `text` if the type does not use it. Drop rows only
        through `context`, which reports them.
        """

    @abstractmethod
    def format_value(self, tuples: Sequence[StoredTuple], schema: Schema) -> Any:
        """Return one object's value for the object view, from its sorted, distinct tuples."""

    def to_text_expression(self) -> pl.Expr:
        """Return an expression that converts a stored tuple back to a `value` for `parse_rows`.

        It is used to apply a later declaration to stored values.
        """
        return pl.col("text")


def to_cell_text(value: Any) -> str | None:
    """Convert a scalar JSON or Python value to cell text. Raise `Invalid` for other values."""
    if type(value) is int:  # JSON numbers are the common case, so they are tested first
        return str(value)
    if type(value) is float:
        return repr(value + 0.0).removesuffix(".0")  # adding 0 converts -0.0 to 0.0
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (bool, np.bool_)):
        return "true" if value else "false"
    if isinstance(value, (int, np.integer)):
        return str(value)
    if isinstance(value, (float, np.floating)):
        return to_cell_text(float(value))
    if isinstance(value, date):
        return value.isoformat()
    raise Invalid(f"expected a number, a text or a boolean, not a {type(value).__name__}")


def format_time(time: float, schema: Schema) -> float | str | None:
    """Return a stored time as the object view has it: a date, a number, or None if untimed."""
    if time == UNTIMED:
        return None
    return format_date(time) if schema.clock == "date" else simplify_number(time)
