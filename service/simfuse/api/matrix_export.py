"""Streaming of a matrix as JSON, NPY, CSV or Parquet, one batch of rows at a time."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

import numpy as np
import polars as pl
from fastapi.responses import StreamingResponse
from polars.io.plugins import register_io_source

from simfuse.core.utils.serialization import encode_rows, to_json
from simfuse.csv_escaping import escape_csv_cell
from simfuse.services.fusions.matrices import MatrixRows

MatrixFormat = Literal["json", "npy", "csv", "parquet"]

MEDIA_TYPES = {
    "json": "application/json",
    "npy": "application/octet-stream",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
BATCH_CELLS = 2**20
ROW_GROUP_CELLS = 2**24  # large, because a row group has a fixed cost per column


def stream_matrix(
    matrix: MatrixRows, format_: MatrixFormat, temporary_directory: Path
) -> StreamingResponse:
    """Stream `matrix`. Parquet is first written to an unnamed file in `temporary_directory`."""
    encode_parquet = partial(_encode_parquet, temporary_directory=temporary_directory)
    encode = {"json": _encode_json, "npy": _encode_npy, "csv": _encode_csv}.get(
        format_, encode_parquet
    )
    return StreamingResponse(encode(matrix), media_type=MEDIA_TYPES[format_])


def _encode_json(matrix: MatrixRows) -> Iterator[bytes]:
    axes = {"rows": [matrix.ids[row] for row in matrix.rows], "columns": matrix.ids}
    yield to_json(axes)[:-1] + b',"values":['
    for batch_index, (_, values) in enumerate(matrix.iterate_batches(BATCH_CELLS)):
        yield b",[" if batch_index else b"["
        yield b"],[".join(encode_rows(values, "null"))
        yield b"]"
    yield b"]}"


def _encode_npy(matrix: MatrixRows) -> Iterator[bytes]:
    header, shape = io.BytesIO(), (len(matrix.rows), len(matrix.ids))
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    yield header.getvalue()
    for _, values in matrix.iterate_batches(BATCH_CELLS):
        yield values.tobytes()


def _encode_csv(matrix: MatrixRows) -> Iterator[bytes]:
    id_cells = [escape_csv_cell(id_) for id_ in matrix.ids]
    yield b",".join([b"id", *id_cells]) + b"\n"
    for rows, values in matrix.iterate_batches(BATCH_CELLS):
        lines = encode_rows(values, "")
        yield b"".join(
            b"".join((id_cells[row], b",", line, b"\n"))
            for row, line in zip(rows, lines, strict=True)
        )


def _encode_parquet(matrix: MatrixRows, temporary_directory: Path) -> Iterator[bytes]:
    id_column = "id"
    while id_column in matrix.ids:
        id_column = f"_{id_column}"
    columns = dict.fromkeys(matrix.ids, pl.Float32)

    def iterate_frames(*_: Any) -> Iterator[pl.DataFrame]:
        for rows, values in matrix.iterate_batches(ROW_GROUP_CELLS):
            frame = pl.DataFrame(values.T.copy(), schema=columns, orient="col", nan_to_null=True)
            yield frame.insert_column(0, pl.Series(id_column, [matrix.ids[row] for row in rows]))

    with TemporaryFile(dir=temporary_directory) as file:
        register_io_source(iterate_frames, schema={id_column: pl.String, **columns}).sink_parquet(
            file,
            compression="lz4",
            statistics=False,
            row_group_size=max(1, ROW_GROUP_CELLS // max(len(columns), 1)),
        )
        file.seek(0)
        while chunk := file.read(4 * BATCH_CELLS):
            yield chunk
