"""The main job, from POST to succeeded, against aeon or dtaidistance with SciPy and NumPy.

Both sides use all cores. The peer is the faster of the two DTW libraries, with its data already in
memory. It is timed on a random sample of the patients, and scaled by the number of pairs.
"""

import os
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw
from scipy.spatial.distance import pdist, squareform

from benchmarks.harness import (
    SET_A,
    Row,
    sample_memory_megabytes,
    start_server,
    time_call,
    time_fusion,
)
from simfuse import demo
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

SAMPLE_SIZE = 700
PAIRWISE_DTW = {
    "aeon": lambda series: np.sqrt(
        dtw_pairwise_distance([s[None] for s in series], n_jobs=os.cpu_count())
    ),
    "dtaidistance": lambda series: dtw.distance_matrix_fast(series, parallel=True),
}

Series = tuple[np.ndarray, list[np.ndarray]]  # the owners' indices, and their values


def prepare_peer_data(
    tuples: pl.DataFrame, patient_count: int
) -> tuple[np.ndarray, dict[str, Series]]:
    """Return a numeric table and each series element, for a sample of the patients."""
    ids = tuples["object"].unique().sort().sample(patient_count, seed=0)
    owner = pl.col("object").replace_strict(ids, range(patient_count), default=None)
    tuples = tuples.with_columns(owner=owner).drop_nulls("owner")
    number = pl.col("value").cast(float, strict=False).fill_null(pl.col("value").rank("dense"))
    records = tuples.filter(type="structured").with_columns(number=number)
    table = records.pivot("field", index="owner", values="number", aggregate_function="last")
    points = tuples.filter(type="series").cast({"field": float, "value": float})
    series = {}
    for (name,), element in points.sort("owner", "field", "value").group_by("element"):
        lists = element.group_by("owner", maintain_order=True).agg("value")
        series[name] = lists["owner"].to_numpy(), [np.array(v) for v in lists["value"].to_list()]
    return table.sort("owner").drop("owner").fill_null(strategy="mean").to_numpy(), series


def run_peer_pipeline(
    table: np.ndarray, series: dict[str, Series], pairwise_dtw: Callable
) -> np.ndarray:
    """Compute fm, ufm, dfm and expected with a DTW library, SciPy and NumPy."""
    count, total, squares, filled = np.zeros((4, len(table), len(table)), np.float32)

    def add_element(owners: np.ndarray, raw: np.ndarray) -> None:
        ratio = (raw / (np.percentile(raw[:512, :512], 99) or 1)).astype(np.float32)
        scaled = np.where(ratio <= 1, 0.9 * ratio, 1 - 0.1 / np.maximum(ratio, 1))
        cells, mean = np.ix_(owners, owners), scaled.mean()
        count[cells] += 1
        total[cells] += scaled
        squares[cells] += scaled**2
        filled[:] += mean
        filled[cells] += scaled - mean

    add_element(np.arange(len(table)), squareform(pdist(table, "seuclidean")))
    for owners, values in series.values():
        lengths, deviation = np.array([len(v) for v in values]), np.concatenate(values).std() or 1
        costs = pairwise_dtw([v / deviation for v in values])
        add_element(owners, costs / np.sqrt(lengths[:, None] + lengths))
    fm, elements = total / count, len(series) + 1
    dfm = np.sqrt(np.maximum(squares / count - fm**2, 0))
    return np.stack([fm, 1 - count / elements, dfm, filled / elements])


def time_fastest_peer(tuples: pl.DataFrame, sample_size: int = SAMPLE_SIZE) -> tuple[str, float]:
    """Return the fastest peer's label, and its seconds scaled to all patients."""
    patient_count = tuples["object"].n_unique()
    data, times = prepare_peer_data(tuples, sample_size), {}
    for name, pairwise_dtw in PAIRWISE_DTW.items():
        pairwise_dtw([np.ones(3), np.ones(4)])  # aeon compiles on first use
        times[name] = time_call(lambda: run_peer_pipeline(*data, pairwise_dtw))  # noqa: B023
    name = min(times, key=times.__getitem__)
    label = name if sample_size == patient_count else f"{name}, scaled from {sample_size} patients"
    return label, times[name] * patient_count * (patient_count - 1) / (
        sample_size * (sample_size - 1)
    )


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    set_a, synthetic = pl.read_csv(SET_A, infer_schema=False), demo.demo_tuples()
    peer = time_fastest_peer(set_a)
    with start_server() as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
        with sample_memory_megabytes(api.process.pid) as memory:
            fused_seconds = time_fusion(api, dataset, 5, store="fused")
        yield Row("Set a, `store: fused`", fused_seconds, "s", *peer, target="50 x")
        yield Row("Its server's peak memory", max(memory), "MB", target="under 1,500 MB")
        yield Row("Set a, `store: all`", time_fusion(api, dataset, store="all"), "s", *peer)
        paper_seconds = time_fusion(api, dataset, store="fused", preset="paper")
        yield Row("Set a, preset `paper`, `store: fused`", paper_seconds, "s", *peer)

        compute_resource(api, dataset, "fusions", store="fused", name="base")
        sampled_ids = set_a["object"].unique().sort().sample(40, seed=0).to_list()
        changes = set_a.filter(pl.col("object").is_in(sampled_ids[:20])).with_columns(
            pl.col("object") + "+"
        )
        new_points = pl.DataFrame(
            {"object": sampled_ids[20:], "element": "HR", "field": 2881, "value": 80}
        )
        for table in (changes, new_points):
            assert_success(post_csv(api, f"{dataset}/tuples", table.write_csv()))
        incremental_seconds = time_fusion(api, dataset, 5, base="base", store="fused")
        yield Row(
            "Set a with `base`, 1% added or changed",
            incremental_seconds,
            "s",
            "a full fusion",
            fused_seconds,
            "5 x",
        )

        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", synthetic.write_csv()))
        peer = time_fastest_peer(synthetic, demo.PATIENTS)
        simfuse_value = time_fusion(api, dataset, 5, store="fused")
        yield Row(
            "The synthetic demo cohort, `store: fused`", simfuse_value, "s", *peer, target="15 x"
        )

        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", demo.demo_tuples(50).write_csv()))
        yield Row("50 synthetic patients", time_fusion(api, dataset, 9), target="under 200 ms")
