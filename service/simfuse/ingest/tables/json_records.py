"""Read JSON records: NDJSON, or one JSON array."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import chain, pairwise
from typing import Any, TextIO

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw

from simfuse.core.elements.codec import to_cell_text
from simfuse.core.parsing.context import ParseContext
from simfuse.errors import OverLimit, TooLarge
from simfuse.ingest.body import Body
from simfuse.ingest.decoding import open_text, read_line_blocks
from simfuse.ingest.json_parsing import check_lines, parse_fragment, split_json
from simfuse.ingest.tables.chunk import MAX_CHUNK_CELLS, Chunk
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory

MAX_FAST_PATH_KEYS = 200
LIST_BATCH_BYTES = 2**22
# The JSON values that polars converts to the same text as the object view does.
_SCALAR_PATTERN = (
    r'(?:"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3})*"'
    r"|-?[1-9][0-9]{0,14}(?:\.[0-9]+)?|-?0\.0{0,3}[1-9][0-9]*|0|0\.0|true|false|null)"
)


def read_json(body: Body, context: ParseContext) -> Iterator[Chunk]:
    """Yield chunks with one column per key seen so far. A key that a record lacks is null."""
    names: dict[str, None] = {}
    row_number = 1
    for records in _read_record_batches(body):
        rows = pl.int_range(row_number, row_number + len(records), eager=True).alias("row")
        row_number += len(records)
        if isinstance(records, pl.DataFrame):
            names |= dict.fromkeys(records.columns)
        else:
            records, rows = _reject_non_objects(records, rows, context)
            names |= dict.fromkeys(chain.from_iterable(records))
        body.limits.check_limit("max_fields", len(names), "The records have {} different keys")
        step = max(1, MAX_CHUNK_CELLS // max(1, len(names)))
        for start in range(0, len(records) if names else 0, step):
            record_slice = records[start : start + step]
            cells = [
                _extract_column(record_slice, name).alias(str(index))
                for index, name in enumerate(names)
            ]
            stripped = [name.strip() for name in names]
            yield Chunk(stripped, pl.DataFrame(cells), rows.slice(start, step))


def _read_record_batches(body: Body) -> Iterator[Sequence[Any] | pl.DataFrame]:
    with open_text(body) as text:
        if text.read(4096).lstrip().startswith("["):
            text.seek(0)
            yield from _read_record_list(text, body.limits)
            return
        text.seek(0)
        for block in read_line_blocks(text):
            if (cells := _try_parse_with_polars(block, body.limits)) is not None:
                yield cells
                continue
            lines = block.removesuffix("\n").split("\n")
            check_lines(lines, body.limits)
            yield list(map(_parse_line, lines))


def _read_record_list(text: TextIO, limits: Limits) -> Iterator[list[Any]]:
    """Parse one JSON list of records, about `LIST_BATCH_BYTES` at a time."""
    document = BytesIO()
    while block := text.read(LIST_BATCH_BYTES):
        document.write(block.encode())
        limits.check_limit(
            "max_json_bytes", document.tell(), "The JSON has {} bytes or more", TooLarge
        )
        reserve_memory(2 * document.tell(), "the request's body")
    fragments = split_json(document.getvalue(), list[Raw], limits, depth=1)
    offsets = np.fromiter(map(len, fragments), np.int64, len(fragments)).cumsum()
    boundaries = 1 + np.flatnonzero(np.diff(offsets // LIST_BATCH_BYTES))
    for start, stop in pairwise([0, *boundaries.tolist(), len(fragments)]):
        batch = b"[%b]" % b",".join(fragments[start:stop])
        yield parse_fragment(batch, limits, f"records {start + 1} to {stop}")


def _try_parse_with_polars(block: str, limits: Limits) -> pl.DataFrame | None:
    """Parse lines that all have the same keys and scalar values; else return None."""
    first_line = block[: block.find("\n") + 1]
    keys = re.findall(r'[{,] ?"([\w .-]{1,64})" ?:', first_line[: 2**20])
    if not 0 < len(keys) == len(set(keys)) <= MAX_FAST_PATH_KEYS:
        return None
    pairs = ", ?".join(f'"{pl.escape_regex(key)}" ?: ?{_SCALAR_PATTERN}' for key in keys)
    text = pl.Series([block])
    if text.str.len_bytes()[0] > limits.max_json_bytes:
        return None
    if not text.str.contains(rf"\A(?:\{{{pairs}\}}(?:\n|\z))+\z")[0]:
        return None
    return pl.read_ndjson(block.encode(), schema=dict.fromkeys(keys, pl.String))


def _parse_line(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        return line.strip()


def _reject_non_objects(
    records: Sequence[Any], rows: pl.Series, context: ParseContext
) -> tuple[Sequence[dict[str, Any]], pl.Series]:
    """Return the JSON objects and their row numbers. Reject other lines, except empty ones."""
    if set(map(type, records)) == {dict}:
        return records, rows
    invalid_mask = pl.Series(
        [not isinstance(record, dict) and record != "" for record in records], dtype=pl.Boolean
    )
    context.report.reject_rows(rows.to_frame(), invalid_mask, "it is not one JSON object")
    rows = rows.filter(
        pl.Series([isinstance(record, dict) for record in records], dtype=pl.Boolean)
    )
    return [record for record in records if isinstance(record, dict)], rows


def _extract_column(records: Sequence[dict[str, Any]] | pl.DataFrame, name: str) -> pl.Series:
    if isinstance(records, pl.DataFrame):
        return records.get_column(name, default=pl.Series(dtype=pl.String).clear(len(records)))
    values = [record.get(name) for record in records]
    value_types = set(map(type, values)) - {type(None)}
    if value_types <= {str}:
        return pl.Series(values, dtype=pl.String)
    if value_types == {float}:
        return pl.Series(values, dtype=pl.Float64)
    try:
        nested = (
            msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
            for value in values
        )
        return pl.Series(list(map(to_cell_text, nested)), dtype=pl.String)
    except RecursionError:
        raise OverLimit("A record is nested too deeply.") from None
