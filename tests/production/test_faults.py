"""Automatic recovery from faults, with PostgreSQL, Redis and a worker of two processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import TimeoutExpired
from types import SimpleNamespace

import httpx
import psycopg
import pytest
from sqlalchemy import select

from simfuse.services.jobs.executors import MAX_QUEUED_STEPS_PER_JOB
from simfuse.store import tables
from tests.support.api_requests import assert_problem, assert_success, compute_resource, post_csv
from tests.support.datasets.basic import (
    build_basic_table,
    create_basic_dataset,
    get_matrix_bytes,
    submit_fusion_job,
    wait_for_job,
)
from tests.support.servers import run_server_process, run_server_thread, wait_until
from tests.support.workers import FaultInjector, Worker, suspend_process


@pytest.fixture(scope="module")
def shared_cluster(postgres, redis, tmp_path_factory, expected_matrices):
    directory = tmp_path_factory.mktemp("cluster")
    settings = {
        "database_url": postgres.create_database(),
        "broker_url": redis.get_url(),
        "storage_url": str(directory / "storage"),
        "lease_seconds": 2,
        "max_attempts": 3,
        "housekeeping_seconds": 0.5,
    }
    trap = FaultInjector(directory)
    start = partial(
        Worker, directory / "worker", command=trap.command, threads=2, warm_up=True, **settings
    )
    with run_server_thread(data=directory / "api", **settings) as api:
        cluster = SimpleNamespace(
            api=api, trap=trap, settings=settings, start_worker=start, worker=start()
        )
        try:
            yield cluster
        finally:
            cluster.worker.kill()


@pytest.fixture
def cluster(shared_cluster):
    if shared_cluster.worker.process.poll() is not None:
        shared_cluster.worker = shared_cluster.start_worker()
    yield shared_cluster
    shared_cluster.trap.release()


@pytest.fixture
def job(cluster):
    """A fusion with one band done, and both worker processes paused in later bands."""
    cluster.trap.set_fault("hold", 1)
    dataset = create_basic_dataset(cluster.api)
    job_id, path = submit_fusion_job(cluster.api, dataset)
    paused_bands = cluster.trap.wait_for_blocked_bands(job_id, processes=2)
    return SimpleNamespace(id=job_id, path=path, dataset=dataset, paused_bands=paused_bands)


@pytest.fixture
def assert_job_recovers(cluster, expected_matrices):
    def assert_recovery(job_id, path):
        cluster.trap.release()
        assert get_matrix_bytes(cluster.api, path) == expected_matrices
        job_directory = get_job_directory(cluster, job_id)
        wait_until(
            lambda: (
                len(list(job_directory.iterdir())) == 1
                and not list(job_directory.rglob(".unfinished*"))
            )
        )

    return assert_recovery


def get_job_directory(cluster, job_id):
    return Path(cluster.settings["storage_url"], "jobs", job_id)


def wait_for_idle_workers(cluster):
    cluster.trap.set_fault("hold", 1)
    job_id, path = submit_fusion_job(cluster.api, create_basic_dataset(cluster.api))
    cluster.trap.wait_for_blocked_bands(job_id, processes=2)
    cluster.trap.release()
    assert wait_for_job(cluster.api, path)["status"] == "succeeded"


@contextmanager
def stop_temporarily(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def test_large_job_runs_in_parallel_without_starving_small_job(cluster, job, assert_job_recovers):
    api, queue = cluster.api, cluster.api.context.broker
    assert len({band.pid for band in job.paused_bands}) == 2
    wait_until(lambda: queue.get_queue_length() >= MAX_QUEUED_STEPS_PER_JOB)
    queue_length = queue.get_queue_length()
    _, small_fusion = submit_fusion_job(api, job.dataset, store="none")
    wait_until(lambda: queue.get_queue_length() > queue_length)
    # the bands that were queued before it may pass
    cluster.trap.set_fault("hold", 3 + MAX_QUEUED_STEPS_PER_JOB)
    wait_until(lambda: assert_success(api.get(small_fusion))["progress"] > 0)
    assert assert_success(api.get(job.path))["status"] == "running"
    assert_job_recovers(job.id, job.path)


def test_worker_parent_does_not_import_polars(cluster, job):
    assert "polars" in Path(f"/proc/{job.paused_bands[0].pid}/maps").read_text()
    assert "polars" not in Path(f"/proc/{cluster.worker.process.pid}/maps").read_text()


def test_job_recovers_from_killed_process(cluster, job, assert_job_recovers):
    os.kill(job.paused_bands[0].pid, signal.SIGKILL)
    assert_job_recovers(job.id, job.path)
    assert [band.part for band in cluster.trap.list_intercepted_bands(job.id)].count(
        job.paused_bands[0].part
    ) >= 2


def test_job_recovers_after_all_workers_are_killed(cluster, job, assert_job_recovers):
    cluster.worker.kill()
    cluster.worker = cluster.start_worker()
    assert_job_recovers(job.id, job.path)


def test_server_killed_during_upload_stores_nothing(cluster, assert_job_recovers, tmp_path):
    lock_wait_query = (
        "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'tuples'::regclass"
    )
    with (
        run_server_process(tmp_path, **cluster.settings) as killed_api,
        ThreadPoolExecutor() as pool,
    ):
        dataset = create_basic_dataset(killed_api)
        acknowledged = assert_success(killed_api.get(dataset))
        with psycopg.connect(cluster.settings["database_url"]) as blocker:
            blocker.execute("LOCK TABLE tuples IN SHARE MODE")
            interrupted_upload = pool.submit(
                post_csv, killed_api, f"{dataset}/tuples", build_basic_table(range(60, 90))
            )
            wait_until(lambda: blocker.execute(lock_wait_query).fetchone()[0])
            job_id, path = submit_fusion_job(killed_api, dataset)
            killed_api.process.kill()
            assert isinstance(interrupted_upload.exception(), httpx.TransportError)
    assert_job_recovers(job_id, path)
    assert assert_success(cluster.api.get(dataset)) == acknowledged
    assert (
        assert_success(
            post_csv(cluster.api, f"{dataset}/tuples", build_basic_table(range(60, 90)))
        )["stored"]
        > 0
    )


def test_job_recovers_from_redis_data_loss(cluster, job, assert_job_recovers, redis):
    wait_until(cluster.api.context.broker.get_queue_length)
    redis.stop()
    redis.start()
    assert_job_recovers(job.id, job.path)


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_job_is_accepted_while_redis_is_unavailable(cluster, assert_job_recovers, redis, fault):
    dataset = create_basic_dataset(cluster.api)
    with stop_temporarily(redis) if fault == "down" else suspend_process(redis.process.pid):
        job_id, path = submit_fusion_job(cluster.api, dataset)
        response = cluster.api.get("/readyz")
        assert_problem(response, 503, code="unavailable", match=r"^Not ready: broker\.$")
    assert_job_recovers(job_id, path)
    assert assert_success(cluster.api.get("/readyz"))["checks"]["broker"]


def test_job_recovers_from_postgresql_restart(cluster, job, assert_job_recovers, postgres):
    api = cluster.api
    with stop_temporarily(postgres):
        cluster.trap.release()  # the bands end, and cannot be recorded
        for response in (
            api.get(job.path),
            post_csv(api, f"{job.dataset}/tuples", build_basic_table([99])),
        ):
            assert_problem(response, 503, code="unavailable", match="database")
            assert response.headers["retry-after"]
        assert_problem(
            api.get("/readyz"), 503, code="unavailable", match=r"^Not ready: database\.$"
        )
        assert api.get("/healthz").status_code == 200
    assert_job_recovers(job.id, job.path)


def test_duplicate_step_deliveries_run_once(cluster, job, assert_job_recovers):
    context = cluster.api.context
    with context.database.control.connect() as connection:
        step_ids = list(connection.scalars(select(tables.steps.c.id).filter_by(job_id=job.id)))
    context.broker.send_steps(step_ids * 2)
    assert_job_recovers(job.id, job.path)
    wait_until(lambda: context.broker.get_queue_length() == 0)
    assert sorted(band.part for band in cluster.trap.list_intercepted_bands(job.id)) == list(
        range(len(step_ids))
    )


def test_worker_with_expired_lease_changes_nothing(cluster, job, assert_job_recovers):
    with suspend_process(job.paused_bands[0].pid):
        cluster.trap.release()
        before = wait_for_job(cluster.api, job.path)
        assert before["status"] == "succeeded"
    wait_for_idle_workers(cluster)
    assert assert_success(cluster.api.get(job.path)) == before
    assert_job_recovers(job.id, job.path)


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopped_job_leaves_no_files(cluster, job, action):
    assert get_job_directory(cluster, job.id).exists()
    assert_success(
        cluster.api.post(f"{job.path}/cancel")
        if action == "cancel"
        else cluster.api.delete(job.path)
    )
    cluster.trap.release()
    wait_for_idle_workers(cluster)
    assert not get_job_directory(cluster, job.id).exists()


def test_repeatedly_crashing_step_fails_job(cluster, expected_matrices):
    api = cluster.api
    dataset = create_basic_dataset(api)
    earlier = compute_resource(api, dataset, "fusions")
    cluster.trap.set_fault("die", 1)
    job_id, path = submit_fusion_job(api, dataset, preset="paper")
    error = wait_for_job(api, path)["error"]
    assert "started 3 times and its worker was lost each time" in error["detail"]
    wait_until(lambda: not get_job_directory(cluster, job_id).exists())
    assert get_matrix_bytes(api, earlier) == expected_matrices


def test_worker_finishes_steps_on_sigterm(cluster, job):
    cluster.worker.process.terminate()
    with pytest.raises(TimeoutExpired):
        cluster.worker.process.wait(0.5)
    cluster.trap.release()
    assert cluster.worker.process.wait(60) == 0
    steps = tables.steps.c
    with cluster.api.context.database.control.connect() as connection:
        done = set(connection.scalars(select(steps.part).where(steps.job_id == job.id, steps.done)))
    assert done >= {band.part for band in job.paused_bands}
