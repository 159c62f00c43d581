"""Dynamic time warping of one series against many, in SIMD lanes.

Series are given as `values[point, channel]`, with `starts` and `lengths` by object. A length of 0
gives NaN. The precision is that of `values`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simfuse.core.elements.series.simd import (
    LANES,
    ROW_UNROLL,
    add_squared_difference,
    add_vectors,
    advance_dtw_rows,
    broadcast_scalar,
    load_vector,
    select_minimum,
    select_where_less,
    store_vector,
)
from simfuse.core.utils.aligned_memory import allocate_aligned
from simfuse.core.utils.array_types import FLOAT32_MAX, Distances, Indices
from simfuse.core.utils.jit import inlined, kernel

Values = NDArray[np.floating[Any]]

NO_BAND = -1

# Series interleaved in SIMD lanes: each series' slot, each slot's length, each lane group's offset
# in vectors, and the values.
LaneLayout = tuple[Indices, Indices, Indices, Values]


@kernel
def pack_simd_lanes(
    values: Values, starts: Indices, lengths: Indices, columns: Indices
) -> LaneLayout:
    """Interleave the series of the objects `columns` into groups of `LANES` of similar length.

    `values` has shape (point_count, channel_count), and `starts` and `lengths` (object_count,).
    """
    channel_count = values.shape[1]
    slots, slot_lengths = _assign_slots(lengths, columns)
    offsets = np.zeros(len(slot_lengths) // LANES + 1, np.intp)
    for group in range(len(offsets) - 1):
        offsets[group + 1] = (
            offsets[group] + slot_lengths[group * LANES + LANES - 1] * channel_count
        )
    source, lanes = values.reshape(-1), allocate_aligned(values, offsets[-1] * LANES)
    for column in range(len(columns)):
        slot, first = slots[column], starts[columns[column]] * channel_count
        if slot < len(slot_lengths):
            target = offsets[slot // LANES] * LANES + slot % LANES
            for n in range(slot_lengths[slot] * channel_count):
                lanes[np.uintp(target + n * LANES)] = source[np.uintp(first + n)]
    return slots, slot_lengths, offsets, lanes


@kernel
def compute_dtw_block(
    values: Values,
    starts: Indices,
    lengths: Indices,
    rows: Indices,
    slots: Indices,
    slot_lengths: Indices,
    offsets: Indices,
    ys: Values,
    band: int,
    length_under_root: bool,
    out: Distances,
) -> None:
    """Write the DTW distances of the series `rows` to the packed series to `out[row, column]`.

    `slots`, `slot_lengths`, `offsets` and `ys` are a `LaneLayout`. `band` is the Sakoe-Chiba
    radius, or `NO_BAND`.
    """
    channel_count, group_count = values.shape[1], len(slot_lengths) // LANES
    costs = allocate_aligned(values, slot_lengths[-1] * LANES if group_count else 0)
    widths, lane_lengths = (
        allocate_aligned(values, LANES),
        allocate_aligned(values, len(slot_lengths)),
    )
    for slot in range(len(slot_lengths)):
        lane_lengths[slot] = slot_lengths[slot]
    totals = allocate_aligned(values, len(slot_lengths) + 1)
    totals[len(slot_lengths)] = np.nan
    for row in range(len(rows)):
        first, length = starts[rows[row]], lengths[rows[row]]
        if length == 0:
            out[row] = np.nan
            continue
        for group in range(group_count):
            min_length, max_length = (
                slot_lengths[group * LANES],
                slot_lengths[group * LANES + LANES - 1],
            )
            for step in range(max_length):
                store_vector(costs, step, broadcast_scalar(costs, np.inf))
            if channel_count == 1 and band == NO_BAND:
                _fill_unbanded(values, first, length, ys, offsets[group], max_length, costs)
            else:
                for lane in range(LANES):
                    length_difference = abs(length - slot_lengths[group * LANES + lane])
                    widths[lane] = (
                        length + max_length if band == NO_BAND else max(band, length_difference)
                    )
                _fill_banded(values, first, length, ys, offsets[group], max_length, costs, widths)
            # The padding after a short lane's end does not affect the cell that is read.
            total, ends = load_vector(costs, min_length - 1), load_vector(lane_lengths, group)
            for step in range(min_length, max_length):
                total = select_where_less(
                    broadcast_scalar(costs, step), ends, load_vector(costs, step), total
                )
            store_vector(totals, group, total)
        row_length = values.dtype.type(length)
        for slot in range(len(slot_lengths)):
            length_sum = row_length + lane_lengths[slot]
            squared = totals[slot] / (length_sum if length_under_root else length_sum * length_sum)
            totals[slot] = min(np.sqrt(squared), FLOAT32_MAX)
        for column in range(len(slots)):
            out[row, column] = totals[np.uintp(slots[column])]


@kernel
def _assign_slots(lengths: Indices, columns: Indices) -> tuple[Indices, Indices]:
    """Return each column's slot and each slot's length, sorted by length to minimize padding.

    `lengths` has shape (object_count,), and `columns` (column_count,) indexes it.
    The slots fill whole groups. Columns with no series get the slot after the last.
    """
    max_length = 0
    for column in columns:
        max_length = max(max_length, lengths[column])
    next_slot = np.zeros(max_length + 2, np.intp)
    for column in columns:
        if lengths[column]:
            next_slot[lengths[column] + 1] += 1
    for length in range(1, max_length + 2):
        next_slot[length] += next_slot[length - 1]
    series_count = next_slot[-1]
    # The padding slots are in the first group, where the series are shortest.
    padding_count = -series_count % LANES
    slots, slot_lengths = (
        np.empty(len(columns), np.intp),
        np.ones(series_count + padding_count, np.intp),
    )
    for n in range(len(columns)):
        length = lengths[columns[n]]
        slots[n] = padding_count + (next_slot[length] if length else series_count)
        if length:
            slot_lengths[slots[n]] = length
            next_slot[length] += 1
    return slots, slot_lengths


@inlined
def _fill_unbanded(
    xs: Values, first: int, length: int, ys: Values, start: int, step_count: int, costs: Values
) -> None:
    """Compute the last row `costs[step, lane]` of the table, for one channel and no band."""
    row, end, corner = first, first + length, 0.0
    while end - row >= ROW_UNROLL:
        advance_dtw_rows(ROW_UNROLL, xs, row, ys, start, step_count, costs, corner)
        row, corner = row + ROW_UNROLL, np.inf
    if end - row == 1:
        advance_dtw_rows(1, xs, row, ys, start, step_count, costs, corner)
    elif end - row == 2:
        advance_dtw_rows(2, xs, row, ys, start, step_count, costs, corner)
    elif end - row == 3:
        advance_dtw_rows(3, xs, row, ys, start, step_count, costs, corner)
    elif end - row == 4:
        advance_dtw_rows(4, xs, row, ys, start, step_count, costs, corner)
    elif end - row == 5:
        advance_dtw_rows(5, xs, row, ys, start, step_count, costs, corner)


@kernel
def _fill_banded(
    xs: Values,
    first: int,
    length: int,
    ys: Values,
    start: int,
    step_count: int,
    costs: Values,
    widths: Values,
) -> None:
    """Compute `costs[step, lane]` for any channel count, within `widths[lane]` of the diagonal."""
    channel_count, max_width = xs.shape[1], 0
    for width in widths:
        max_width = max(max_width, int(width))
    infinity, lane_widths = broadcast_scalar(costs, np.inf), load_vector(widths, 0)
    for i in range(length):
        begin, left = max(0, i - max_width), infinity
        diagonal = (
            load_vector(costs, begin - 1)
            if begin
            else broadcast_scalar(costs, np.inf if i else 0.0)
        )
        for j in range(begin, min(step_count, i + max_width + 1)):
            up, cost = load_vector(costs, j), broadcast_scalar(costs, 0.0)
            for channel in range(channel_count):
                x, y = (
                    broadcast_scalar(costs, xs[first + i, channel]),
                    load_vector(ys, start + j * channel_count + channel),
                )
                cost = add_squared_difference(x, y, cost)
            cost = select_where_less(
                lane_widths, broadcast_scalar(costs, abs(i - j)), infinity, cost
            )
            left, diagonal = (
                add_vectors(cost, select_minimum(select_minimum(up, diagonal), left)),
                up,
            )
            store_vector(costs, j, left)
