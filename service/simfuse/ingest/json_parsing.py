"""Parse request JSON, after checking it against the limits and the memory budget."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from simfuse.errors import Invalid, TooLarge
from simfuse.ingest.body import Body
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory

_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}",'))
CHUNK_BYTES = 2**20
SMALL_DOCUMENT_BYTES = 2**16  # too small to need a reservation

PARSER_BYTES_PER_BYTE = 6  # a copy of the text, and its strings at up to 4 bytes a character
BYTES_PER_VALUE = 200  # a Python object, and the cell that is made from it
BYTES_PER_OUTER_VALUE = 1000  # each may become a validation error
BYTES_PER_RAW_VALUE = 64


def read_document(body: Body) -> bytes:
    """Return a body that is one JSON document, unless it exceeds `max_json_bytes`."""
    body.limits.check_limit("max_json_bytes", body.size, "The JSON has {} bytes", TooLarge)
    return body.read()


def parse_json(text: bytes, limits: Limits) -> Any:
    """Parse a whole document into Python objects."""
    check_document(text, limits)
    text = text.removeprefix(BOM_UTF8)
    try:
        return msgspec.json.decode(text)
    except ValueError as error:
        raise _build_syntax_error(error, text) from None


@dataclass(frozen=True)
class JsonSyntaxError:
    """Why a text is not JSON. `line` and `column` count from 1."""

    cause: str
    line: int
    column: int

    @classmethod
    def from_exception(cls, error: ValueError, text: bytes) -> Self:
        """Locate msgspec's `error` in `text`; at its end, if the error states no offset."""
        if isinstance(error, UnicodeDecodeError):
            error = ValueError("a key is not UTF-8")
        cause, *position = re.split(r" \(byte (\d+)\)", str(error)[:200])
        offset = int(position[0]) if position else len(text.rstrip())
        line, column = text.count(b"\n", 0, offset) + 1, offset - text.rfind(b"\n", 0, offset)
        return cls(cause.removeprefix("JSON is malformed: "), line, column)


def _build_syntax_error(error: ValueError, text: bytes) -> Invalid:
    syntax_error = JsonSyntaxError.from_exception(error, text)
    location = f"line {syntax_error.line}, column {syntax_error.column}"
    return Invalid(f"The body is not valid JSON: {syntax_error.cause} ({location}).")


def split_json[Outline](
    text: bytes, outline: type[Outline], limits: Limits, *, depth: int, location: str = "body"
) -> Outline:
    """Parse the outer `depth` levels into `outline`, whose `msgspec.Raw` parts stay unparsed."""
    limits.check_limit("max_json_bytes", len(text), "The JSON has {} bytes", TooLarge)
    raw_count = sum(_count_values_by_depth(text, limits)[: depth + 1])
    reserve_memory(raw_count * BYTES_PER_RAW_VALUE, "the items of the JSON document")
    text = text.removeprefix(BOM_UTF8)
    try:
        return msgspec.json.decode(text, type=outline)
    except msgspec.ValidationError as error:
        raise Invalid(f"{location}: {str(error)[:200]}") from None
    except ValueError as error:
        raise _build_syntax_error(error, text) from None


def parse_fragment(text: bytes, limits: Limits, location: str) -> Any:
    """Parse a part that `split_json` left unparsed. `location` names it in an error."""
    if len(text) > SMALL_DOCUMENT_BYTES:
        _reserve_for_parsing(text, sum(_count_values_by_depth(text, limits)) * BYTES_PER_VALUE)
    try:
        return msgspec.json.decode(text)
    except ValueError as error:
        cause = JsonSyntaxError.from_exception(error, text).cause
        raise Invalid(f"The body is not valid JSON: {cause} (in {location}).") from None


def check_lines(lines: Sequence[str], limits: Limits) -> None:
    """Check NDJSON. Only a long line, or one with many brackets, needs `check_document`."""
    column = pl.Series(lines, dtype=pl.String)
    bracket_counts = column.str.count_matches(r"[\[{]")
    is_long = column.str.len_bytes() > min(limits.max_json_bytes, CHUNK_BYTES)
    for line in column.filter(is_long | (bracket_counts > limits.max_json_depth)):
        check_document(line.encode(), limits)


def check_document(text: bytes, limits: Limits) -> None:
    """Check the size and the depth, and reserve the memory to parse the whole document."""
    limits.check_limit("max_json_bytes", len(text), "The JSON has {} bytes", TooLarge)
    is_small = len(text) <= SMALL_DOCUMENT_BYTES
    if is_small and text.count(b"[") + text.count(b"{") <= limits.max_json_depth:
        return
    counts = _count_values_by_depth(text, limits)
    byte_count = sum(counts[:3]) * BYTES_PER_OUTER_VALUE + sum(counts[3:]) * BYTES_PER_VALUE
    _reserve_for_parsing(text, byte_count)


def _reserve_for_parsing(text: bytes, value_bytes: int) -> None:
    reserve_memory(value_bytes + len(text) * PARSER_BYTES_PER_BYTE, "one JSON document")


def _count_values_by_depth(text: bytes, limits: Limits) -> list[int]:
    """Count the commas and opening brackets outside strings, and enforce `max_json_depth`."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    counts = np.zeros(limits.max_json_depth + 1, np.intp)
    depth, is_quoted = 0, False
    for start in range(0, len(unescaped), CHUNK_BYTES):
        structural_bytes = unescaped[start : start + CHUNK_BYTES].translate(
            None, _NON_STRUCTURAL_BYTES
        )
        if not structural_bytes:
            continue
        codes = np.frombuffer(structural_bytes, np.uint8)
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ is_quoted
        steps = _DEPTH_STEPS[codes] * ~in_string
        depths = depth + steps.cumsum(dtype=np.int32)
        limits.check_limit(
            "max_json_depth", int(depths.max()), "The JSON is nested {} deep or more"
        )
        starts_value = (steps > 0) | ((codes == ord(",")) & ~in_string)
        counts += np.bincount(depths[starts_value].clip(0), minlength=len(counts))
        depth, is_quoted = int(depths[-1]), bool(in_string[-1])
    return list(map(int, counts))
