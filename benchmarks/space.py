"""The space of cps1 (128M pairs), from POST to succeeded, against SciPy's `pdist` and NumPy.

The peer has its table in memory and is given the boundaries: the service also reads the table and
finds the boundaries and the density. The counts of pairs, and each record's partners, must agree.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist

from benchmarks.harness import DATA, Row, sample_memory_megabytes, start_server, time_call, time_job
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)

CPS1 = DATA / "tables/cps1.csv"


def find_high_pairs(
    numbers: np.ndarray, categories: np.ndarray, boundaries: dict
) -> list[np.ndarray]:
    """Return condensed masks of the pairs that are high on both axes, numeric and categorical.

    The boundaries are converted to distances, which saves a pass over each array.
    """
    sn, sc = (boundaries[axis]["upper"] - 1e-12 for axis in ("numeric", "categorical"))
    numeric = pdist(numbers / np.ptp(numbers, axis=0)) <= (1 - sn) * np.sqrt(numbers.shape[1])
    categorical = pdist(categories, "hamming") <= 1 - sc
    return [numeric & categorical, numeric, categorical]


def split_by_subspace(both: Any, numeric: Any, categorical: Any, *, total: int) -> list:
    """Convert counts of high pairs to the counts of the subspaces A, B, C and D."""
    return [both, numeric - both, total - numeric - categorical + both, categorical - both]


def count_peer_pairs(*table: Any) -> list[int]:
    """Count the pairs in each subspace."""
    high = find_high_pairs(*table)
    return split_by_subspace(*map(np.count_nonzero, high), total=len(high[0]))


def count_peer_partners(*table: Any) -> np.ndarray:
    """Return `counts[record, subspace]`. Iterating condensed rows is faster than `squareform`."""
    size = len(table[0])
    counts = np.zeros((3, size), np.int16)
    for high, count in zip(find_high_pairs(*table), counts, strict=True):
        for record, row in enumerate(np.split(high, np.arange(size - 1, 0, -1).cumsum())):
            count[record] += np.count_nonzero(row)
            count[record + 1 :] += row
    return np.transpose(split_by_subspace(*counts.astype(int), total=size - 1))


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    with start_server() as api:
        warmup_dataset, dataset = create_empty_dataset(api), create_empty_dataset(api)
        assert_success(post_csv(api, f"{warmup_dataset}/tables/t", "x,c\n1,a\n2,b\n"))
        compute_resource(api, warmup_dataset, "spaces")  # loads the kernels
        assert_success(post_csv(api, f"{dataset}/tables/t", CPS1, id="id", label="marr"))
        with sample_memory_megabytes(api.process.pid) as memory:
            simfuse_value = time_job(api, dataset, "spaces", 5)
        space = compute_resource(api, dataset, "spaces")
        result, records = (
            assert_success(api.get(space))["result"],
            fetch_all_items(api, f"{space}/assignments"),
        )
        chebyshev = time_job(api, dataset, "spaces", p="chebyshev")
        cubic = time_job(api, dataset, "spaces", p=3)
        fractional = time_job(api, dataset, "spaces", 1, p=2.5)

    table = pl.read_csv(CPS1, infer_schema_length=None)
    columns = [table[fields].cast(float).to_numpy(order="c") for fields in result["axes"].values()]
    pairs, partners = [], []
    # The peer's time swings with the allocator's state, so it is given its best run.
    peer_inputs = (*columns, result["boundaries"])
    pair_count_seconds = min(
        time_call(lambda: pairs.append(count_peer_pairs(*peer_inputs))) for _ in range(5)
    )
    peer_value = min(
        time_call(lambda: partners.append(count_peer_partners(*peer_inputs))) for _ in range(5)
    )
    assert pairs[0] == [result["pairs"][subspace] for subspace in "ABCD"]
    assert dict(zip(table["id"].cast(str), partners[0].tolist(), strict=True)) == {
        record["id"]: [record["partners"][subspace] for subspace in "ABCD"] for record in records
    }
    peer = "SciPy `pdist` with NumPy"
    yield Row(
        "The space of cps1",
        simfuse_value,
        "s",
        f"{peer}: each record's partners",
        peer_value,
        "4 x",
    )
    yield Row(
        "The space of cps1",
        simfuse_value,
        "s",
        f"{peer}: pair counts alone",
        pair_count_seconds,
        "4 x",
    )
    yield Row("Its server's added memory", max(memory) - memory[0], "MB", target="under 400 MB")
    yield Row("The space of cps1, Chebyshev", chebyshev, "s", "`p: 2`", simfuse_value)
    yield Row("The space of cps1, `p: 3`", cubic, "s", "`p: 2`", simfuse_value)
    yield Row("The space of cps1, `p: 2.5`", fractional, "s", "`p: 2`", simfuse_value)
