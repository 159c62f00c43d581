from simfuse.services.maintenance.tasks import run_maintenance_tasks
from simfuse.store.control import jobs
from tests.support.api_requests import compute_resource
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.servers import run_server_thread, wait_until


def test_interrupted_deletion_is_completed(tmp_path):
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.1, lease_seconds=2) as api:
        fusion = compute_resource(api, create_basic_dataset(api), "fusions")
        get_matrix_bytes(api, fusion)
        job_id = fusion.rpartition("/")[2]
        assert api.context.cache.list_keys()
        with api.context.database.control.begin_write() as connection:
            jobs.delete_job(connection, job_id)  # as if the process died before deleting the files
        wait_until(lambda: not (tmp_path / "blobs/jobs" / job_id).exists())
        wait_until(lambda: not api.context.cache.list_keys())


def test_step_cache_is_evicted_after_success(tmp_path):
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.1) as api:
        fusion = compute_resource(api, create_basic_dataset(api), "fusions")
        wait_until(lambda: not api.context.cache.list_keys())
        get_matrix_bytes(api, fusion)
        assert len(api.context.cache.list_keys()) == 1


def test_server_on_wrong_database_deletes_no_results(tmp_path, expected_matrices):
    with run_server_thread(data=tmp_path) as api:
        fusion = compute_resource(api, create_basic_dataset(api), "fusions")
    with run_server_thread(data=tmp_path, database_url=f"sqlite:///{tmp_path}/other.sqlite") as api:
        run_maintenance_tasks(api.context)
    with run_server_thread(data=tmp_path) as api:
        assert get_matrix_bytes(api, fusion) == expected_matrices
