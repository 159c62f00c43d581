"""Convert the `X` of scikit-learn to objects."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np
import polars as pl

from simfuse.errors import Invalid

RECORD_ELEMENT = "record"

Elements = Mapping[str, Any]


def to_objects(samples: Any, declared_names: Collection[str]) -> list[Elements]:
    """Convert a list of `{element: value}`, or a table with one row per object.

    A column is an element if it is in `declared_names` or holds lists or dicts. The other columns
    are the fields of the element `RECORD_ELEMENT`.
    """
    if not hasattr(samples, "columns") and all(
        isinstance(elements, Mapping) for elements in samples
    ):
        return list(samples)
    columns = _read_columns(samples)
    element_names = [
        name
        for name, values in columns.items()
        if (name in declared_names and name != RECORD_ELEMENT) or any(map(_is_compound, values))
    ]
    field_names = [name for name in columns if name not in element_names]
    return [
        {RECORD_ELEMENT: {name: columns[name][row] for name in field_names}}
        | {name: columns[name][row] for name in element_names}
        for row in range(len(samples))
    ]


def compute_content_ids(objects: Sequence[Elements]) -> list[str]:
    """Return a unique id for each object from a hash of its values.

    A fit samples objects by id, so this makes it independent of the order of the rows.
    """
    encoder = msgspec.json.Encoder(enc_hook=_encode_value, order="deterministic")
    ids, counts = [], Counter[str]()
    for elements in objects:
        digest = sha256(encoder.encode(_stringify_keys(elements))).hexdigest()[:16]
        counts[digest] += 1
        ids.append(f"{digest}-{counts[digest]}")
    return ids


def _read_columns(table: Any) -> dict[str, list[Any]]:
    if isinstance(table, pl.DataFrame):
        return table.to_dict(as_series=False)
    if hasattr(table, "columns"):
        return {
            str(name): column.astype(object).where(column.notna(), None).tolist()
            for name, column in table.items()
        }
    array = np.asarray(table, dtype=object)
    if array.ndim != 2:
        raise Invalid(
            "X must be a table, a list of {element: value}, or a list of the ids in `data`. "
            f"Received an array with ndim={array.ndim}."
        )
    return {f"x{index}": column.tolist() for index, column in enumerate(array.T)}


def _stringify_keys(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {str(key): _stringify_keys(item) for key, item in value.items()}


def _is_compound(value: Any) -> bool:
    return isinstance(value, list | tuple | set | Mapping | np.ndarray)


def _encode_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
