"""Read Parquet files."""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
lazy from pyarrow import ArrowException
lazy from pyarrow.parquet import ParquetFile

from simfuse.core.loading.raw_rows import PARSING_PURPOSE, estimate_parsing_bytes
from simfuse.errors import Invalid
from simfuse.ingest.body import Body
from simfuse.ingest.tables.chunk import MAX_CHUNK_CELLS, Chunk
from simfuse.ingest.tables.parquet_pages import PageHeader, read_page_headers
from simfuse.limits import MIB
from simfuse.memory_budget import reserve_memory

SLICE_BYTES = 64 * MIB  # decoded per slice
CHUNK_BYTES = 16 * MIB  # parsed per chunk
MIN_PAGE_BYTES = 1024  # counted for each page, so that `max_expanded_bytes` bounds their number
BYTES_PER_LIST_ITEM = 8

_DAMAGED_MESSAGE = "The body is not a complete Parquet file."
_PURPOSE = "a row group of the Parquet file"


class RowGroup(NamedTuple):
    """The size of a row group, measured from its page headers."""

    row_count: int
    decoded_bytes: int


def read_parquet(body: Body) -> Iterator[Chunk]:
    """Yield chunks of bounded size, after checking the sizes that the file states."""
    try:
        row_counts, group_bytes = np.array(_measure_row_groups(body), np.int64).reshape(-1, 2).T
        group_ends = row_counts.cumsum()
        table = pl.scan_parquet(body.file)
        names = [name.strip() for name in table.collect_schema()]
        row_count = table.select(pl.len()).collect().item()
        body.check_expanded_size(2 * row_count * len(names))  # its minimum size as CSV
        max_slice_rows = SLICE_BYTES * row_count // max(1, int(group_bytes.sum()))
        step = max(1, min(MAX_CHUNK_CELLS // max(1, len(names)), max_slice_rows))
        expanded_bytes = 0
        for start in range(0, max(1, row_count), step):
            is_read = (group_ends > start) & (group_ends - row_counts < start + step)
            reserve_memory(2 * int(group_bytes[is_read].sum()), _PURPOSE)
            cells = table.slice(start, step).collect()
            expanded_bytes += _count_text_bytes(cells)
            body.check_expanded_size(expanded_bytes)
            yield from _split_into_chunks(names, cells, first_row=start + 1)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, ArrowException, OSError:
        raise Invalid(_DAMAGED_MESSAGE) from None


def _split_into_chunks(names: list[str], cells: pl.DataFrame, first_row: int) -> Iterator[Chunk]:
    """Yield at least one chunk, each with about `CHUNK_BYTES` of text."""
    chunk_count = max(1, ceil(_estimate_text_bytes(cells) / CHUNK_BYTES))
    step = max(1, ceil(len(cells) / chunk_count))
    for start in range(0, max(1, len(cells)), step):
        chunk = cells.slice(start, step)
        reserve_memory(estimate_parsing_bytes(0, _estimate_text_bytes(chunk)), PARSING_PURPOSE)
        yield Chunk(names, chunk, pl.int_range(len(chunk), eager=True) + first_row + start)


def _estimate_text_bytes(cells: pl.DataFrame) -> int:
    """A list of numbers is written out as text before it is typed."""
    return _count_text_bytes(cells) + 4 * int(cells.select(cs.nested()).estimated_size())


def _measure_row_groups(body: Body) -> list[RowGroup]:
    """Check the footer, and then the page headers, which may contradict it."""
    file = ParquetFile(body.file)
    footer = file.metadata
    body.limits.check_limit("max_fields", footer.num_columns, "The table has {} columns")
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    stated_bytes = sum(
        max(column.total_uncompressed_size, 2 * column.num_values, 0)
        for group in groups
        for column in map(group.column, range(group.num_columns))
    )
    body.check_expanded_size(stated_bytes)
    row_groups, expanded_bytes = [], 0
    for group_index, group in enumerate(groups):
        decoded_bytes = 0
        for column_index in range(group.num_columns):
            column = group.column(column_index)
            is_list = footer.schema.column(column_index).max_repetition_level > 0
            max_value_bytes = 0
            for page in _read_pages(body, column):
                expanded_bytes += max(page.uncompressed_bytes, 2 * page.value_count, MIN_PAGE_BYTES)
                body.check_expanded_size(expanded_bytes)
                decoded_bytes += page.uncompressed_bytes
                decoded_bytes += is_list * page.value_count * BYTES_PER_LIST_ITEM
                if page.shares_prefixes:
                    max_value_bytes = max(max_value_bytes, page.uncompressed_bytes)
            reserve_memory(2 * decoded_bytes, _PURPOSE)
            if max_value_bytes:
                batch_size = max(1, SLICE_BYTES // max_value_bytes)
                for batch in file.iter_batches(batch_size, [group_index], [column.path_in_schema]):
                    decoded_bytes += batch.get_total_buffer_size()
                    reserve_memory(2 * decoded_bytes, _PURPOSE)
        row_groups.append(RowGroup(group.num_rows, decoded_bytes))
    body.file.seek(0)
    return row_groups


def _read_pages(body: Body, column: Any) -> Iterator[PageHeader]:
    start = column.dictionary_page_offset or column.data_page_offset
    try:
        yield from read_page_headers(body.file, start, column.total_compressed_size)
    except ValueError, OverflowError:
        raise Invalid(_DAMAGED_MESSAGE) from None


def _count_text_bytes(cells: pl.DataFrame) -> int:
    """Count each cell's bytes: cells can share one string, which parsing copies for each."""
    sizes = cells.select(
        cs.string().str.len_bytes(),
        cs.binary().bin.size(),
        (cs.categorical() | cs.enum()).cat.len_bytes(),
    )
    return sum(int(column.cast(pl.Int64).sum()) for column in sizes)
