"""Split, align, normalize and summarize the channels of a series element."""

from dataclasses import replace

import numpy as np
import polars as pl

from simfuse.core.data.element import Element
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.jit import kernel
from simfuse.memory_budget import reserve_memory

MAX_UNCOUNTED_CELLS = 2**18
BYTES_PER_CELL = 24  # one channel at one time: grouped, sorted, filled and normalized
PACKED_BYTES_PER_CELL = 16  # a float64, a float32 and its copy in the lanes

STATISTICS = (
    "count",
    "first",
    "last",
    "min",
    "max",
    "mean",
    "median",
    "recent",
    "deviation",
    "slope",
)


def split_channels(element: Element) -> dict[str, Element]:
    """Return one element per channel, by name. A series without channels has the channel ""."""
    if "field" not in element.tuples.columns or element.tuples.is_empty():
        return {"": element}
    parts = element.tuples.partition_by("field", as_dict=True)
    return {str(key[0]): replace(element, tuples=parts[key]) for key in sorted(parts)}


def get_elapsed_times(element: Element) -> Floats:
    """Return each point's time. Dates are measured from the first point of their series."""
    if element.schema.clock != "date":
        return element.tuples["time"].to_numpy()
    time = pl.col("time")
    return element.tuples.select(time - time.min().over("owner")).to_series().to_numpy()


def align_channels(element: Element, names: list[str]) -> tuple[Element, Floats]:
    """Return the element with one tuple per time, and `values[point, channel]` for `names`.

    With several channels, values at one time are averaged, and a channel's gaps are filled forward,
    then backward.
    """
    tuples = element.tuples
    if "field" in tuples.columns:
        tuples = tuples.filter(pl.col("field").is_in(names))
    elif "" in names:
        if len(names) == 1:
            return element, tuples["number"].to_numpy()[:, None]
        tuples = tuples.with_columns(field=pl.lit(""))
    else:
        tuples = tuples.clear().with_columns(field=pl.lit(""))
    if len(names) == 1:
        return replace(element, tuples=tuples), tuples["number"].to_numpy()[:, None]
    if len(tuples) * len(names) > MAX_UNCOUNTED_CELLS:
        cell_count = tuples.select("owner", "time").n_unique() * len(names)
        purpose = "a series' aligned channels"
        reserve_memory(cell_count * BYTES_PER_CELL, purpose)
        # Each element retains its own cells. Its subsets share its schema, and so its reservation.
        reserve_memory(cell_count * PACKED_BYTES_PER_CELL, purpose, key=id(element.schema))
    labels = [f"channel {index}" for index in range(len(names))]
    wide = (
        tuples.group_by("owner", "time")
        .agg(
            pl.col("number").filter(pl.col("field") == name).mean().alias(label)
            for name, label in zip(names, labels, strict=True)
        )
        .sort("owner", "time")
        .with_columns(pl.col(labels).forward_fill().backward_fill().over("owner"))
    )
    return replace(element, tuples=wide), wide.select(labels).to_numpy()


def normalize_each_series(values: Floats, owners: Indices) -> Floats:
    """Scale each series of `values[point, channel]` to mean 0 and deviation 1; 0 if constant."""
    if len(values) == 0:
        return values
    _, starts, lengths = np.unique(owners, return_index=True, return_counts=True)

    def compute_series_means(array: Floats) -> Floats:
        return np.repeat(np.add.reduceat(array, starts) / lengths[:, None], lengths, axis=0)

    shifted = values - np.repeat(values[starts], lengths, axis=0)  # exactly 0 if constant
    centered = shifted - compute_series_means(shifted)
    deviation = np.sqrt(compute_series_means(centered**2))
    normalized: Floats = centered / np.where(deviation > 0, deviation, 1)
    return normalized


def summarize_channel(channel: Element) -> dict[str, Floats]:
    """Return each of `STATISTICS` by object, with NaN where it is undefined."""
    table = np.full((len(STATISTICS), channel.size), np.nan)
    time, value = (np.array(channel.tuples[name].to_numpy()) for name in ("time", "number"))
    _summarize_series(time, value, channel.starts, table)
    table[~np.isfinite(table)] = np.nan
    return dict(zip(STATISTICS, table, strict=True))


@kernel
def _summarize_series(times: Floats, values: Floats, starts: Indices, table: Floats) -> None:
    """Fill `table[statistic, object]`. `starts` has each object's offset in the points."""
    for owner in range(len(starts) - 1):
        start, stop = starts[owner], starts[owner + 1]
        if stop > start:
            for index, statistic in enumerate(
                _compute_statistics(times[start:stop], values[start:stop])
            ):
                table[index, owner] = statistic


@kernel
def _compute_statistics(times: Floats, values: Floats) -> tuple[float, ...]:
    """Return the `STATISTICS` of one series. `times` and `values` have shape (point_count,).

    Sums are relative to the first point, so they are 0 for a constant series.
    """
    count, first, span = len(values), values[0], times[-1] - times[0]
    value_sum = time_sum = weighted_sum = weight_sum = squares = products = time_squares = 0.0
    for index in range(count):
        weight = np.exp(-4 * (times[-1] - times[index]) / span) if span else 1.0
        value_sum += values[index] - first
        time_sum += times[index] - times[0]
        weighted_sum += weight * (values[index] - first)
        weight_sum += weight
    for index in range(count):
        value_deviation, time_deviation = (
            values[index] - first - value_sum / count,
            times[index] - times[0] - time_sum / count,
        )
        squares += value_deviation * value_deviation
        products += (values[index] - first) * time_deviation
        time_squares += time_deviation * time_deviation
    return (
        float(count),
        first,
        values[-1],
        values.min(),
        values.max(),
        (first * count + value_sum) / count if value_sum else first,
        float(np.median(values)),
        first + weighted_sum / weight_sum,
        np.sqrt(squares / (count - 1)),
        products / time_squares,
    )
