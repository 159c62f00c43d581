"""Set a on PostgreSQL, Redis and Celery, all on this machine, at the default settings.

Fusions have `store: fused` and are timed from the POST until they have succeeded. Recovery is
from `kill -9` of every worker in mid-job until the job has succeeded on a newly started one.
"""

import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import httpx
import pandas as pd
from sqlalchemy import create_engine

from benchmarks.harness import SET_A, SET_B, Row, start_server, start_worker, time_call
from simfuse.core.utils.parallel import get_core_count
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets.basic import submit_fusion_job, wait_for_job
from tests.support.servers import wait_until
from tests.support.stores import Postgres, Redis
from tests.support.workers import suspend_process

PEER_ROWS = 200_000
KEYED_TABLE = """CREATE TABLE tuples (
    object text, element text, field text, value text, PRIMARY KEY (element, object, field, value)
)"""


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    with start_server(warm_up=True) as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
        embedded_seconds = time_best_fusion(api, dataset)
        expected = fetch_matrix(
            api, compute_resource(api, dataset, "fusions", store="fused")
        ).tobytes()

    with (
        Postgres.run_temporary_server() as postgres,
        Redis.run_temporary_server() as redis,
        TemporaryDirectory() as storage,
    ):
        settings = {"database_url": postgres.create_database(), "broker_url": redis.get_url()}
        settings |= {"storage_url": storage, "warm_up": True}
        with start_server(**settings) as api:
            dataset, start = create_empty_dataset(api), time.perf_counter()
            rows = assert_success(post_csv(api, f"{dataset}/tuples", SET_A))["rows"]
            rate = rows / (time.perf_counter() - start)
            peer = f"pandas read_csv and to_sql, on the first {PEER_ROWS:,} rows"
            yield Row(
                "Upload",
                rate,
                "rows/s",
                peer,
                measure_pandas_rate(postgres),
                "300,000 rows/s or 2 x",
            )

            times, larger_times, larger_dataset = {}, {}, create_empty_dataset(api)
            for cohort in (SET_A, SET_B):
                assert_success(post_csv(api, f"{larger_dataset}/tuples", cohort))
            for processes in sorted({1, 2, get_core_count()}):
                with start_worker(settings | {"threads": processes}):
                    times[processes] = time_best_fusion(api, dataset)
                    larger_times[processes] = time_best_fusion(api, larger_dataset)
            yield Row(
                "Fusion on Celery",
                times[get_core_count()],
                "s",
                "Embedded",
                embedded_seconds,
                "0.77 x",
            )
            yield Row("Fusion on two worker processes", times[2], "s", "On one", times[1], "1.7 x")
            title = "The same for sets a and b together"
            yield Row(title, larger_times[2], "s", "On one", larger_times[1], "1.7 x")

            elapsed_seconds, fusion = time_recovery(api, dataset, settings)
            assert fetch_matrix(api, fusion).tobytes() == expected
            yield Row("Recovery from losing all workers", elapsed_seconds, target="under 60 s")

            with suspend_process(redis.process.pid):
                elapsed_seconds = time_call(lambda: submit_fusion_job(api, dataset, preset="paper"))
            yield Row("POST of a fusion while Redis is frozen", elapsed_seconds, target="under 2 s")


def time_best_fusion(api: httpx.Client, dataset: str) -> float:
    """Return the faster of two runs, since a worker reports ready with its first process."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        fusion = compute_resource(api, dataset, "fusions", store="fused")
        times.append(time.perf_counter() - start)
        assert_success(api.delete(fusion))
    return min(times)


def time_recovery(
    api: httpx.Client, dataset: str, settings: dict[str, object]
) -> tuple[float, str]:
    """Kill the worker mid-job. Return the seconds until success on a new one, and the fusion."""
    with start_worker(settings):
        _, fusion = submit_fusion_job(api, dataset, store="fused")
        wait_until(lambda: assert_success(api.get(fusion))["progress"] > 0.4)
    start = time.perf_counter()
    assert assert_success(api.get(fusion))["status"] == "running"
    with start_worker(settings):
        assert wait_for_job(api, fusion)["status"] == "succeeded"
        return time.perf_counter() - start, fusion


def measure_pandas_rate(postgres: Postgres) -> float:
    """Return the rows per second at which pandas loads set a into a keyed table."""
    url = postgres.create_database(migrated=False)
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.exec_driver_sql(KEYED_TABLE)

    def load() -> None:
        frame = pd.read_csv(SET_A, dtype=str, keep_default_na=False, nrows=PEER_ROWS)
        frame = frame[["object", "element", "field", "value"]].drop_duplicates()
        frame.to_sql("tuples", engine, if_exists="append", index=False)

    rate = PEER_ROWS / time_call(load)
    engine.dispose()
    return rate
