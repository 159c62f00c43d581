"""Buffer an upload's tuples, so that each object's are written together in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import SEEK_END, BytesIO
from typing import IO

import numpy as np
import polars as pl

from simfuse.core.loading.raw_rows import PARSING_PURPOSE
from simfuse.memory_budget import fit_batch_size, release_memory, reserve_memory

# Row counts here are weights: each `TEXT_BYTES_PER_ROW` bytes of text count as one more row.
MAX_BUFFERED_ROWS = 2_000_000
MAX_GROUP_ROWS = 400_000
SPILL_CHUNK_ROWS = 20_000
TEXT_BYTES_PER_ROW = 64
MERGE_BYTES_PER_ROW = 300
STAGED_BYTES_PER_ROW = 200  # a row, and the copy and the sort order that spilling makes

_STAGING_PURPOSE = "the staged rows"
_MERGING_PURPOSE = "merging the staged rows"
_WEIGHT = 1 + pl.col("text").str.len_bytes().fill_null(0).cast(pl.Int64) // TEXT_BYTES_PER_ROW


def compute_row_weight(row_count: int, text_bytes: int) -> int:
    """Return the number of short rows that need as much memory as these."""
    return row_count + text_bytes // TEXT_BYTES_PER_ROW


@dataclass
class StagingBuffer:
    """Frames with an `object_id` column, spilled to `file` when they exceed the memory budget.

    The order of each object's rows is preserved.
    """

    file: IO[bytes]
    frames: list[pl.DataFrame] = field(default_factory=list)
    # Of each spilled chunk: the first and last object id, the file offset and the byte count.
    spilled_chunks: list[tuple[int, int, int, int]] = field(default_factory=list)
    spilled_weights: pl.DataFrame | None = None
    weight_in_memory: int = 0

    def add_frame(self, frame: pl.DataFrame) -> None:
        """Append the rows of `frame`."""
        if frame.is_empty():
            return
        self.frames.append(frame)
        text_bytes = int(frame["text"].estimated_size())
        self.weight_in_memory += compute_row_weight(len(frame), text_bytes)
        reserve_memory(self.weight_in_memory * STAGED_BYTES_PER_ROW, _STAGING_PURPOSE)
        max_weight = fit_batch_size(MAX_BUFFERED_ROWS, STAGED_BYTES_PER_ROW, budget_fraction=1 / 5)
        if self.weight_in_memory > max_weight:
            self._spill()

    def iter_groups(self, *, extra_rows: float) -> Iterator[pl.DataFrame]:
        """Yield frames that each hold all rows of a range of objects.

        `extra_rows` is the number of additional rows per object to reserve memory for.
        """
        buffered_weight = self.weight_in_memory
        group_weight = fit_batch_size(MAX_GROUP_ROWS, MERGE_BYTES_PER_ROW, budget_fraction=1 / 8)
        release_memory(PARSING_PURPOSE)  # merging starts after the last batch
        if not self.spilled_chunks and buffered_weight * (1 + extra_rows) <= group_weight:
            reserve_memory(buffered_weight * MERGE_BYTES_PER_ROW, _MERGING_PURPOSE)
            yield from [pl.concat(self.frames)] if buffered_weight else []
            return
        if self.spilled_chunks and buffered_weight:
            self._spill()
        if not self.frames:
            release_memory(_STAGING_PURPOSE)
        object_weights = (
            self.spilled_weights
            if self.spilled_weights is not None
            else _sum_object_weights(self.frames, None)
        )
        weights = object_weights["weight"].to_numpy() + extra_rows
        reserve_memory(weights.max() * MERGE_BYTES_PER_ROW, "the values of one object")
        other_weight = min(weights.sum() - weights.max(), group_weight)
        reserve_memory(other_weight * MERGE_BYTES_PER_ROW, _MERGING_PURPOSE)
        group_indices = weights.cumsum() // group_weight
        ids = object_weights["object_id"].to_numpy()
        for group in np.split(ids, np.flatnonzero(np.diff(group_indices)) + 1):
            first_id, last_id = int(group[0]), int(group[-1])
            in_group = pl.col("object_id").is_between(first_id, last_id)
            yield pl.concat(
                frame.filter(in_group) for frame in self._read_overlapping_frames(first_id, last_id)
            )

    def _spill(self) -> None:
        self.spilled_weights = _sum_object_weights(self.frames, self.spilled_weights)
        frame, self.frames = pl.concat(self.frames, rechunk=True), []
        self.weight_in_memory = 0
        order = frame["object_id"].to_numpy().argsort(kind="stable")
        chunk_indices = (
            frame.select(_WEIGHT).to_series().to_numpy()[order].cumsum() // SPILL_CHUNK_ROWS
        )
        for indices in np.split(order, np.flatnonzero(np.diff(chunk_indices)) + 1):
            chunk, buffer = frame[indices], BytesIO()
            chunk.write_ipc(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
            offset, ids = self.file.seek(0, SEEK_END), chunk["object_id"]
            self.spilled_chunks.append(
                (ids[0], ids[-1], offset, self.file.write(buffer.getvalue()))
            )

    def _read_overlapping_frames(self, first_id: int, last_id: int) -> Iterator[pl.DataFrame]:
        yield from self.frames
        for min_id, max_id, offset, byte_count in self.spilled_chunks:
            if min_id <= last_id and max_id >= first_id:
                self.file.seek(offset)
                yield pl.read_ipc(self.file.read(byte_count))


def _sum_object_weights(
    frames: list[pl.DataFrame], previous_weights: pl.DataFrame | None
) -> pl.DataFrame:
    weights = [frame.group_by("object_id").agg(weight=_WEIGHT.sum()) for frame in frames]
    weights += [] if previous_weights is None else [previous_weights]
    return pl.concat(weights).group_by("object_id").sum().sort("object_id")
