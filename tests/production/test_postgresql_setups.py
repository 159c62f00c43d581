"""PostgreSQL behind PgBouncer, and with settings that are not its defaults."""

from contextlib import ExitStack, closing
from uuid import uuid4

import psycopg
import pytest

from simfuse.settings import Settings
from simfuse.store.database import Database
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.pgbouncer import PgBouncer
from tests.support.servers import run_command, run_server_thread, wait_until

INEXACT_SUM = 0.1 + 0.2  # needs 17 significant digits


def execute_sql(url, statement):
    """Run `statement` in a new session, and return its rows if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def open_database(url):
    return closing(Database.from_settings(Settings(database_url=url)))


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with PgBouncer.run_temporary_server(postgres) as server:
        yield server


@pytest.fixture
def direct_url(postgres):
    """A migrated database whose sessions round floats by default."""
    url = postgres.create_database()
    execute_sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET extra_float_digits = 0")
    return url


@pytest.fixture
def pooled_url(pgbouncer, direct_url):
    """The same database through PgBouncer, with several server sessions that simfuse never saw."""
    url = pgbouncer.get_pooled_url(direct_url)
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")
    return url


@pytest.fixture(params=["direct_url", "pooled_url"])
def database_url(request):
    return request.getfixturevalue(request.param)


def test_resent_float_is_unchanged(database_url, tmp_path):
    table = f"object,element,time,value\na,pulse,1,{INEXACT_SUM!r}\n"
    with run_server_thread(data=tmp_path, database_url=database_url) as api:
        dataset = create_empty_dataset(api)
        for _ in range(3):
            assert_success(post_csv(api, f"{dataset}/tuples", table))
        assert assert_success(api.get(dataset))["revision"] == 1
        assert repr(INEXACT_SUM) in api.get(f"{dataset}/objects/a").text


@pytest.mark.parametrize("method", ["connect", "begin_read", "begin_write"])
def test_floats_are_exact_in_every_transaction(database_url, method):
    with open_database(database_url) as database:
        for _ in range(6):
            with getattr(database.data, method)() as connection:
                result = connection.exec_driver_sql("SELECT 0.1::float8 + 0.2::float8")
                assert result.scalar() == INEXACT_SUM


def test_lock_is_exclusive_and_released(database_url, direct_url):
    with open_database(database_url) as database:
        for _ in range(6):
            with database.data.try_lock("a") as first, database.control.try_lock("a") as second:
                assert (first, second) == (True, False)
    assert execute_sql(direct_url, "SELECT pid FROM pg_locks WHERE locktype = 'advisory'") == []


def test_lock_holds_no_snapshot(direct_url):
    query = """SELECT backend_xmin, backend_xid FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE locktype = 'advisory' AND datname = current_database()"""
    with open_database(direct_url) as database, database.data.try_lock("a"):
        assert execute_sql(direct_url, query) == [(None, None)]


def test_terminated_connection_is_replaced(direct_url):
    with open_database(direct_url) as database:
        with database.data.connect() as connection:
            pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        assert execute_sql(direct_url, f"SELECT pg_terminate_backend({pid}, 60000)") == [(True,)]
        with database.data.begin_read() as connection:
            isolation_level = connection.exec_driver_sql("SHOW transaction_isolation").scalar()
    assert isolation_level == "repeatable read"


def test_fusion_erasure_and_backup_work_behind_pgbouncer(pooled_url, tmp_path, expected_matrices):
    settings = {"data": tmp_path / "data", "database_url": pooled_url}
    with run_server_thread(housekeeping_seconds=0.1, **settings) as api:
        dataset = create_basic_dataset(api)
        fusion = compute_resource(api, dataset, "fusions")
        assert get_matrix_bytes(api, fusion) == expected_matrices
        object_id = assert_success(api.get(f"{fusion}/objects"))["ids"][0]
        assert_success(api.delete(f"{dataset}/objects/{object_id}"))
        erasure = f"{dataset}/erasures/{object_id}"
        wait_until(lambda: assert_success(api.get(erasure))["status"] == "succeeded")
    assert run_command("backup", tmp_path / "backup", **settings).stderr == ""
    assert {execute_sql(pooled_url, "SHOW lock_timeout")[0] for _ in range(20)} == {("0",)}


@pytest.mark.parametrize(
    ("command", "encoding", "is_pooled"),
    [("migrate", "SQL_ASCII", False), ("serve", "LATIN1", True)],
)
def test_database_that_is_not_utf8_is_refused_at_start(
    postgres, pgbouncer, tmp_path, command, encoding, is_pooled
):
    name = f"test_{uuid4().hex}"
    options = f"ENCODING '{encoding}' LOCALE_PROVIDER libc TEMPLATE template0"
    execute_sql(postgres.get_url(), f"CREATE DATABASE {name} {options}")
    url = pgbouncer.get_pooled_url(postgres.get_url(name)) if is_pooled else postgres.get_url(name)
    process = run_command(command, data=tmp_path, database_url=url)
    assert process.returncode == 1
    assert process.stderr.startswith(
        f"The database of SIMFUSE_DATABASE_URL has the encoding {encoding}, and must have UTF8."
    )
