"""Sums of squared or absolute differences between rows of numbers.

A matrix product would be as fast, but its last bits depend on the shape of the block, and it loses
the distance between near neighbors to cancellation. Here every pair is summed in one fixed order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from simfuse.core.utils.aligned_memory import allocate_aligned
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import kernel

PATCH_SIZE = 4  # rows and columns of a patch; each pair's sum ends in one SIMD lane
LANES = PATCH_SIZE * PATCH_SIZE
STRIP_WIDTH = 64  # columns that stay in the cache while all rows are processed
# The rows and columns of a patch that fit in the registers. No result depends on it.
PATCH_UNROLL = PATCH_SIZE if binding.get_host_cpu_features().get("avx512f") else PATCH_SIZE // 2

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


@dataclass(frozen=True)
class DenseVectors:
    """Dense vectors: `values[slots[i]]` is object `i`. Missing objects share a last row of NaN."""

    values: NDArray[np.float32]
    slots: Indices

    @classmethod
    def from_array(cls, points: Floats, *, owners: Indices, size: int) -> Self:
        """Pack `points[point, dimension]`, which belong to `owners`, for `size` objects."""
        count, width = points.shape
        padded_width = max(1, -(-width // LANES)) * LANES
        values = allocate_aligned(np.empty(0, np.float32), (count + 1) * padded_width).reshape(
            -1, padded_width
        )
        values[:count, :width] = points
        values[count] = np.nan
        slots = np.full(size, count, dtype=np.intp)
        slots[owners] = np.arange(count)
        return cls(values, slots)


def sum_differences(
    left: DenseVectors,
    rows: Indices,
    right: DenseVectors,
    columns: Indices,
    out: Distances,
    *,
    squared: bool,
) -> None:
    """Write each pair's sum of squared or absolute differences to `out[row, column]`."""
    _sum_differences(
        left.values, left.slots[rows], right.values, right.slots[columns], squared, out
    )


def _emit_call(builder: Any, name: str, *operands: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32")
    return builder.call(function, operands)


def _emit_horizontal_sums(builder: Any, sums: list[Any]) -> Any:
    """Sum the lanes of each vector, all in the same order, into one lane each of the result."""
    while (group_size := len(sums)) > 1:
        low_lanes = [lane for lane in range(2 * LANES) if lane % group_size < group_size // 2]
        masks = [
            ir.Constant(ir.VectorType(ir.IntType(32), LANES), [lane + shift for lane in low_lanes])
            for shift in (0, group_size // 2)
        ]
        sums = [
            builder.fadd(*(builder.shuffle_vector(a, b, mask) for mask in masks))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


def _build_patch_intrinsic(accumulate: Callable[[Any, Any, Any], Any]) -> Any:
    """Build `patch(left, rows, right, columns, out)`. `accumulate` adds a difference to a sum."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = (
            context.make_array(signature.args[index])(context, builder, arguments[index])
            for index in (0, 2, 4)
        )
        width = builder.extract_value(left.shape, 1)
        rows, columns = (
            [
                builder.gep(array.data, [builder.mul(slot, width)])
                for slot in cgutils.unpack_tuple(builder, slots)
            ]
            for array, slots in ((left, arguments[1]), (right, arguments[3]))
        )
        zero = ir.Constant(_VECTOR, None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(LANES)]
        for first_row, first_column in product(range(0, PATCH_SIZE, PATCH_UNROLL), repeat=2):
            loop = cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES))
            with loop as (offset, _):
                for i, j in product(
                    range(first_row, first_row + PATCH_UNROLL),
                    range(first_column, first_column + PATCH_UNROLL),
                ):
                    a, b = (
                        builder.load(cast_to_vector(builder, builder.gep(start, [offset])), align=4)
                        for start in (rows[i], columns[j])
                    )
                    total = sums[i * PATCH_SIZE + j]
                    builder.store(
                        accumulate(builder, builder.load(total), builder.fsub(a, b)), total
                    )
        folded = _emit_horizontal_sums(builder, [builder.load(total) for total in sums])
        builder.store(folded, cast_to_vector(builder, out.data), align=4)

    def cast_to_vector(builder: Any, pointer: Any) -> Any:
        return builder.bitcast(pointer, _VECTOR.as_pointer())

    def infer_types(_: Any, left: Any, rows: Any, right: Any, columns: Any, out: Any) -> Any:
        return types.void(left, rows, right, columns, out), emit

    return intrinsic(infer_types)


_sum_squared_patch = _build_patch_intrinsic(
    lambda builder, total, difference: _emit_call(
        builder, "llvm.fmuladd", difference, difference, total
    )
)
_sum_absolute_patch = _build_patch_intrinsic(
    lambda builder, total, difference: builder.fadd(
        total, _emit_call(builder, "llvm.fabs", difference)
    )
)


@kernel
def _sum_differences(
    left: Distances,
    rows: Indices,
    right: Distances,
    columns: Indices,
    squared: bool,
    out: Distances,
) -> None:
    """Fill `out[row, column]` from `left[slot, dimension]` and `right[slot, dimension]`.

    `rows` and `columns` are slots. The dimension count is a multiple of `LANES`.
    """
    height, width = len(rows), len(columns)
    patch = np.empty((PATCH_SIZE, PATCH_SIZE), dtype=np.float32)
    for strip_start in range(0, width, STRIP_WIDTH):
        for first_row in range(0, height, PATCH_SIZE):
            # A patch that overhangs the block repeats the last row or column.
            last = height - 1
            patch_rows = (
                rows[first_row],
                rows[min(first_row + 1, last)],
                rows[min(first_row + 2, last)],
                rows[min(first_row + 3, last)],
            )
            for first_column in range(
                strip_start, min(strip_start + STRIP_WIDTH, width), PATCH_SIZE
            ):
                last = width - 1
                patch_columns = (
                    columns[first_column],
                    columns[min(first_column + 1, last)],
                    columns[min(first_column + 2, last)],
                    columns[min(first_column + 3, last)],
                )
                if squared:
                    _sum_squared_patch(left, patch_rows, right, patch_columns, patch)
                else:
                    _sum_absolute_patch(left, patch_rows, right, patch_columns, patch)
                for i in range(PATCH_SIZE):
                    for j in range(PATCH_SIZE):
                        if first_row + i < height and first_column + j < width:
                            out[np.uintp(first_row + i), np.uintp(first_column + j)] = patch[i, j]
