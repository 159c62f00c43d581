"""Detect the encoding of a body, and read it as text."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TextIO

import chardet

from simfuse.errors import Invalid
from simfuse.ingest.body import Body
from simfuse.memory_budget import reserve_memory

CHARACTERS_IN_BLOCK = 2**23
HEAD_BYTES = 2**24
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
LINE_CHUNK_CHARACTERS = 2**20
BYTES_PER_LINE_CHARACTER = 12  # a line is copied several times before it is split into cells


class _LineReservingReader(TextIOWrapper):
    """Reserves memory while it reads a long line, which may be as long as the body."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        remaining, chunks = sys.maxsize if size < 0 else size, []
        while True:
            chunks.append(chunk := super().readline(min(remaining, LINE_CHUNK_CHARACTERS)))
            if len(chunk) < LINE_CHUNK_CHARACTERS or chunk.endswith("\n"):
                return "".join(chunks)
            remaining -= len(chunk)
            character_count = len(chunks) * LINE_CHUNK_CHARACTERS
            reserve_memory(character_count * BYTES_PER_LINE_CHARACTER, "one line of the body")


@contextmanager
def open_text(body: Body) -> Iterator[TextIO]:
    """Open `body` as text, with universal newlines and without a byte order mark."""
    detected = chardet.detect(
        body.read_head(HEAD_BYTES), max_bytes=HEAD_BYTES, include_encodings=ENCODINGS
    )
    encoding = "utf-8" if detected["encoding"] == "ascii" else detected["encoding"]
    if encoding is None:
        raise Invalid("The body is not text in UTF-8, UTF-16 or Windows-1252.")
    text = _LineReservingReader(body.file, encoding)
    try:
        yield text
    except UnicodeError:
        raise Invalid(f"The body is not {encoding} text throughout. Save it as UTF-8.") from None
    finally:
        if not text.closed:
            text.detach()


def read_line_blocks(text: TextIO, prefix: str = "") -> Iterator[str]:
    """Yield at least one block of complete lines. `prefix` was already read from `text`."""
    yield prefix + text.read(CHARACTERS_IN_BLOCK) + text.readline()
    while block := text.read(CHARACTERS_IN_BLOCK):
        yield block + text.readline()
