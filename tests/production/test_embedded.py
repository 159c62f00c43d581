"""Faults of the server that runs its own jobs."""

import json
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.api_requests import assert_problem, assert_success, compute_resource, post_csv
from tests.support.datasets.basic import (
    create_basic_dataset,
    get_matrix_bytes,
    submit_fusion_job,
    wait_for_job,
)
from tests.support.servers import SIMFUSE_COMMAND, run_server_process, run_server_thread, wait_until
from tests.support.workers import FaultInjector


def downgrade_job_state(data, job):
    """Rewrite a running job's state in the format of 0.1.0, which an upgrade must accept."""
    (calibration,) = data.glob(f"blobs/jobs/{job}/*/calibration/calibration.json")
    layout = json.loads(calibration.read_text())["layout"]
    state = {"surveys": 1, "store": layout["store"], "edges": layout["edges"]}
    with closing(sqlite3.connect(data / "data.control.sqlite")) as database, database:
        database.execute("UPDATE jobs SET state = ? WHERE id = ?", (json.dumps(state), job))


def test_job_resumes_after_sigkill_and_upgrade(tmp_path, expected_matrices):
    trap, data = FaultInjector(tmp_path), tmp_path / "data"
    trap.set_fault("hold", 3)
    with run_server_process(data, command=trap.command, threads=2) as api:
        job, path = submit_fusion_job(api, create_basic_dataset(api))
        trap.wait_for_blocked_bands(job, processes=2)
        api.process.kill()
    band_inodes = {
        file: file.stat().st_ino for file in data.glob(f"blobs/jobs/{job}/*/bands/*.npy")
    }
    assert len(band_inodes) == 3
    downgrade_job_state(data, job)
    with run_server_thread(data=data) as api:
        assert get_matrix_bytes(api, path) == expected_matrices
        wait_until(lambda: not list(data.rglob(".unfinished*")))
    assert {file: file.stat().st_ino for file in band_inodes} == band_inodes


def test_sigterm_ends_waits_and_releases_leases(tmp_path, expected_matrices):
    trap, data = FaultInjector(tmp_path), tmp_path / "data"
    trap.set_fault("hold", 3)
    with (
        run_server_process(data, command=trap.command, threads=1) as api,
        ThreadPoolExecutor() as pool,
    ):
        dataset = create_basic_dataset(api)
        pending_request = pool.submit(api.post, f"{dataset}/fusions?wait=600", json={})
        (job,) = wait_until(lambda: assert_success(api.get("/v1/jobs"))["items"])
        trap.wait_for_blocked_bands(job["id"], processes=1)
        api.process.terminate()
        assert pending_request.result().status_code == 202
        assert api.process.wait() == 0
    with run_server_thread(data=data, max_attempts=1) as api:
        assert get_matrix_bytes(api, f"{dataset}/fusions/{job['id']}") == expected_matrices


def build_tmpfs_command_prefix(megabytes, directory):
    """Return a command prefix that mounts a small tmpfs on `directory` in a new namespace."""
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && exec "$@"'
    prefix = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, str(directory))
    if subprocess.run(["env", *prefix, "true"]).returncode != 0:
        pytest.skip("unprivileged mount namespaces are not available")
    return prefix


def test_full_disk_fails_writes_without_data_loss(tmp_path, expected_matrices):
    with run_server_process(
        tmp_path, command=(*build_tmpfs_command_prefix(28, tmp_path), *SIMFUSE_COMMAND)
    ) as api:
        dataset = create_basic_dataset(api)
        earlier_fusion, expected_state = (
            compute_resource(api, dataset, "fusions"),
            assert_success(api.get(dataset)),
        )

        _, path = submit_fusion_job(api, create_basic_dataset(api, range(2000)), store="all")
        error = wait_for_job(api, path)["error"]
        assert (error["code"], error["detail"]) == ("disk_full", "The disk is full.")

        # The first upload is too large to be received, and the second to be stored.
        for row_count, disk in ((30_000, "The disk"), (10_000, "The database's disk")):
            notes = "".join(f"p{row},remark,text,{row:01000}x\n" for row in range(row_count))
            response = post_csv(api, f"{dataset}/tuples", f"object,element,field,value\n{notes}")
            assert_problem(response, 507, code="disk_full", match=rf"^{disk} is full\.$")

        assert assert_success(api.get(dataset)) == expected_state
        assert get_matrix_bytes(api, earlier_fusion) == expected_matrices
        wait_until(
            lambda: (
                wait_for_job(api, submit_fusion_job(api, dataset, preset="paper")[1])["error"]
                is None
            )
        )
