"""Read CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from itertools import chain, islice
from typing import TextIO

import numpy as np
import polars as pl

from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid
from simfuse.ingest.body import Body
from simfuse.ingest.decoding import CHARACTERS_IN_BLOCK, open_text, read_line_blocks
from simfuse.ingest.tables.chunk import (
    HEADER_SEARCH_ROWS,
    Chunk,
    FileOptions,
    build_chunk,
    clean_chunk,
    detect_header,
)

DELIMITERS = "\t;,|"
HEAD_CHARACTERS = 2**20
GRID_BATCH_SIZE = 100_000
MAX_CELL_LINES = 1000

csv.field_size_limit(CHARACTERS_IN_BLOCK)


def read_delimited(
    body: Body, options: FileOptions, required_columns: Collection[str], context: ParseContext
) -> Iterator[Chunk]:
    """Yield the chunks of a delimited table, detecting its delimiter and header."""
    with open_text(body) as text:
        head = text.readlines(HEAD_CHARACTERS)
        separator_line = re.fullmatch(r'"?sep=([\t;,|])"?\s*', head[0]) if head else None
        if separator_line:
            head[0] = "\n"
        delimiter = options.delimiter or (
            separator_line[1] if separator_line else _detect_delimiter(head, options)
        )
        if delimiter == ";":
            context.value_format = context.value_format.assume_semicolon_locale()
        names, header_row_count = detect_header(
            _parse_head_rows(head, delimiter), options, required_columns
        )
        body.limits.check_limit("max_fields", len(names), "The table has {} columns")
        lines = iter(head)
        for _ in islice(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), header_row_count
        ):
            pass
        row_number = header_row_count + 1
        for whole_lines in read_line_blocks(text, prefix="".join(lines)):
            block = _extend_to_closing_quote(whole_lines, text)
            if (cells := _try_parse_with_polars(block, delimiter, len(names))) is not None:
                yield clean_chunk(
                    Chunk(
                        names, cells, pl.int_range(row_number, row_number + len(cells), eager=True)
                    )
                )
                row_number += len(cells)
                continue
            rows = _parse_with_csv_module(block, text, delimiter, row_number)
            while grid := list(islice(rows, GRID_BATCH_SIZE)):
                yield build_chunk(grid, names, row_number, context)
                row_number += len(grid)


def _extend_to_closing_quote(block: str, remaining_text: TextIO) -> str:
    """Extend a block that ends inside a quoted cell, by at most `MAX_CELL_LINES` lines."""
    parts, is_open = [block], '"' in block and block.count('"') % 2
    while is_open and len(parts) < MAX_CELL_LINES and (line := remaining_text.readline()):
        parts.append(line)
        is_open ^= line.count('"') % 2
    return "".join(parts)


def _try_parse_with_polars(block: str, delimiter: str, width: int) -> pl.DataFrame | None:
    """Parse a block with RFC 4180 quoting and `width` cells per row; else return None."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    if not block:
        return pl.DataFrame(schema=schema)
    if '"' in block and not _is_well_quoted(block, delimiter):
        return None
    # Without a final newline, polars would ignore an extra delimiter at the end.
    content = (block if block.endswith("\n") else block + "\n").encode()
    codes = np.frombuffer(content, np.uint8)
    if '"' in block:
        codes = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    row_count, delimiter_count = (
        np.count_nonzero(codes == ord(character)) for character in ("\n", delimiter)
    )
    if delimiter_count != row_count * (width - 1) or delimiter == " ":
        return None
    with suppress(pl.exceptions.PolarsError):  # a long row and a short one cancel out in the count
        cells = pl.read_csv(content, has_header=False, separator=delimiter, schema=schema)
        return cells if len(cells) == row_count else None
    return None


def _is_well_quoted(block: str, delimiter: str) -> bool:
    """Return whether quotes enclose only entire cells, and are doubled inside them."""
    escaped_delimiter = f"\\x{ord(delimiter):02x}"
    cell = f'(?:"(?:[^"]|"")*"|[^"\\n{escaped_delimiter}]*)'
    return bool(
        pl.Series([block]).str.contains(rf"\A{cell}(?:[\n{escaped_delimiter}]{cell})*\z")[0]
    )


def _parse_with_csv_module(
    block: str, remaining_lines: Iterable[str], delimiter: str, row_number: int
) -> Iterator[list[str]]:
    """Yield the rows that start in `block`. The last one may continue in `remaining_lines`."""
    lines = StringIO(block).readlines()
    padded = [line.strip(" \n") + "\n" for line in lines] if delimiter == " " else lines
    reader = csv.reader(
        chain(padded, remaining_lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        while reader.line_num < len(lines):
            yield next(reader)
            row_number += 1
    except csv.Error:
        raise Invalid(f"Row {row_number} opens a quote that does not end with its cell.") from None


def _parse_head_rows(head: Sequence[str], delimiter: str) -> list[list[str]]:
    try:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        return list(islice(reader, HEADER_SEARCH_ROWS))
    except csv.Error:
        raise Invalid("The body is not a table of text.") from None


def _detect_delimiter(head: Sequence[str], options: FileOptions) -> str:
    """Return the delimiter that splits the most rows into the same number of cells."""

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _parse_head_rows(head, delimiter) if len(row) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    best = max(DELIMITERS, key=score_delimiter)
    if score_delimiter(best)[0] or len(options.columns) == 1:
        return best
    rows, width = score_delimiter(" ")
    splits_every_row = rows == sum(map(bool, _parse_head_rows(head, " "))) and width > 2
    return " " if splits_every_row or options.columns else best
