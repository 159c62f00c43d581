"""One element of a cohort: its schema and every object's tuples."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from simfuse.core.data.schema import Schema
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.caching import Memoizing, locked_cached_property

UNTIMED = float("-inf")


# The columns of a typed tuple. An element has only those that its type uses.
TUPLE_COLUMNS = pl.Schema(
    {
        "field": pl.String,  # an attribute or a channel, else ""
        "time": pl.Float64,  # a number, seconds since 1970 in UTC for a date, or UNTIMED
        "number": pl.Float64,
        "text": pl.String,
    }
)
# Under a window's index with `date_fields: relative`, a structured element has these columns too.
DAYS_FROM_INDEX = "days_from_index"  # Float64, null where the value is not a date
IS_INDEX = "is_index"  # Boolean, in the element that has the index field


@dataclass(frozen=True)
class Element(Memoizing):
    """The tuples of one element, for all `size` objects of a cohort.

    `tuples` are distinct and sorted by `owner`, then by their other columns in order. An owner
    (Int64) is an object's index in the cohort's ids.
    """

    schema: Schema
    tuples: pl.DataFrame
    size: int

    @locked_cached_property
    def owners(self) -> Indices:
        """The object index of each tuple."""
        return self.tuples["owner"].to_numpy()

    @locked_cached_property
    def starts(self) -> Indices:
        """Tuple offsets: object `i` owns `tuples[starts[i] : starts[i + 1]]`."""
        return np.searchsorted(self.owners, np.arange(self.size + 1))

    @locked_cached_property
    def present(self) -> Mask:
        """A mask of the objects that have a value to compare."""
        starts = self.drop_index_field().starts
        return starts[1:] > starts[:-1]

    def drop_index_field(self) -> Self:
        """Return the element without the window's index field, which is day 0 for every object."""
        if IS_INDEX not in self.tuples.columns:
            return self
        return self.get_or_compute(
            IS_INDEX,
            lambda: replace(self, tuples=self.tuples.filter(~pl.col(IS_INDEX)).drop(IS_INDEX)),
        )

    @locked_cached_property
    def latest_indices_by_field(self) -> dict[str, Indices]:
        """For each field of a record, the tuple index of each object's latest value."""
        tuples = self.tuples.with_columns(index=np.arange(len(self.tuples)))
        if tuples["time"].is_finite().any():
            tuples = tuples.unique(["owner", "field"], keep="last", maintain_order=True)
        fields = tuples.group_by("field", maintain_order=True).agg("index")
        return {name: indices.to_numpy() for name, indices in zip(*fields, strict=True)}

    @locked_cached_property
    def plain_numbers(self) -> Floats:
        """Each tuple's `text` as a float, or NaN unless the whole text is a number."""
        return self.tuples["text"].cast(float, strict=False).to_numpy()

    def get_latest_tuples(self) -> pl.DataFrame:
        """Return each object's last tuple, which is its latest if `time` follows `owner`."""
        return self.tuples[self.starts[1:][self.present] - 1]

    def filter_tuples(self, condition: pl.Expr | Mask) -> Self:
        """Return the element with only the tuples that satisfy `condition`."""
        return replace(self, tuples=self.tuples.filter(condition))

    def reindex_objects(self, new_indices: Indices, size: int) -> Self:
        """Move object `i` to `new_indices[i]`, or drop it if that is -1.

        `new_indices` must preserve the order of the objects. `size` is the new object count.
        """
        owners = new_indices[self.owners]
        tuples = self.tuples.with_columns(owner=owners).filter(owners >= 0)
        return replace(self, tuples=tuples, size=size)
