"""Conversion of lists of API records to the frame type that the caller requested."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

lazy import pandas as pd
lazy import polars as pl

Record = dict[str, Any]
FrameKind = Literal["polars", "pandas", "records"]

# Fields that hold a mapping. Each key becomes a column, such as `elements.PSA`.
EXPANDED_FIELDS = ("elements", "shares", "probabilities", "partners", "support")


class FrameBuilder[Frame](Protocol):
    """A function that builds one type of frame."""

    def __call__(self, records: Iterable[Record], columns: Sequence[str]) -> Frame:
        """Return a frame in which `columns` come first, and exist even without `records`."""


def build_records(records: Iterable[Record], columns: Sequence[str]) -> list[Record]:
    """Return the records unchanged, as a list."""
    return list(records)


def build_polars_frame(records: Iterable[Record], columns: Sequence[str]) -> Any:
    """Return the records as a polars frame."""
    return pl.DataFrame(
        pl.Series(
            name,
            values,
            pl.Float64 if _is_null_numeric_column(name, values) else None,
            strict=False,
        )
        for name, values in to_columns(records, columns).items()
    )


def build_pandas_frame(records: Iterable[Record], columns: Sequence[str]) -> Any:
    """Return the records as a pandas frame."""
    table = to_columns(records, columns)
    dtypes = {
        name: float for name, values in table.items() if _is_null_numeric_column(name, values)
    }
    return pd.DataFrame(table).astype(dtypes) if dtypes else pd.DataFrame(table)


FRAME_BUILDERS: dict[FrameKind, FrameBuilder[Any]] = {
    "polars": build_polars_frame,
    "pandas": build_pandas_frame,
    "records": build_records,
}


def to_columns(
    records: Iterable[Record], leading_columns: Sequence[str] = ()
) -> dict[str, list[Any]]:
    """Flatten the records and return their values by column, with None for absent keys."""
    rows = list(map(_flatten_record, records))
    names = dict.fromkeys([*keys for keys in [leading_columns, *rows]])
    return {name: [row.get(name) for row in rows] for name in names}


def _flatten_record(record: Record) -> Record:
    flattened: Record = {}
    for name, value in record.items():
        if name in EXPANDED_FIELDS and not isinstance(value, list):
            for key, item in (value or {}).items():
                flattened[f"{name}.{key}"] = item
        else:
            flattened[name] = value["text"] if name == "rule" and value else value
    return flattened


def _is_null_numeric_column(name: str, values: list[Any]) -> bool:
    """Return whether a column is numeric although it contains only nulls."""
    is_numeric = name in ("fm", "dfm") or name.partition(".")[0] in EXPANDED_FIELDS
    return is_numeric and all(value is None for value in values)
