"""The kernel for distances between records."""

import numpy as np

from simfuse.core.utils.aligned_memory import allocate_aligned
from simfuse.core.utils.array_types import FLOAT32_MAX, Distances, Floats, Indices, Mask
from simfuse.core.utils.fast_power import MAX_INTEGER_EXPONENT, compute_integer_power, compute_power
from simfuse.core.utils.jit import kernel

STRIP_WIDTH = 128  # columns whose sums stay in the L1 cache while all fields are processed


@kernel
def compute_record_distances(
    table: Floats,
    rows: Indices,
    other_table: Floats,
    columns: Indices,
    categorical: Mask,
    weights: Floats,
    order: float,
    gower: bool,
    out: Distances,
) -> None:
    """Write the Minkowski distances of `order` to `out[row, column]`.

    The tables have shape (object, field), with NaN where missing; `categorical` and `weights` are
    by field. Gower is the weighted mean difference over the shared fields. The other metrics scale
    their sum up to all fields.
    """
    # Two standardized values lie sqrt(2) apart on average, and so do two different categories.
    mismatch_cost = 1.0 if gower else 2.0 ** (order / 2)
    total_weight = 1.0 if gower else weights.sum()
    field_count, width = len(weights), min(STRIP_WIDTH, len(columns))
    strip = allocate_aligned(table, field_count * width).reshape(field_count, width)
    total, shared_weight = allocate_aligned(table, width), allocate_aligned(table, width)
    for first_column in range(0, len(columns), STRIP_WIDTH):
        count = min(STRIP_WIDTH, len(columns) - first_column)
        for column in range(count):
            for field in range(field_count):
                strip[field, column] = other_table[columns[first_column + column], field]
        for row in range(len(rows)):
            for column in range(count):
                total[column] = shared_weight[column] = 0
            for field in range(field_count):
                x, weight = table[rows[row], field], weights[field]
                if np.isnan(x) or weight == 0:
                    continue
                if categorical[field]:
                    for column in range(count):
                        difference = abs(x - strip[field, column])
                        total[column] += weight * mismatch_cost if difference > 0 else 0.0
                        shared_weight[column] += weight if difference == difference else 0.0
                elif order in (1, 2):
                    for column in range(count):
                        difference = abs(x - strip[field, column])
                        total[column] += (
                            weight * difference * (difference if order == 2 else 1.0)
                            if difference > 0
                            else 0.0
                        )
                        shared_weight[column] += weight if difference == difference else 0.0
                elif order == int(order) and order <= MAX_INTEGER_EXPONENT:
                    for column in range(count):
                        difference = abs(x - strip[field, column])
                        total[column] += (
                            weight * compute_integer_power(difference, int(order))
                            if difference > 0
                            else 0.0
                        )
                        shared_weight[column] += weight if difference == difference else 0.0
                else:
                    for column in range(count):
                        difference = abs(x - strip[field, column])
                        total[column] += weight * compute_power(difference, order)
                        shared_weight[column] += weight if difference == difference else 0.0
            for column in range(count):
                total[column] = (
                    total[column] * total_weight / shared_weight[column]
                )  # 0 / 0 where no field is shared
            if order == 2:
                for column in range(count):
                    total[column] = np.sqrt(total[column])
            elif order != 1:
                for column in range(count):
                    total[column] = (
                        compute_power(total[column], 1 / order)
                        if shared_weight[column] > 0
                        else np.nan
                    )
            for column in range(count):
                out[row, np.uintp(first_column + column)] = (
                    FLOAT32_MAX if total[column] > FLOAT32_MAX else total[column]
                )
