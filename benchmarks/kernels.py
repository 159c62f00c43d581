"""DTW cells a second on one core, against the CPU's limit.

The limit is measured here: the cell's four operations (subtract, multiply-add, two minimums) in
a loop that never leaves the registers. Series over 512 points run in float64, at half that limit.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import njit

from benchmarks.harness import Row, time_call
from simfuse.core.elements.series.precision import MAX_FLOAT32_LENGTH
from simfuse.core.elements.series.simd import (
    LANES,
    add_squared_difference,
    broadcast_scalar,
    load_vector,
    select_minimum,
    store_vector,
)
from simfuse.core.fusion.blocks import compute_raw_block
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.loading.cohort_builder import build_cohort_from_objects

CHAINS = 6
ROUNDS = 20_000_000
TARGET = "0.6 x"


@njit
def _run_register_loop(values: np.ndarray) -> None:
    a, b, c = load_vector(values, 0), load_vector(values, 1), load_vector(values, 2)
    d, e, f = load_vector(values, 3), load_vector(values, 4), load_vector(values, 5)
    x = broadcast_scalar(values, values[0])
    for _ in range(ROUNDS):
        a = add_squared_difference(a, x, select_minimum(select_minimum(a, x), b))
        b = add_squared_difference(b, x, select_minimum(select_minimum(b, x), c))
        c = add_squared_difference(c, x, select_minimum(select_minimum(c, x), d))
        d = add_squared_difference(d, x, select_minimum(select_minimum(d, x), e))
        e = add_squared_difference(e, x, select_minimum(select_minimum(e, x), f))
        f = add_squared_difference(f, x, select_minimum(select_minimum(f, x), a))
    store_vector(
        values,
        0,
        select_minimum(
            select_minimum(select_minimum(a, b), select_minimum(c, d)), select_minimum(e, f)
        ),
    )


def measure_peak_rate(dtype: type) -> float:
    """Return the CPU's limit in G cells/s. The loop is float32, since float64 would spill."""
    values = np.ones(CHAINS * LANES, np.float32)
    _run_register_loop(values)
    cells = ROUNDS * CHAINS * LANES * values.itemsize / np.dtype(dtype).itemsize
    return cells / time_call(lambda: _run_register_loop(values), 3) / 1e9


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    rng = np.random.default_rng(0)
    for length, columns, rows in (
        (4, 4096, 1024),
        (15, 4096, 512),
        (60, 2048, 256),
        (500, 256, 64),
        (5000, 64, 4),
    ):
        objects = {str(n): {"s": rng.normal(size=length)} for n in range(columns)}
        snapshot = Snapshot.fit(
            build_cohort_from_objects(objects, {"s": {"type": "series"}}), FusionSpec()
        )
        out = np.empty((1, rows, columns), np.float32)
        compute_block = partial(
            compute_raw_block, snapshot, np.arange(rows), snapshot, np.arange(columns), out
        )
        compute_block()
        rate = rows * columns * length**2 / time_call(compute_block, 5) / 1e9
        precision = np.float32 if length <= MAX_FLOAT32_LENGTH else np.float64
        peer, target = f"the limit in {precision.__name__}", TARGET if length >= 60 else ""
        yield Row(
            f"Length {length:,}", rate, "G cells/s", peer, measure_peak_rate(precision), target
        )
