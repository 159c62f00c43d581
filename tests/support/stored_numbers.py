"""Search results' files and job rows for a number, in every encoding that they use."""

import io
import json
from base64 import b64decode

import numpy as np
import polars as pl
from sqlalchemy import select
from xgboost import Booster

from simfuse.store.tables import jobs

NPY_PREFIX = "k05VTVBZ"  # the magic string of a .npy file, in base64


def find_numbers(api, data_directory, numbers):
    """Return `(number, location)` for each stored match of `numbers`, to float32's precision."""
    with api.context.database.control.connect() as connection:
        rows = connection.execute(select(jobs.c["kind", "spec", "state", "result", "error"])).all()
    documents = [(f"row of {row.kind}", dict(row._mapping)) for row in rows]
    files = (path for path in (data_directory / "blobs").rglob("*") if path.is_file())
    documents += [(file.name, _read_file(file)) for file in files]
    return {
        (number, location)
        for name, document in documents
        for location, values in _iterate_numbers(document, name)
        for number in numbers
        if (np.abs(values - number) <= 2e-7 * abs(number)).any()
    }


def _read_file(file):
    match file.suffix:
        case ".json":
            return json.loads(file.read_bytes())
        case ".npy":
            return np.load(file)
        case ".npz":
            with np.load(file) as arrays:
                return dict(arrays)
        case ".arrow":
            return {column.name: _read_column(column) for column in pl.read_ipc(file)}
    raise AssertionError(f"no reader for {file.name}")


def _read_column(column):
    """A text cell may be a number, or a vector as base64."""
    cells = column.cast(str).str.decode("base64", strict=False).drop_nulls()
    vectors = [np.frombuffer(cell) for cell in cells if len(cell) % 8 == 0]
    return [column.cast(float, strict=False).to_numpy(), *vectors]


def _iterate_numbers(content, location):
    match content:
        case dict():
            for key, value in content.items():
                yield from _iterate_numbers(value, f"{location}/{key}")
        case [int() | float(), *_] if None not in content:
            yield location, np.array(content, float)
        case list():
            for value in content:
                yield from _iterate_numbers(value, location)
        case str() if content.startswith(NPY_PREFIX):
            yield from _iterate_numbers(np.load(io.BytesIO(b64decode(content))), location)
        case np.ndarray() if location.endswith("/boosters"):
            model = json.loads(Booster(model_file=bytearray(content)).save_raw("json"))
            trees = model["learner"]["gradient_booster"]["model"]["trees"]
            yield location, np.concatenate([tree["split_conditions"] for tree in trees])
        case np.ndarray() if content.dtype.names:
            yield from _iterate_numbers({n: content[n] for n in content.dtype.names}, location)
        case np.ndarray() | int() | float():
            yield location, np.array(content, float)
