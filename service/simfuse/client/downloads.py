"""Binary responses: PNG images, and matrices that are read into arrays or files."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, Self

import httpx
lazy import numpy as np
lazy from numpy.typing import NDArray

from simfuse.client.progress import ProgressCallback
from simfuse.client.transport import Connection, QueryParams

NPY_HEADER_BYTES = 128  # the padded header size of a two-dimensional array


class Picture(bytes):
    """The bytes of a PNG image, which a notebook displays inline."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the image to the file `path`."""
        Path(path).write_bytes(self)

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<PNG of {len(self):,} bytes>"

    @classmethod
    def fetch(cls, connection: Connection, path: str, params: QueryParams) -> Self:
        """Download the image at the API path `path`. The plot methods call this."""
        return connection.send_request(
            "GET", path, params, read_response=lambda response: cls(response.read())
        )


def read_array(response: httpx.Response, report_progress: ProgressCallback) -> NDArray[np.float32]:
    """Stream an `.npy` response into a writable 2-D array, without an intermediate copy."""
    chunks, prefix = response.iter_bytes(), b""
    while len(prefix) < NPY_HEADER_BYTES and (chunk := next(chunks, b"")):
        prefix += chunk
    prefix_file = io.BytesIO(prefix)
    npy_format: Any = np.lib.format  # has no type annotations
    npy_format.read_magic(prefix_file)
    matrix = np.empty(npy_format.read_array_header_1_0(prefix_file)[0], "<f4")
    buffer, offset, chunk = matrix.reshape(-1).view(np.uint8).data, 0, prefix_file.read()
    while offset < len(buffer):
        buffer[offset : offset + len(chunk)] = chunk
        offset += len(chunk)
        report_progress(offset / len(buffer))
        if not (chunk := next(chunks, b"")) and offset < len(buffer):
            raise httpx.ReadError("the matrix download is incomplete")
    return matrix


def write_file(response: httpx.Response, path: Path) -> None:
    """Stream a response to `path`, which is replaced only if the download completes."""
    with open_atomically(path) as file:
        file.writelines(response.iter_bytes())


@contextmanager
def open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, readable only by its owner, that replaces `path` on success.

    If `path` is not a regular file, such as a pipe, it is written directly.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            yield pipe
        return
    path = path.resolve()
    with NamedTemporaryFile(dir=path.parent.resolve(strict=True), delete=False) as file:
        try:
            yield file
            file.close()
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
