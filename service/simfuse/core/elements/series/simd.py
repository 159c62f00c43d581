"""Explicit SIMD vectors for numba, with one series per lane.

The same loops run several times slower when auto-vectorized. A lane-wise array is C-ordered,
float32 or float64, and has `LANES` values for each time step.
"""

# mypy: allow-untyped-decorators

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_HAS_AVX512 = config.CPU_NAME is None and binding.get_host_cpu_features().get("avx512f", False)
LANES = 32 if _HAS_AVX512 else 16  # two registers of float32
ROW_UNROLL = 6 if _HAS_AVX512 else 4  # DTW rows per pass, limited by the register count


class Vector(types.Type):  # type: ignore[misc]
    """The numba type of `LANES` floats of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, LANES))


def _get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _get_vector_pointer(builder: Any, data: Any, step: Any) -> Any:
    vectors = builder.bitcast(data, ir.VectorType(data.type.pointee, LANES).as_pointer())
    return builder.gep(vectors, [step])


def _emit_broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(
        ir.VectorType(scalar.type, lanes)(None), scalar, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def _is_float64_without_avx512(scalar: Any) -> bool:
    """Return whether `scalar` has no integer minimum, and a vector fills 4 of 16 registers."""
    return not _HAS_AVX512 and scalar == ir.DoubleType()


def _emit_float_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    """Compare as integers, which more CPU ports do. Non-negative floats sort like their bits."""
    if _is_float64_without_avx512(a.type.element):
        return _emit_float_minimum(builder, a, b)
    bits = ir.VectorType(ir.IntType(32 if a.type.element == ir.FloatType() else 64), a.type.count)
    a_bits, b_bits = builder.bitcast(a, bits), builder.bitcast(b, bits)
    smaller = builder.select(builder.icmp_signed("<", a_bits, b_bits), a_bits, b_bits)
    return builder.bitcast(smaller, a.type)


def _emit_add_squared_difference(builder: Any, x: Any, y: Any, cost: Any) -> Any:
    difference = builder.fsub(x, y)
    return builder.fadd(
        builder.fmul(difference, difference, flags=["contract"]), cost, flags=["contract"]
    )


@intrinsic
def load_vector(_: Any, array: Any, step: Any) -> Any:
    """Load the vector at index `step` of the lane-wise `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _get_data_pointer(context, builder, array, args[0])
        return builder.load(_get_vector_pointer(builder, data, args[1]), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store_vector(_: Any, array: Any, step: Any, vector: Any) -> Any:
    """Store `vector` at index `step` of the lane-wise `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = _get_data_pointer(context, builder, array, args[0])
        builder.store(args[2], _get_vector_pointer(builder, data, args[1]), align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def broadcast_scalar(_: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane, at the precision of the array `like`."""
    signature = Vector(like.dtype)(like, like.dtype)
    return signature, lambda context, builder, _, args: _emit_broadcast(builder, args[1])


@intrinsic
def select_minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise minimum of two non-negative vectors."""
    return a(a, b), lambda context, builder, _, args: _emit_minimum(builder, *args)


@intrinsic
def add_vectors(_: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise sum."""
    return a(a, b), lambda context, builder, _, args: builder.fadd(*args)


@intrinsic
def add_squared_difference(_: Any, x: Any, y: Any, cost: Any) -> Any:
    """Return `cost + (x - y) ** 2`, lane-wise."""
    return x(x, y, cost), lambda context, builder, _, args: _emit_add_squared_difference(
        builder, *args
    )


@intrinsic
def select_where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `a < b`, and `otherwise` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return a(a, b, then, otherwise), emit


@intrinsic(prefer_literal=True)
def advance_dtw_rows(
    _: Any,
    count: Any,
    xs: Any,
    first_row: Any,
    ys: Any,
    start: Any,
    step_count: Any,
    costs: Any,
    corner: Any,
) -> Any:
    """Advance the row `costs` of a DTW table by the `count` points from `xs[first_row]`.

    The lanes are the `step_count` vectors from `ys[start]`, and `corner` is the cost diagonally
    before the first cell. The intermediate rows stay in registers, and the CPU pipelines their
    cells.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x_data, y_data, cost_data = (
            _get_data_pointer(context, builder, signature.args[n], args[n]) for n in (1, 3, 6)
        )
        first_x, first_y, length, first_corner = args[2], args[4], args[5], args[7]
        points = [
            builder.load(builder.gep(x_data, [builder.add(first_x, length.type(n))]))
            for n in range(count.literal_value)
        ]
        width = LANES // 2 if _is_float64_without_avx512(first_corner.type) else LANES
        for lane in range(0, LANES, width):
            y_lanes, cost_lanes = (builder.gep(d, [length.type(lane)]) for d in (y_data, cost_data))
            _emit_row_sweep(
                builder, width, points, y_lanes, first_y, length, cost_lanes, first_corner
            )

    intp = types.intp
    return types.none(count, xs, intp, ys, intp, intp, costs, costs.dtype), emit


def _emit_row_sweep(
    builder: Any,
    width: int,
    xs: list[Any],
    ys: Any,
    start: Any,
    step_count: Any,
    costs: Any,
    corner: Any,
) -> None:
    """Emit `advance_dtw_rows` for the `width` lanes at which `ys` and `costs` point."""
    pointer_type = ir.VectorType(corner.type, width).as_pointer()
    points = [_emit_broadcast(builder, x, width) for x in xs]
    infinity = _emit_broadcast(builder, corner.type(float("inf")), width)
    lefts = [cgutils.alloca_once_value(builder, infinity) for _ in points]
    above_left = cgutils.alloca_once_value(builder, _emit_broadcast(builder, corner, width))
    # On AVX2, a float minimum before the multiply-add measures a sixth faster than an integer one.
    emit_last_minimum = _emit_minimum if _HAS_AVX512 else _emit_float_minimum
    with cgutils.for_range(builder, step_count) as loop:
        y_cell = builder.bitcast(
            _get_vector_pointer(builder, ys, builder.add(start, loop.index)), pointer_type
        )
        y = builder.load(y_cell, align=4)
        cell = builder.bitcast(_get_vector_pointer(builder, costs, loop.index), pointer_type)
        cost, diagonal = builder.load(cell, align=4), builder.load(above_left)
        builder.store(cost, above_left)
        for x, left_slot in zip(points, lefts, strict=True):
            left = builder.load(left_slot)
            best = emit_last_minimum(builder, _emit_minimum(builder, diagonal, left), cost)
            cost, diagonal = _emit_add_squared_difference(builder, x, y, best), left
            builder.store(cost, left_slot)
        builder.store(cost, cell, align=4)
