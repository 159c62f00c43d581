"""The output of every reader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from simfuse.core.parsing.context import ParseContext

# Keys of `ParseReport.skipped`, which responses publish.
OLDER_VERSION = "older version"
LATER_VISIT = "not the earliest visit"
UNRESOLVED_LINK = "waiting for its Medication"
NO_MEDICATION = "Medication cannot be found"


@dataclass(frozen=True)
class Batch:
    """Raw rows, and the metadata that an upload compares with the stored data.

    `rows` may have two more columns. A row with a `visit` time is skipped if an earlier visit is
    known. A row with a `link` takes the value that this ref has in `link_values`, in this upload or
    in another.
    """

    rows: pl.DataFrame  # raw rows, as defined in `core.loading.row_parser`
    source_count: int  # the number of source rows or resources read
    object_ids: Sequence[str] = ()  # if given: all object ids, including those without a row
    retracted_refs: Sequence[str] = ()  # refs without a row, whose stored tuples are removed
    has_generated_ids: bool = False  # the ids are row numbers
    versions: Mapping[str, int] = field(default_factory=dict)  # by ref; older ones are skipped
    link_values: Mapping[str, str] = field(default_factory=dict)  # by ref; "" for none

    @property
    def links(self) -> list[str]:
        """The refs that the rows link to."""
        return self.rows["link"].drop_nulls().to_list() if "link" in self.rows.columns else []

    def resolve_links(self, values: Mapping[str, str]) -> tuple[Self, int]:
        """Return a copy with `values` (by ref) filled in, and the number of unresolved links."""
        if not self.links:
            return self, 0
        link = self.rows["link"]
        value = link.replace_strict(values, default=None, return_dtype=pl.String)
        rows = self.rows.with_columns(value=value.zip_with(link.is_not_null(), self.rows["value"]))
        return replace(self, rows=rows), value.null_count() - link.null_count()


# A reader records rejected rows in `context.report`, and may add schemas to `context.schemas`.
Source = Callable[[ParseContext], Iterator[Batch]]
