"""A server and a worker that share nothing but PostgreSQL, Redis and a bucket."""

import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from simfuse.errors import Unavailable
from simfuse.services.jobs.cleanup import ATTEMPT_PREFIX
from simfuse.services.maintenance import cache_eviction
from simfuse.services.maintenance.cache_eviction import CacheEvictor
from simfuse.store.blobs.local import list_files
from simfuse.store.blobs.s3 import S3BlobDirectory
from tests.support.api_requests import assert_success, compute_resource, post_csv
from tests.support.datasets.basic import build_basic_table, create_basic_dataset, get_matrix_bytes
from tests.support.servers import run_server_thread, wait_until
from tests.support.workers import FaultInjector, Worker

ERASED_ID = "p900719925"


def list_cached_files(data):
    return list_files(data / "copies")


def test_erasure_and_deletion_reach_every_cache(s3, postgres, redis, tmp_path):
    bucket = s3.create_bucket()
    stores = {"database_url": postgres.create_database(), "broker_url": redis.get_url(1)}
    stores |= {"storage_url": bucket, "housekeeping_seconds": 0.2}
    command = FaultInjector(tmp_path).command
    with (
        Worker(tmp_path / "one", command=command, threads=1, **stores) as first_worker,
        Worker(tmp_path / "two", command=command, threads=1, **stores) as second_worker,
        run_server_thread(data=tmp_path / "api", **stores) as api,
    ):
        first_worker.wait_until_ready()
        second_worker.wait_until_ready()
        dataset = create_basic_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", build_basic_table([900_719_925])))
        fusion = compute_resource(api, dataset, "fusions")
        assert (
            max(Counter(s3.list_downloads(bucket)).values()) == 1
        )  # by the worker that did not write it
        assert ERASED_ID in assert_success(api.get(f"{fusion}/objects"))["ids"]
        machines = [tmp_path / name for name in ("one", "two", "api")]
        assert all(map(list_cached_files, machines))

        def is_cached(name):
            """Return whether a machine's cache contains `name`. Files may vanish meanwhile."""
            grep_command = ["grep", "-rqs", name, *(machine / "copies" for machine in machines)]
            return subprocess.run(grep_command).returncode == 0

        assert is_cached(ERASED_ID)
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        wait_until(
            lambda: (
                assert_success(api.get(f"{dataset}/erasures/{ERASED_ID}"))["status"] == "succeeded"
            )
        )
        assert len(assert_success(api.get(f"{fusion}/objects"))["ids"]) == 60
        wait_until(lambda: not is_cached(ERASED_ID))
        assert not [key for key in s3.list_keys(bucket) if ATTEMPT_PREFIX in key]

        assert_success(api.delete(fusion))
        assert s3.list_keys(bucket) == []
        wait_until(lambda: not any(map(list_cached_files, machines)))


@pytest.fixture
def s3_api(s3, tmp_path):
    settings = {"storage_url": s3.create_bucket(), "lease_seconds": 4, "max_attempts": 1}
    with run_server_thread(data=tmp_path, threads=1, **settings) as api:
        yield api


def test_bucket_outage_does_not_count_as_attempt(s3_api, monkeypatch, expected_matrices):
    def fail_once(*_):
        monkeypatch.setattr(S3BlobDirectory, "copy_from", copy_from)
        raise Unavailable("The storage cannot be reached.")

    copy_from = S3BlobDirectory.copy_from
    monkeypatch.setattr(S3BlobDirectory, "copy_from", fail_once)
    assert (
        get_matrix_bytes(s3_api, compute_resource(s3_api, create_basic_dataset(s3_api), "fusions"))
        == expected_matrices
    )


def test_evicted_files_are_fetched_again(s3_api, monkeypatch, expected_matrices):
    api, context = s3_api, s3_api.context
    older_fusion, newer_fusion = (
        compute_resource(api, create_basic_dataset(api), "fusions") for _ in range(2)
    )
    assert get_matrix_bytes(api, older_fusion) == get_matrix_bytes(api, newer_fusion)
    no_cache_context = replace(
        context, settings=context.settings.model_copy(update={"disk_cache_bytes": 0})
    )

    def prune_and_list_jobs():
        CacheEvictor(no_cache_context).evict_stale_entries()
        return [job.name for job in context.settings.disk_cache_directory.glob("jobs/*")]

    assert len(prune_and_list_jobs()) == 2  # a read may still be in progress
    monkeypatch.setattr(cache_eviction, "GRACE_SECONDS", 0)
    assert prune_and_list_jobs() == [newer_fusion.rpartition("/")[2]]
    assert get_matrix_bytes(api, older_fusion) == expected_matrices
