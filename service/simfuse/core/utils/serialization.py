"""JSON encoding of responses and saved state. State has a format version, and is never pickled."""

from base64 import b64decode, b64encode
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import GetPydanticSchema, PlainSerializer, PlainValidator
from pydantic_core import core_schema

from simfuse.errors import Conflict

FORMAT_VERSION = 1
MIN_BULK_VALUES = 256  # fewer are converted faster one by one than through polars


def to_json(content: Any) -> bytes:
    """Encode `content` as JSON. NaN becomes null, and a float32 takes its shortest form."""
    return _ENCODER.encode(content)


def to_shortest_floats(values: NDArray[np.float32]) -> list[float]:
    """Return the floats that print as the shortest decimal forms of 1-D float32 `values`."""
    if len(values) < MIN_BULK_VALUES:
        return [float(str(value)) for value in values]
    return pl.Series(values).cast(pl.String).cast(pl.Float64).to_list()


def encode_rows(values: NDArray[np.float32], null_text: str) -> list[memoryview]:
    """Return each row of a non-empty 2-D array as comma-separated numbers in their shortest form.

    NaN and infinity become `null_text`.
    """
    buffer, row_length = BytesIO(), values.shape[1]
    finite_values = np.where(np.isinf(values), np.float32(np.nan), values)
    pl.Series(finite_values.ravel(), nan_to_null=True).to_frame().write_csv(
        buffer, include_header=False, line_terminator=",", null_value=null_text, quote_style="never"
    )
    text = buffer.getbuffer()
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    row_ends = commas[row_length - 1 :: row_length].tolist()
    return [text[previous_end + 1 : end] for previous_end, end in pairwise([-1, *row_ends])]


def _convert_numpy_value(value: Any) -> Any:
    if isinstance(value, np.float32):
        return float(str(value))
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"A value of type {type(value).__name__} cannot be encoded as JSON.")
    if value.dtype != np.float32:
        return value.tolist()
    values = np.asarray(value, np.float32).ravel()
    return np.reshape(to_shortest_floats(values), value.shape).tolist()


_ENCODER = msgspec.json.Encoder(enc_hook=_convert_numpy_value)


def to_builtins[Content](content: Content) -> Content:
    """Return `content` after a JSON round trip, which leaves no NumPy value in it."""
    return cast(Content, msgspec.json.decode(to_json(content)))


def save_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` to `path`, with the format version."""
    path.write_bytes(to_json({"format": FORMAT_VERSION, **content}))


def load_json(path: Path) -> dict[str, Any]:
    """Read a file that `save_json` wrote. Raises `Conflict` for another format version."""
    content: dict[str, Any] = msgspec.json.decode(path.read_bytes())
    if (version := content.pop("format")) != FORMAT_VERSION:
        raise Conflict(
            f"{path.name} has format {version}; this release reads {FORMAT_VERSION}. Upgrade it."
        )
    return content


def _decode_array(value: str | NDArray[Any]) -> Any:
    if isinstance(value, str):
        value = np.load(BytesIO(b64decode(value)), allow_pickle=False)
    return np.ascontiguousarray(value)


def _encode_array(array: NDArray[Any]) -> str:
    buffer = BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return b64encode(buffer.getvalue()).decode()


# A NumPy array as a field of a `Model`. It is serialized as a base64-encoded `.npy` file.
Array = Annotated[
    NDArray[Any],
    GetPydanticSchema(lambda *_: core_schema.any_schema()),
    PlainValidator(_decode_array),
    PlainSerializer(_encode_array),
]
