import pytest
from hypothesis import HealthCheck, settings

from tests.support.api_requests import assert_success, create_empty_dataset, post_csv
from tests.support.datasets.randomized import SMALL_TABLE
from tests.support.paths import SHARED_DATA_DIRECTORY
from tests.support.servers import run_server_thread
from tests.support.stores import Postgres

pytest_plugins = ["tests.support.pytest_plugin"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and worked examples, which are not part of the project."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data are not beside the checkout, in ../shared")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def postgres():
    """A running PostgreSQL server, in which each test creates its own database."""
    with Postgres.run_temporary_server() as server:
        yield server


@pytest.fixture(scope="session")
def api(request, tmp_path_factory):
    """A client with the admin key, for a server that all tests share."""
    stores = {}
    if request.config.getoption("database") == "postgresql":
        stores["database_url"] = request.getfixturevalue("postgres").create_database()
    with run_server_thread(data=tmp_path_factory.mktemp("data"), **stores) as client:
        yield client


@pytest.fixture
def dataset(api):
    """The path of a new, empty dataset."""
    return create_empty_dataset(api)


@pytest.fixture
def small_dataset(api, dataset):
    """The path of a dataset of three objects, with a series, a record and a label."""
    assert_success(post_csv(api, f"{dataset}/tuples", SMALL_TABLE))
    assert_success(
        post_csv(api, f"{dataset}/tuples", "object,element,type,field,value\na,died,label,,no")
    )
    return dataset
