"""The options of a fusion, from POST to succeeded, with `store: fused` unless they say otherwise.

Those of series and records are timed on synthetic data, where the peer gives the raw matrix alone,
in this process; aeon uses all cores, and SciPy has only one. The others are timed on set a.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial

import httpx
import numpy as np
import polars as pl
from aeon.distances import dtw_pairwise_distance
from scipy.spatial.distance import pdist
from scipy.stats import zscore

from benchmarks.harness import SET_A, Row, run_on_both_backends, time_call, time_fusion
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

SERIES, POINTS, CHANNELS = 1500, 50, 3
RECORDS, FIELDS = 6000, 40
FUSION_OPTIONS = {
    "`store: neighbors`": {"store": "neighbors"},
    "`store: none`": {"store": "none"},
    "`learn_weights`": {"learn_weights": "death"},
    "`time`, the first day": {"time": {"from": 0, "to": 1440}},
    "`only`, three elements": {"only": ["admission", "HR", "GCS"]},
    "`min_coverage: 0.9`": {"min_coverage": 0.9},
}

Comparison = tuple[str, str, Callable[[], object], dict[str, object]]  # title, data, peer, options


def to_long_csv(values: np.ndarray) -> str:
    """Convert `values[object, channel, time]` to a long CSV table."""
    objects, channels, times = np.indices(values.shape).reshape(3, -1)
    table = pl.DataFrame(
        {"object": objects, "element": "e", "field": times, "value": values.ravel()}
    )
    return (table.with_columns(channel=channels) if values.shape[1] > 1 else table).write_csv()


@cache
def build_synthetic_comparisons() -> tuple[dict[str, str], list[Comparison]]:
    """Return the synthetic tables by name, and the comparisons on them."""
    rng = np.random.default_rng(0)
    multichannel = rng.normal(size=(SERIES, CHANNELS, POINTS)).cumsum(axis=2).round(3)
    single_channel = multichannel[:, :1].copy()
    with_time_channel = np.concatenate(
        [single_channel, np.broadcast_to(np.arange(POINTS), single_channel.shape)], axis=1
    )
    table = rng.normal(size=(RECORDS, FIELDS)).round(3)
    aeon = partial(dtw_pairwise_distance, n_jobs=os.cpu_count())
    aeon(multichannel[:2])  # it compiles on first use
    aeon(multichannel[:2], window=0.1)

    tables = {"one": to_long_csv(single_channel), "several": to_long_csv(multichannel)}
    tables["records"] = pl.DataFrame(table).write_csv()
    series, records = (
        f"{SERIES:,} series of {POINTS} points",
        f"{RECORDS:,} records of {FIELDS} fields",
    )
    comparisons: list[Comparison] = [
        (series, "one", partial(aeon, single_channel), {}),
        (f"{series}, `band`", "one", partial(aeon, single_channel, window=0.1), {"band": 5}),
        (f"{series}, `time_gap`", "one", partial(aeon, with_time_channel), {"time_gap": 1}),
        (
            f"{series}, `normalize_each`",
            "one",
            partial(aeon, zscore(single_channel, axis=2)),
            {"normalize_each": True},
        ),
        (f"{series}, {CHANNELS} channels", "several", partial(aeon, multichannel), {}),
        (f"{records}, `seuclidean`", "records", partial(pdist, table, "seuclidean"), {}),
        (
            f"{records}, `gower`",
            "records",
            partial(pdist, table / np.ptp(table, axis=0), "cityblock"),
            {"metric": "gower"},
        ),
    ]
    for p in (3, 1.5):
        run_peer = partial(pdist, zscore(table), "minkowski", p=p)
        comparisons.append(
            (f"{records}, `p: {p}`", "records", run_peer, {"metric": "minkowski", "p": p})
        )
    return tables, comparisons


time_peer = cache(time_call)


def benchmark_element_options(api: httpx.Client) -> Iterator[Row]:
    """Time the options of series and records against aeon and SciPy."""
    tables, comparisons = build_synthetic_comparisons()
    datasets = {name: create_empty_dataset(api) for name in tables}
    for name, table in tables.items():
        path = "tables/e" if name == "records" else "tuples"
        assert_success(post_csv(api, f"{datasets[name]}/{path}", table))
    for title, name, run_peer, options in comparisons:
        simfuse_value = time_fusion(api, datasets[name], store="fused", elements={"e": options})
        peer = "SciPy" if name == "records" else "aeon"
        yield Row(title, simfuse_value, "s", peer, time_peer(run_peer), "2 x")


def benchmark_fusion_options(api: httpx.Client) -> Iterator[Row]:
    """Time the fusion-wide options on set a, against a fusion without options."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
    baseline = {"peer": "no option", "peer_value": time_fusion(api, dataset, store="fused")}
    for title, spec in FUSION_OPTIONS.items():
        elapsed_seconds = time_fusion(api, dataset, 1, **{"store": "fused"} | spec)
        yield Row(f"Set a, {title}", elapsed_seconds, **baseline)
    half_of_ids = assert_success(
        api.get(f"{compute_resource(api, dataset, 'fusions', store='all')}/objects")
    )["ids"][::2]
    elapsed_seconds = time_fusion(api, dataset, 1, store="fused", weights={"HR": 2})
    yield Row("Set a, new `weights` after `store: all`", elapsed_seconds, **baseline)
    elapsed_seconds = time_fusion(api, dataset, 1, store="fused", objects=half_of_ids)
    yield Row("Set a, `objects`, half of them", elapsed_seconds, **baseline)


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    return run_on_both_backends(
        lambda api: [*benchmark_element_options(api), *benchmark_fusion_options(api)]
    )
