"""Counts and error messages of the rows that parsing excludes."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import polars as pl

from simfuse.errors import BadRows

MAX_REPORTED_PROBLEMS = 100


class RowProblem(TypedDict):
    """The number of a rejected row, and the reason."""

    row: int
    detail: str


@dataclass
class ParseReport:
    """The rows of one request that were missing, rejected or skipped."""

    missing_count: int = 0
    rejected_count: int = 0
    problems: list[RowProblem] = field(default_factory=list)  # those with the lowest row numbers
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    missing_rows: list[pl.DataFrame] = field(default_factory=list)  # of the current batch only
    unknown_elements: set[str] = field(default_factory=set)  # see `ParseContext.is_query`

    def reject_rows(
        self,
        rows: pl.DataFrame,
        invalid_mask: pl.Series,
        reason: str | Callable[[Mapping[str, Any]], str],
    ) -> pl.DataFrame:
        """Record the rows in `invalid_mask` as rejected, and return the other rows.

        `reason` is the error message, or a function that formats it from one row.
        """
        if not invalid_mask.any():
            return rows
        rejected = rows.filter(invalid_mask)
        self.rejected_count += len(rejected)
        for row in rejected.bottom_k(MAX_REPORTED_PROBLEMS, by="row").iter_rows(named=True):
            location = ", ".join(
                f"{name} {row[name][:80]!r}" for name in ("object", "element") if row.get(name)
            )
            message = reason if isinstance(reason, str) else reason(row)
            detail = f"{location}: {message}".lstrip(": ")
            self.problems.append({"row": row["row"], "detail": detail})
        self.problems.sort(key=lambda problem: problem["row"])
        del self.problems[MAX_REPORTED_PROBLEMS:]
        return rows.filter(~invalid_mask.fill_null(False))

    def omit_missing(self, rows: pl.DataFrame, missing_mask: pl.Series) -> pl.DataFrame:
        """Record the rows in `missing_mask` as missing values, and return the other rows."""
        if not missing_mask.any():
            return rows
        self.missing_rows.append(rows.select("object", "element", "ref").filter(missing_mask))
        self.missing_count += len(self.missing_rows[-1])
        return rows.filter(~missing_mask.fill_null(False))

    def raise_if_rejected(self, hint: str = "") -> None:
        """Raise `BadRows`, with `hint` appended to its message, if any row was rejected."""
        if not self.rejected_count:
            return
        first = self.problems[0]
        others = f" ({self.rejected_count - 1} more are bad)" if self.rejected_count > 1 else ""
        detail = f"Row {first['row']}: {first['detail'].rstrip()}{others}. {hint}".rstrip()
        raise BadRows(detail, rejected=self.rejected_count, problems=self.problems)
