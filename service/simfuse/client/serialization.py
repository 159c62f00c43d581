"""Serialization of files, frames, arrays and objects as request bodies.

Frames and arrays are sent as Parquet, and everything else that is not a file as JSON.
"""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
lazy import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy from numpy.typing import NDArray
lazy from pyarrow import ArrowException

from simfuse.client.progress import ProgressCallback
from simfuse.errors import Invalid


def to_json_value(value: Any) -> Any:
    """Convert a Python, NumPy or pandas value to a JSON type, or raise `TypeError`."""
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if hasattr(value, "tolist") and getattr(value, "dtype", None) == "float32":
        value = value.astype(str).astype(float)  # send 0.1, not 0.10000000149
    elif hasattr(value, "flat") and value.dtype.kind == "M":
        value = value.astype("datetime64[us]")  # `tolist` gives integers for nanoseconds
    if hasattr(value, "total_seconds"):
        return f"{'-' if value.days < 0 else ''}PT{abs(value.total_seconds()):f}S"
    for method in ("isoformat", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    if hasattr(value, "__float__"):
        return float(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")


def _encode_json(content: Any, convert: Callable[[Any], Any]) -> bytes:
    encoder = msgspec.json.Encoder(enc_hook=convert, decimal_format=float)
    return encoder.encode(content)


def to_polars(data: Any) -> pl.DataFrame:
    """Convert a frame or a 2-D array to polars. Named pandas indices become columns."""
    if isinstance(data, pl.DataFrame):
        return data
    if _is_pandas(data):
        index_names = [name for name in data.index.names if name not in (None, *data.columns)]
        data = data.reset_index(index_names) if index_names else data
        if len(set(map(str, data.columns))) < len(data.columns):
            raise Invalid("data: the column names of a frame must be unique.")
        return pl.DataFrame(
            [_convert_column(column).alias(str(name)) for name, column in data.items()]
        )
    if getattr(data, "ndim", None) == 2:
        return pl.from_numpy(
            data, schema=[f"x{index}" for index in range(data.shape[1])], orient="row"
        )
    raise TypeError(
        "data must be a path, bytes, a pandas or polars frame, a 2-D array or "
        f"{{id: {{element: value}}}}, got {type(data).__name__}."
    )


def get_rows(table: Any) -> Any:
    """Return the rows of a frame, or any other iterable unchanged."""
    return to_polars(table).rows() if hasattr(table, "columns") else table


def get_index_name(data: Any) -> str | None:
    """Return the name of a pandas frame's index, which holds the ids if it has a name."""
    return str(data.index.name) if _is_pandas(data) and data.index.name is not None else None


def _is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _convert_column(column: pd.Series) -> pl.Series:
    """Convert a pandas column. Mixed values, which polars rejects, are converted to text."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return _convert_column(pd.Series(dtype.categories)).gather(codes)
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind == "M":
        timezone = getattr(dtype.pyarrow_dtype, "tz", None)
        return pl.Series(pl.from_pandas(column.dt.tz_convert("UTC") if timezone else column))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _convert_column(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return pl.Series(column.dt.as_unit("us").to_numpy())
    is_uniform = dtype.kind in "iufb" or pd.api.types.infer_dtype(column) == "string"
    if is_uniform and not isinstance(dtype, pd.SparseDtype):
        with suppress(ArrowException):  # raised for big-endian numbers, as in SAS or HDF5 files
            return pl.Series(pl.from_pandas(column))
    cells = column.to_numpy(object, na_value=None).tolist()
    return pl.Series(list(map(_format_cell, cells)), dtype=pl.String)


def _format_cell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, bool | list | tuple) or getattr(value, "ndim", 0) > 0:
        return _encode_json(value, to_json_value).decode()
    return str(value)


type File = str | os.PathLike[str] | bytes
type Objects = Mapping[str, Mapping[str, Any]]
type Data = File | Objects | list[dict[str, Any]] | pl.DataFrame | pd.DataFrame | NDArray[Any]

CHUNK_BYTES = 2**20
# The server detects the other formats, and gzip, from the first bytes.
MEDIA_TYPES = {".json": "application/json", ".txt": "text/plain", ".zip": "application/zip"}
DEFAULT_MEDIA_TYPE = "application/octet-stream"


@dataclass(frozen=True)
class Body:
    """A request body that can be sent repeatedly. A file is streamed, not loaded into memory."""

    content: bytes | Path
    media_type: str

    @property
    def size(self) -> int:
        """The length in bytes."""
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def iter_chunks(self, size: int, report_progress: ProgressCallback) -> Iterator[bytes]:
        """Yield the first `size` bytes in chunks, even if the file grows meanwhile."""
        content, remaining_bytes = self.content, size
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            while chunk := file.read(min(remaining_bytes, CHUNK_BYTES)):
                yield chunk
                remaining_bytes -= len(chunk)
                report_progress(1 - remaining_bytes / size)


def build_json_body(content: Any) -> Body:
    """Encode `content` as JSON."""
    return Body(_encode_json(content, to_json_value), "application/json")


def build_values_body(content: Any) -> Body:
    """Encode JSON that contains element values, which may be frames or pandas series."""
    return Body(_encode_json(content, _convert_element_value), "application/json")


def build_body(data: Data) -> Body:
    """Encode an upload: a file, objects by id, a FHIR resource, records, a frame or an array."""
    if isinstance(data, bytes):
        return Body(data, DEFAULT_MEDIA_TYPE)
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        content = path if path.is_file() else path.read_bytes()  # a pipe can be read only once
        return Body(content, MEDIA_TYPES.get(path.suffix.lower(), DEFAULT_MEDIA_TYPE))
    if isinstance(data, list) and all(isinstance(record, Mapping) for record in data):
        return build_json_body(data)
    if isinstance(data, Mapping) and isinstance(data.get("resourceType"), str):
        return build_json_body(data)
    if isinstance(data, Mapping):
        return build_values_body(
            {"objects": [{"id": str(id_), "elements": data[id_]} for id_ in data]}
        )
    file = io.BytesIO()
    to_polars(data).write_parquet(file, compression="lz4", statistics=False)
    return Body(file.getvalue(), "application/vnd.apache.parquet")


def to_id_list(ids: Any) -> list[str]:
    """Return the ids as strings, which the API requires. Frames often hold them as numbers."""
    return [ids] if isinstance(ids, str) else list(map(str, ids))


def build_spec_body(spec: Mapping[str, Any]) -> Body:
    """Encode a spec as JSON, with the ids in `objects` as strings."""
    if spec.get("objects") is not None:
        spec = {**spec, "objects": to_id_list(spec["objects"])}
    return build_values_body(spec)


def _convert_element_value(value: Any) -> Any:
    """Convert a frame to its rows, and a pandas series according to its index.

    A string index holds field names, the default index is dropped, and any other holds times.
    """
    if hasattr(value, "columns"):
        return get_rows(value)
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series):
        if value.index.inferred_type == "string" and value.index.is_unique:
            return dict(value.items())
        if not value.index.equals(pandas.RangeIndex(len(value))):
            return list(value.items())
    return to_json_value(value)
