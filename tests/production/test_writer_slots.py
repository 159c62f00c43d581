"""On PostgreSQL, writes that wait for one dataset do not delay another."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import psycopg
import pytest

from simfuse.api.middleware.access_control import AccessController
from simfuse.services.ingestion.transaction import DatasetTransaction
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    create_empty_dataset,
    post_csv,
)
from tests.support.datasets.randomized import SMALL_TABLE
from tests.support.servers import run_server_thread, wait_until

OBJECT = {"elements": {"r": {"age": 1}}}


@pytest.fixture
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture
def api(database_url, tmp_path):
    """A server with 2 writer slots and 4 connections."""
    with run_server_thread(
        data=tmp_path, database_url=database_url, database_connections=2
    ) as client:
        yield client


@pytest.fixture
def start_requests(api, monkeypatch):
    """A function that sends requests on threads, and returns futures once all have arrived."""
    arrived, serve = Semaphore(0), AccessController.serve

    async def count_and_serve(*arguments):
        arrived.release()
        return await serve(*arguments)

    def send_requests(requests):
        with monkeypatch.context() as patch:
            patch.setattr(AccessController, "serve", count_and_serve)
            futures = [
                pool.submit(api.request, method, path, json=body) for method, path, body in requests
            ]
            assert all(arrived.acquire(timeout=60) for _ in futures)
        return futures

    with ThreadPoolExecutor(20) as pool:
        yield send_requests


def write_to_idle_dataset(api, dataset):
    for number in range(3):
        assert_success(api.put(f"{dataset}/objects/p{number}", json=OBJECT, timeout=20))


def test_writes_behind_upload_do_not_delay_other_dataset(api, start_requests, monkeypatch):
    busy_dataset, idle_dataset = create_empty_dataset(api), create_empty_dataset(api)
    paused, resumed, apply = Event(), Event(), DatasetTransaction.apply

    def apply_and_pause_once(transaction):
        apply(transaction)
        if not paused.is_set():
            paused.set()
            resumed.wait()

    monkeypatch.setattr(DatasetTransaction, "apply", apply_and_pause_once)
    with ThreadPoolExecutor(1) as pool:
        try:
            bulk_upload = pool.submit(post_csv, api, f"{busy_dataset}/tuples", SMALL_TABLE)
            assert paused.wait(60)
            futures = start_requests(
                [("PUT", f"{busy_dataset}/objects/p{index}", OBJECT) for index in range(4)]
                + [("PUT", busy_dataset, None), ("DELETE", busy_dataset, None)] * 4
            )
            write_to_idle_dataset(api, idle_dataset)
        finally:
            resumed.set()
    assert_success(bulk_upload.result())
    responses = [future.result() for future in futures]
    assert [response.status_code for response in responses] == [200] * 4 + [200, 422] * 4
    for deletion in responses[5::2]:
        assert_problem(deletion, code="invalid_input", match="Set confirm=")


def test_writes_behind_other_server_do_not_delay_other_dataset(api, database_url, start_requests):
    idle_dataset, *busy_datasets = (create_empty_dataset(api) for _ in range(6))
    with psycopg.connect(database_url) as other_server:
        query = "SELECT FROM datasets WHERE name <> %s FOR NO KEY UPDATE"
        other_server.execute(query, [idle_dataset.rpartition("/")[2]])
        futures = start_requests([("PUT", f"{path}/objects/p", OBJECT) for path in busy_datasets])
        wait_until(lambda: other_server.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        write_to_idle_dataset(api, idle_dataset)
        assert not any(future.done() for future in futures)
    assert [assert_success(future.result())["revision"] for future in futures] == [1] * 5
