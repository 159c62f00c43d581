"""Build raw rows (see `row_parser`) from the object view and from typed frames."""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import polars as pl

from simfuse.core.data.schema import Schema
from simfuse.core.elements import TYPES, get_codec
from simfuse.core.elements.codec import Cell, to_cell_text
from simfuse.core.loading.row_parser import RAW_COLUMNS
from simfuse.core.parsing.identifiers import NAME_RULE, is_valid_name
from simfuse.core.parsing.times import get_time_mask
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.errors import Invalid
from simfuse.memory_budget import reserve_memory

PARSING_PURPOSE = "one batch of values"

_get_cell_value = itemgetter(0)


class RawRowBuilder:
    """Collects values of the object view as raw rows. It adds new elements to `schemas`."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._row_numbers: list[int] = []
        self._ids: list[str] = []
        self._names: list[str] = []
        self._split_into_cells: list[Cell] = []
        self._character_count = 0

    @property
    def estimated_bytes(self) -> int:
        """The peak memory to build and type the rows."""
        return estimate_parsing_bytes(len(self._split_into_cells), self._character_count)

    def add_value(self, row_number: int, id_: str, name: str, value: Any) -> None:
        """Add an object's value of the element `name`."""
        try:
            cells = _split_into_cells(name, value, self._schemas)
        except Invalid as error:
            detail = f"Object {id_!r}, element {name[:80]!r}: {error.detail.removesuffix('.')}."
            raise type(error)(detail, **error.extra) from None
        self._split_into_cells += cells
        self._row_numbers += [row_number] * len(cells)
        self._ids += [id_] * len(cells)
        self._names += [name] * len(cells)
        self._character_count += sum(map(len, filter(None, map(_get_cell_value, cells))))

    def build_rows(self) -> pl.DataFrame:
        """Return one raw row for each cell that was added."""
        reserve_memory(self.estimated_bytes, PARSING_PURPOSE)
        columns: dict[str, Any] = {"object": self._ids, "element": self._names, "value": []}
        if self._split_into_cells:
            parts = zip(Cell._fields, zip(*self._split_into_cells, strict=True), strict=True)
            columns |= {name: part for name, part in parts if name == "value" or any(part)}
        try:
            text = [pl.Series(name, part, dtype=pl.String) for name, part in columns.items()]
        except UnicodeError, TypeError:
            raise Invalid("An id, a name or a value is not valid Unicode text.") from None
        return pl.DataFrame([pl.Series("row", self._row_numbers, dtype=pl.Int64), *text])


def estimate_parsing_bytes(cell_count: int, text_bytes: int) -> int:
    """Estimate the peak memory to type one batch of cells."""
    return 400 * cell_count + 8 * text_bytes


def build_rows_from_objects(
    objects: Iterable[tuple[str, Mapping[str, Any]]], schemas: dict[str, Schema]
) -> pl.DataFrame:
    """Return raw rows with one `row` number per object, and add new elements to `schemas`."""
    builder = RawRowBuilder(schemas)
    for row_number, (id_, elements) in enumerate(objects, start=1):
        for name, value in elements.items():
            builder.add_value(row_number, id_, name, value)
    return builder.build_rows()


def build_rows_from_frame(frame: Any) -> pl.DataFrame:
    """Return the raw rows of a polars or pandas frame. Raise `Invalid` if a column is missing."""
    if missing_columns := [
        name for name in ("object", "element", "value") if name not in frame.columns
    ]:
        raise Invalid(f"The table has no column {missing_columns[0]!r}.")
    columns = [
        _convert_frame_column(name, frame[name]) for name in RAW_COLUMNS if name in frame.columns
    ]
    return pl.DataFrame(columns).with_columns(row=pl.int_range(1, pl.len() + 1))


def to_text_column(column: pl.Series) -> pl.Series:
    """Convert a typed column to String, formatted as single values of the object view are."""
    try:
        return _format_column(column)
    except pl.exceptions.PanicException:
        raise Invalid(f"The column {column.name!r} has an out-of-range {column.dtype}.") from None


def _format_column(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_float():
        return column.cast(pl.String).str.strip_suffix(".0")
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return column.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    if isinstance(dtype, pl.Datetime | pl.Time):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" if dtype == pl.Datetime else "%T%.f")
    if isinstance(dtype, pl.Duration):
        return to_text_column(column.dt.total_microseconds() / 1e6)
    if isinstance(dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric():  # type: ignore[attr-defined]
        joined = column.cast(pl.List(pl.String)).list.join(",", ignore_nulls=False)
        return ("[" + joined + "]").alias(column.name)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise Invalid(f"The column {column.name!r} has type {dtype}, not single values.")
    return column.cast(pl.String)


def _convert_frame_column(name: str, column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return to_text_column(column)
    if column.dtype.kind in "iufb" and not column.hasnans:
        return to_text_column(pl.Series(name, column.to_numpy()))
    values = column.astype(object).where(column.notna(), None).tolist()
    return pl.Series(name, [to_cell_text(value) for value in values], dtype=pl.String)


def _split_into_cells(name: str, value: Any, schemas: dict[str, Schema]) -> list[Cell]:
    if not is_valid_name(name):
        raise Invalid(f"an element's name {NAME_RULE}")
    if value is None or (isinstance(value, list | dict) and not value):
        return []
    if name not in schemas:
        schemas[name] = Schema(type=_infer_type_from_shape(value))
    return list(get_codec(schemas[name].type).to_cells(value))


def _infer_type_from_shape(value: Any) -> str:
    if isinstance(value, Mapping):
        keys = pl.Series([to_cell_text(key) for key in value], dtype=pl.String)
        has_channels = all(map(_is_point_list, value.values()))
        return (
            "series" if has_channels or get_time_mask(keys, ValueFormat()).all() else "structured"
        )
    if _is_point_list(value):
        return "series"
    raise Invalid(f"a bare value or list needs its type declared, as one of {', '.join(TYPES)}")


def _is_point_list(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(point, list | tuple) for point in value)
    return getattr(value, "ndim", 0) == 2
