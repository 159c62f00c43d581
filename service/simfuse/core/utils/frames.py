"""Fast deduplication and sorting of polars columns and frames."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

MIN_VECTORIZED_CELLS = 1000  # for fewer cells, a call into polars costs more than plain Python


def list_distinct_values(cells: pl.Series) -> list[Any]:
    """Return the distinct values of `cells`, in no guaranteed order."""
    if len(cells) < MIN_VECTORIZED_CELLS:
        return list(dict.fromkeys(cells.to_list()))
    return cells.unique().to_list()


def broadcast_results(results: pl.Series, distinct_cells: pl.Series, cells: pl.Series) -> pl.Series:
    """Return one result per cell, from `results`, which is parallel to `distinct_cells`."""
    return results.gather(cells.cast(pl.Enum(distinct_cells)).to_physical())


def sort_and_deduplicate(tuples: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct rows of `tuples`, sorted by all columns."""
    indices = find_last_indices(tuples)
    return tuples if len(indices) == len(tuples) and indices.is_sorted() else tuples[indices]


def find_last_indices(keys: pl.DataFrame) -> pl.Series:
    """Return the index of the last row with each distinct key, in the order of the keys."""
    if len(keys) < MIN_VECTORIZED_CELLS:
        last_index = {key: index for index, key in enumerate(keys.rows())}
        return pl.Series([last_index[key] for key in sorted(last_index)], dtype=pl.UInt32)
    if (is_repeated := _find_repeated_rows(keys)) is not None:
        return (~is_repeated).arg_true()
    keys = pl.DataFrame([_to_numeric(column) for column in keys])
    # Sorting one column of integers is many times faster, and leaves only its ties to be resolved.
    index_bits = len(keys).bit_length()
    prefixes = _compute_key_prefixes(keys, 63 - index_bits) << index_bits | np.arange(len(keys))
    prefixes.sort()
    order, keep_mask = prefixes & (2**index_bits - 1), np.ones(len(keys), bool)
    equals_next = np.diff(prefixes >> index_bits) == 0
    tied = np.flatnonzero(np.r_[equals_next, False] | np.r_[False, equals_next])
    if len(tied):
        tie_order = keys[order[tied]].select(pl.arg_sort_by(keys.columns, maintain_order=True))
        order[tied] = order[tied][tie_order.to_series().to_numpy()]
        is_repeated = _find_repeated_rows(keys[order[tied]])
        assert is_repeated is not None
        keep_mask[tied] = ~is_repeated.to_numpy()
    return pl.Series(order[keep_mask], dtype=pl.UInt32)


def _find_repeated_rows(keys: pl.DataFrame) -> pl.Series | None:
    """Return the mask of rows that equal the next row, or None if the rows are not sorted."""
    tied = None
    for current, following in zip(keys.slice(0, len(keys) - 1), keys.slice(1), strict=True):
        is_descending = following < current
        if (is_descending if tied is None else tied & is_descending).any():
            return None
        tied = following == current if tied is None else tied & (following == current)
        if not tied.any():
            break
    assert tied is not None
    return tied.append(pl.Series([False]))


def _compute_key_prefixes(keys: pl.DataFrame, bits: int) -> NDArray[np.int64]:
    """Pack the leading columns into integers of `bits` bits that are monotonic in the keys."""
    prefixes = np.zeros(len(keys), np.int64)
    for column in keys:
        values = column.to_numpy()
        if column.dtype.is_float():
            finite = values[np.isfinite(values)] / 2  # halved, so that their range is finite
            low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
            offsets = np.clip(values / 2, low, high) - low
            offsets *= 2 ** (bits - 1) / max(high - low, 1)
            return np.asarray(prefixes << bits | offsets.astype(np.int64) + (values > -np.inf))
        offsets = values.astype(np.int64) - values.min()
        required_bits = int(offsets.max()).bit_length()
        if required_bits >= bits - 1:
            return np.asarray(prefixes << bits | offsets >> max(required_bits - bits, 0))
        prefixes, bits = prefixes << required_bits | offsets, bits - required_bits
    return prefixes


def _to_numeric(column: pl.Series) -> pl.Series:
    """Replace text by its rank, which sorts several times faster."""
    if column.dtype == pl.String:
        if (column == column[0]).all():
            return pl.Series(column.name, np.zeros(len(column), np.uint8))
        column = column.cast(pl.Enum(column.unique().sort()))
    return column.to_physical().rechunk()
