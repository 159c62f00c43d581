import pytest

from tests.support.api_requests import compute_resource
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.servers import run_server_thread
from tests.support.stores import S3, Redis


@pytest.fixture(scope="session")
def redis():
    with Redis.run_temporary_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3.run_temporary_server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_stores(request, tmp_path):
    """The settings of an installation whose database has no schema yet."""
    if request.param == "sqlite":
        return {"data": tmp_path}
    url = request.getfixturevalue("postgres").create_database(migrated=False)
    return {"data": tmp_path, "database_url": url}


@pytest.fixture(scope="session")
def expected_matrices(tmp_path_factory):
    """The expected matrices of the basic cohort, from an embedded server with no faults."""
    with run_server_thread(data=tmp_path_factory.mktemp("embedded")) as api:
        return get_matrix_bytes(api, compute_resource(api, create_basic_dataset(api), "fusions"))
