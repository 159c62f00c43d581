"""The shared code of the benchmarks. A benchmark is a module with `run() -> Iterator[Row]`."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from threading import Event, Thread

import httpx
import psutil

from tests.support.api_requests import assert_success, compute_resource
from tests.support.paths import SHARED_DATA_DIRECTORY
from tests.support.servers import run_server_process
from tests.support.stores import Postgres, Redis
from tests.support.workers import Worker

DATA = SHARED_DATA_DIRECTORY / "data"
SET_A = DATA / "physionet2012/set-a.csv.gz"
SET_B = DATA / "physionet2012/set-b.csv.gz"


@dataclass(frozen=True)
class Row:
    """One row of a table. Lower is better in the units "s" and "MB", and higher in the others.

    `extra_columns` has further values, by heading, in the same unit.
    """

    title: str
    simfuse_value: float
    unit: str = "s"
    peer: str = ""
    peer_value: float | None = None
    target: str = ""
    extra_columns: Mapping[str, float | None] = field(default_factory=dict)


@contextmanager
def start_server(**settings: object) -> Iterator[httpx.Client]:
    """Run `simfuse serve` on an empty data directory, and yield a client."""
    with (
        TemporaryDirectory() as data,
        run_server_process(Path(data), stdout=DEVNULL, **settings) as client,
    ):
        yield client


@contextmanager
def start_celery_server(**settings: object) -> Iterator[httpx.Client]:
    """Run the server on PostgreSQL and Redis, with one worker process per core."""
    with (
        Postgres.run_temporary_server() as postgres,
        Redis.run_temporary_server() as redis,
        TemporaryDirectory() as storage,
    ):
        settings |= {"database_url": postgres.create_database(), "broker_url": redis.get_url()}
        settings |= {"storage_url": storage, "warm_up": True}
        with start_server(**settings) as api, start_worker(settings):
            yield api


@contextmanager
def start_worker(settings: Mapping[str, object]) -> Iterator[Worker]:
    """Run a Celery worker, and yield it once it is ready."""
    with TemporaryDirectory() as data, Worker(Path(data), stderr=DEVNULL, **settings) as worker:
        yield worker.wait_until_ready()


def join_runs(rows: Iterable[Row], other_runs: Mapping[str, Iterable[Row]]) -> Iterator[Row]:
    """Yield `rows` with a column for each of `other_runs`, which execute sequentially."""
    rows = list(rows)
    values_by_heading = {
        heading: {row.title: row.simfuse_value for row in run}
        for heading, run in other_runs.items()
    }
    for row in rows:
        yield replace(
            row,
            extra_columns={
                heading: run.get(row.title) for heading, run in values_by_heading.items()
            },
        )


def run_on_both_backends(benchmark: Callable[[httpx.Client], Iterable[Row]]) -> Iterator[Row]:
    """Run `benchmark` on the embedded server, and then on Celery."""
    return join_runs(
        run_on_server(start_server, benchmark),
        {"On Celery": run_on_server(start_celery_server, benchmark)},
    )


def run_on_server(
    create_server: Callable, benchmark: Callable[[httpx.Client], Iterable[Row]]
) -> Iterator[Row]:
    """Run `benchmark` on a new, warmed-up server."""
    with create_server(warm_up=True) as api:
        yield from benchmark(api)


def time_call(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall time of `function`, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_job(api: httpx.Client, dataset: str, kind: str, repeats: int = 3, **spec: object) -> float:
    """Return the median seconds from POST to succeeded. Each job is deleted to prevent reuse."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        resource_url = compute_resource(api, dataset, kind, **spec)
        times.append(time.perf_counter() - start)
        assert_success(api.delete(resource_url))
    return statistics.median(times)


def time_fusion(api: httpx.Client, dataset: str, repeats: int = 3, **spec: object) -> float:
    """Return the median seconds of a fusion job."""
    return time_job(api, dataset, "fusions", repeats, **spec)


@contextmanager
def sample_memory_megabytes(pid: int) -> Iterator[list[float]]:
    """Yield a list that receives samples of a process's resident memory while the block runs."""
    process, stop_event = psutil.Process(pid), Event()
    samples = [process.memory_info().rss / 1e6]

    def record_samples() -> None:
        while not stop_event.wait(0.02):
            samples.append(process.memory_info().rss / 1e6)

    Thread(target=record_samples, daemon=True).start()
    try:
        yield samples
    finally:
        stop_event.set()
