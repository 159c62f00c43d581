"""The body of a request, after it has been received completely."""

import gzip
import zlib
from codecs import BOM_UTF8
from dataclasses import dataclass, replace
from io import SEEK_END
from typing import IO
from zipfile import BadZipFile

from simfuse.errors import Invalid, TooLarge
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory

BLOCK_BYTES = 2**20
# The exceptions that `zipfile` raises for a damaged file.
ZIP_ERRORS = (BadZipFile, EOFError, RuntimeError, ValueError, OverflowError, OSError, zlib.error)


@dataclass(frozen=True)
class Body:
    """A seekable request body, with its media type and the limits that apply to it."""

    file: IO[bytes]
    media_type: str  # in lower case, without its parameters
    limits: Limits

    def read_head(self, size: int) -> bytes:
        """Return the first `size` bytes, or all if `size` is -1, and rewind the file."""
        self.file.seek(0)
        head = self.file.read(size)
        self.file.seek(0)
        return head

    @property
    def text_prefix(self) -> bytes:
        """The start of UTF-8 text, without byte order mark or leading whitespace."""
        return self.read_head(4096).removeprefix(BOM_UTF8).lstrip()

    @property
    def size(self) -> int:
        """The length in bytes."""
        size = self.file.seek(0, SEEK_END)
        self.file.seek(0)
        return size

    def read(self) -> bytes:
        """Return the whole body, after reserving memory for it and one copy."""
        reserve_memory(2 * self.size, "the request's body")
        return self.read_head(-1)

    def check_expanded_size(self, size: int) -> None:
        """Enforce `max_expanded_bytes` on `size` decompressed bytes."""
        self.limits.check_limit(
            "max_expanded_bytes", size, "The body unpacks to {} bytes or more", TooLarge
        )


def decompress_gzip(body: Body, output_file: IO[bytes]) -> Body:
    """Decompress `body` into `output_file`, and return a body that reads from it."""
    body.file.seek(0)
    try:
        with gzip.GzipFile(fileobj=body.file, mode="rb") as gzip_file:
            while block := gzip_file.read(BLOCK_BYTES):
                output_file.write(block)
                body.check_expanded_size(output_file.tell())
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise Invalid("The body is not a complete gzip file.") from None
    return replace(body, file=output_file)
