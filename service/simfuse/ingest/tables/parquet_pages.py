"""Read the page headers of a Parquet column chunk.

A decoder allocates what a page's header states, whatever the footer states. No library exposes
these headers, so this module reads their encoding, the Thrift compact protocol.
"""

from collections.abc import Iterator
from io import SEEK_CUR
from typing import IO, Any, NamedTuple

# Thrift compact types. A page header has no others.
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_MAX_STRUCT_DEPTH = 4

# Field ids in parquet.thrift.
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE, _VALUE_COUNT = 2, 3, 1
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 5, 7, 8
_ENCODING_FIELDS = {_DATA_PAGE: 2, _DICTIONARY_PAGE: 2, _DATA_PAGE_V2: 4}
_DELTA_BYTE_ARRAY = 7


class PageHeader(NamedTuple):
    """The sizes that one page header states."""

    uncompressed_bytes: int
    value_count: int
    shares_prefixes: bool  # then each value may be as long as the whole page


def read_page_headers(file: IO[bytes], start: int, length: int) -> Iterator[PageHeader]:
    """Yield the headers in `length` bytes from `start`. Raise `ValueError` if one is damaged."""
    offset = start
    while offset < start + length:
        file.seek(offset)
        header = _read_struct(file, depth=1)
        offset = file.tell() + _get_size(header, _COMPRESSED_SIZE)
        value_count, shares_prefixes = 0, False
        for page_field, encoding_field in _ENCODING_FIELDS.items():
            if isinstance(page := header.get(page_field), dict):
                value_count += _get_size(page, _VALUE_COUNT)
                shares_prefixes |= page.get(encoding_field) == _DELTA_BYTE_ARRAY
        yield PageHeader(_get_size(header, _UNCOMPRESSED_SIZE), value_count, shares_prefixes)


def _get_size(struct: dict[int, Any], field_id: int) -> int:
    size = struct.get(field_id)
    if not isinstance(size, int) or size < 0:
        raise ValueError(f"field {field_id} of a page header must be a non-negative integer")
    return size


def _read_struct(file: IO[bytes], depth: int) -> dict[int, Any]:
    """Return a struct's integers and nested structs by field id."""
    fields: dict[int, Any] = {}
    field_id = 0
    while tag := _read_byte(file):
        id_delta, field_type = divmod(tag, 16)
        field_id = field_id + id_delta if id_delta else _read_signed(file)
        if field_type in (_I32, _I64):
            fields[field_id] = _read_signed(file)
        elif field_type == _STRUCT and depth < _MAX_STRUCT_DEPTH:
            fields[field_id] = _read_struct(file, depth + 1)
        elif field_type == _BINARY:
            file.seek(_read_varint(file), SEEK_CUR)
        elif field_type not in (_TRUE, _FALSE):
            raise ValueError(f"a page header has a field of Thrift type {field_type}")
    return fields


def _read_signed(file: IO[bytes]) -> int:
    zigzag = _read_varint(file)
    return (zigzag >> 1) ^ -(zigzag & 1)


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _read_byte(file)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer in a page header has more than 10 bytes")


def _read_byte(file: IO[bytes]) -> int:
    if not (content := file.read(1)):
        raise ValueError("the file ends inside a page header")
    return content[0]
