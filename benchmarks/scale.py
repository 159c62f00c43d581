"""A hospital's whole population, and ten times the usual size in each direction.

The objects are synthetic: 10 fields and 5 series of about 5 points. Memory is the server's peak.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl

from benchmarks.harness import Row, sample_memory_megabytes, time_call, time_fusion
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.servers import run_server_process

BASELINE_OBJECT_COUNT = 1500
UPLOAD_OBJECTS = 100_000
QUERY_BODY = {
    "objects": [{"id": "new", "elements": {"record": {"f0": 0.3}, "s0": [[0, 1], [1, 0.5]]}}]
}


def generate_population(first_id: int, object_count: int, series: int = 5, length: int = 5) -> str:
    """Return a long CSV table in which each object belongs to one of five groups."""
    rng = np.random.default_rng(first_id)
    ids = np.arange(first_id, first_id + object_count)
    parts = [
        pl.DataFrame(
            {"object": ids, "element": "group", "type": "label", "field": "", "value": ids % 5}
        )
    ]
    for index in range(10):
        values = (rng.normal(size=object_count) + (ids + index) % 5).round(3)
        parts.append(
            pl.DataFrame(
                {
                    "object": ids,
                    "element": "record",
                    "type": "structured",
                    "field": f"f{index}",
                    "value": values,
                }
            )
        )
    for index in range(series):
        owners = np.repeat(ids, rng.integers(1, 2 * length, object_count))
        values = (rng.normal(size=len(owners)) + (owners + index) % 5).round(3)
        times = rng.integers(0, 10**6, len(owners))
        parts.append(
            pl.DataFrame(
                {
                    "object": owners,
                    "element": f"s{index}",
                    "type": "series",
                    "field": times,
                    "value": values,
                }
            )
        )
    return pl.concat(part.cast(pl.String) for part in parts).write_csv()


def upload_population(api: httpx.Client, object_count: int, **shape: int) -> tuple[str, float]:
    """Return a new dataset, and the seconds that its uploads took."""
    dataset, total = create_empty_dataset(api), 0.0
    for first_id in range(0, object_count, UPLOAD_OBJECTS):
        table = generate_population(first_id, min(object_count, UPLOAD_OBJECTS), **shape)
        total += time_call(lambda: assert_success(post_csv(api, f"{dataset}/tuples", table)))  # noqa: B023
    return dataset, total


def measure_fusion(object_count: int, extra_csv: str = "", **shape: int) -> tuple[float, float]:
    """Return a fusion's seconds, and the megabytes that it adds to a newly started server."""
    with TemporaryDirectory() as data:
        start = partial(run_server_process, Path(data), stdout=DEVNULL, warm_up=True)
        with start() as api:
            dataset, _ = upload_population(api, object_count, **shape)
            if extra_csv:
                assert_success(post_csv(api, f"{dataset}/tuples", extra_csv))
        with start() as api, sample_memory_megabytes(api.process.pid) as memory:
            elapsed_seconds = time_fusion(api, dataset, store="fused")
    return elapsed_seconds, max(memory) - memory[0]


def benchmark_growth() -> Iterator[Row]:
    """Measure whether time is linear in the DTW cells, and memory in the data size."""
    baseline_seconds, memory = measure_fusion(BASELINE_OBJECT_COUNT, length=20)
    yield Row(f"{BASELINE_OBJECT_COUNT:,} objects with 5 series of 20 points", baseline_seconds)
    yield Row("Its added memory", memory, "MB")
    for title, work_factor, object_count, shape in (
        ("objects", 100, 10 * BASELINE_OBJECT_COUNT, {"length": 20}),
        ("series elements", 10, BASELINE_OBJECT_COUNT, {"length": 20, "series": 50}),
        ("series length", 100, BASELINE_OBJECT_COUNT, {"length": 200}),
    ):
        elapsed_seconds, added_megabytes = measure_fusion(object_count, **shape)
        yield Row(
            f"Ten times the {title}",
            elapsed_seconds,
            "s",
            f"{work_factor} times the first",
            work_factor * baseline_seconds,
            "1 x",
        )
        yield Row(
            "Its added memory", added_megabytes, "MB", "10 times the first", 10 * memory, "1 x"
        )
    points = "\n".join(f"long,s0,{time},{np.sin(time):.3f}" for time in range(50_000))
    elapsed_seconds, added_megabytes = measure_fusion(
        BASELINE_OBJECT_COUNT, f"object,element,field,value\n{points}", length=20
    )
    yield Row(
        "With one series of 50,000 points", elapsed_seconds, "s", "without it", baseline_seconds
    )
    yield Row("Its added memory", added_megabytes, "MB", "without it", memory)


def benchmark_population(object_count: int, store: str) -> Iterator[Row]:
    """Measure the upload, fusion, query, memory and disk use of a large population."""
    name = f"{object_count:,} objects, `{store}`"
    with (
        TemporaryDirectory() as data,
        run_server_process(Path(data), stdout=DEVNULL) as api,
        sample_memory_megabytes(api.process.pid) as memory,
    ):
        dataset, upload_seconds = upload_population(api, object_count)
        yield Row(f"{name}: upload", upload_seconds)
        fusion, target = f"{dataset}/fusions/all", "2,000 MB" if store == "neighbors" else ""
        elapsed_seconds = time_call(
            lambda: compute_resource(api, dataset, "fusions", store=store, name="all")
        )
        yield Row(f"{name}: fuse", elapsed_seconds)
        yield Row(
            f"{name}: query",
            time_call(lambda: assert_success(api.post(f"{fusion}/query", json=QUERY_BODY)), 5),
        )
        yield Row(f"{name}: memory", max(memory), "MB", target=target)
        disk_bytes = sum(file.stat().st_size for file in Path(data).rglob("*") if file.is_file())
        yield Row(f"{name}: disk, with the database", disk_bytes / 1e6, "MB")
        if store == "neighbors":
            for kind, spec in (
                ("classifiers", {"method": "knn", "label": "group"}),
                ("clusterings", {"method": "kmedoids", "k": 5}),
                ("clusterings", {"method": "spectral", "k": 5}),
            ):
                elapsed_seconds = time_call(
                    partial(compute_resource, api, dataset, kind, fusion="all", **spec)
                )
                yield Row(f"{name}: `{spec['method']}`", elapsed_seconds)
            yield Row(f"{name}: memory with these three", max(memory), "MB")


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    yield from benchmark_growth()
    yield from benchmark_population(10_000, "fused")
    yield from benchmark_population(100_000, "neighbors")
    yield from benchmark_population(1_000_000, "none")
