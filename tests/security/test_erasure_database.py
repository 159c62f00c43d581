"""The effects of a purge on the database, and suppressions that outlive a dataset."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from uuid import uuid4

import psycopg
import pytest

from simfuse.services.erasure import purge
from simfuse.store import online_rewrite, vacuum
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    create_empty_dataset,
    post_csv,
)
from tests.support.erasure import find_files_containing, pause_purges, wait_for_purge
from tests.support.servers import run_server_thread, wait_until

OBJECT_ID, MARKER = "p17-zygomatic", "quokkapox"
TABLE = f"object,element,field,value\np1,record,site,north\n{OBJECT_ID},record,site,{MARKER}\n"


def delete_dataset(api, dataset):
    assert_success(api.delete(dataset, params={"confirm": dataset.rsplit("/", 1)[1]}))


def get_scrub_status(api, dataset):
    jobs = assert_success(api.get("/v1/jobs", params={"kind": "erasures"}))["items"]
    return next(job["status"] for job in jobs if dataset.endswith(f"/{job['dataset']}"))


def create_filled_dataset(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    return dataset


def erase_object(api, dataset):
    assert_success(api.delete(f"{dataset}/objects/{OBJECT_ID}"))


@pytest.fixture
def recreated_dataset(api):
    dataset = create_filled_dataset(api)
    erase_object(api, dataset)
    delete_dataset(api, dataset)
    assert_success(api.put(dataset))
    return dataset


def test_suppression_outlives_the_dataset(api, recreated_dataset):
    assert assert_success(post_csv(api, f"{recreated_dataset}/tuples", TABLE))["suppressed"] == 1
    assert [
        item["id"] for item in assert_success(api.get(f"{recreated_dataset}/objects"))["items"]
    ] == ["p1"]
    response = api.put(f"{recreated_dataset}/objects/{OBJECT_ID}", json={"elements": {}})
    assert_problem(response, 409, code="conflict", match="erased")


@pytest.mark.parametrize("dataset_exists", [True, False])
def test_suppression_from_a_deleted_dataset_can_be_lifted(api, recreated_dataset, dataset_exists):
    if not dataset_exists:
        delete_dataset(api, recreated_dataset)
    assert_success(api.delete(f"{recreated_dataset}/erasures/{OBJECT_ID}"))
    assert_success(api.put(recreated_dataset))
    assert assert_success(post_csv(api, f"{recreated_dataset}/tuples", TABLE))["stored"] == 2


def test_deleting_a_dataset_without_objects_needs_no_scrub(api, dataset):
    assert_success(api.put(f"{dataset}/elements/record", json={"type": "structured"}))
    with pause_purges(api):
        delete_dataset(api, dataset)
        assert get_scrub_status(api, dataset) == "succeeded"


@pytest.fixture
def operator(postgres):
    """A superuser's connection to a new database."""
    with psycopg.connect(postgres.create_database(), autocommit=True) as connection:
        yield connection


@pytest.fixture
def create_server(postgres, operator, tmp_path):
    def start_server(role="simfuse"):
        url = postgres.get_url(operator.info.dbname).replace("simfuse@", f"{role}@")
        return run_server_thread(data=tmp_path, housekeeping_seconds=0.05, database_url=url)

    return start_server


@pytest.fixture
def is_marker_on_disk(postgres, operator):
    query = "SELECT oid FROM pg_database WHERE datname = current_database()"
    directory = postgres.directory / f"data/base/{operator.execute(query).fetchone()[0]}"

    def search_files():
        operator.execute("CHECKPOINT")
        return bool(find_files_containing(directory, [MARKER.encode()]))

    return search_files


@pytest.fixture
def role(operator):
    """A role that may read and write every table, and owns nothing."""
    name = f"role_{uuid4().hex}"
    operator.execute(f"CREATE ROLE {name} LOGIN")
    operator.execute(f"GRANT ALL ON SCHEMA public TO {name}")
    privileges = "SELECT, INSERT, UPDATE, DELETE"
    operator.execute(f"GRANT {privileges} ON ALL TABLES IN SCHEMA public TO {name}")
    operator.execute(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {name}")
    return name


def test_deleting_a_dataset_scrubs_a_rolled_back_upload(create_server, is_marker_on_disk):
    with create_server() as api:
        dataset = create_empty_dataset(api)
        assert (
            assert_success(post_csv(api, f"{dataset}/tuples", TABLE, dry_run=True))["revision"] == 0
        )
        assert is_marker_on_disk()
        delete_dataset(api, dataset)
        wait_until(lambda: get_scrub_status(api, dataset) == "succeeded")
        assert not is_marker_on_disk()


@pytest.mark.parametrize("owns_tables", [False, True])
def test_scrub_fails_until_the_role_may_vacuum(
    create_server, operator, role, is_marker_on_disk, monkeypatch, owns_tables
):
    monkeypatch.setattr(purge, "RETRY_SECONDS", 0.2)
    for table in vacuum.PATIENT_TABLES if owns_tables else ():
        operator.execute(f"ALTER TABLE {table} OWNER TO {role}")
    with create_server(role) as api:
        dataset = create_filled_dataset(api)
        operator.execute("ANALYZE")
        erase_object(api, dataset)
        path = f"{dataset}/erasures/{OBJECT_ID}"
        erasure = assert_success(api.get(path, params={"wait": 60}))
        while erasure["status"] == "running":  # a retry began as the wait ended
            erasure = assert_success(api.get(path, params={"wait": 60}))
        assert erasure["status"] == "failed"
        assert "pg_statistic" in erasure["error"]
        assert ("tuples" in erasure["error"]) != owns_tables
        operator.execute(erasure["error"].split("Run: ")[1])
        wait_until(lambda: assert_success(api.get(path))["status"] == "succeeded")
        assert assert_success(api.get(path))["error"] is None
        assert not is_marker_on_disk()


@contextmanager
def pause_around_copy(monkeypatch):
    """Yield two functions: wait until a scrub is about to copy `tuples`, and resume it."""
    reached, resumed, create_copy = Event(), Event(), online_rewrite.create_copy

    def create_copy_after_pause(*arguments):
        reached.set()
        resumed.wait()
        return create_copy(*arguments)

    monkeypatch.setattr(online_rewrite, "create_copy", create_copy_after_pause)
    try:
        yield lambda: wait_until(reached.is_set), resumed.set
    finally:
        resumed.set()


def test_other_datasets_are_readable_during_the_rewrite(create_server, monkeypatch):
    with create_server() as api:
        dataset, other = create_filled_dataset(api), create_filled_dataset(api)
        expected, responses = assert_success(api.get(f"{other}/objects")), []
        execute = online_rewrite._execute

        def execute_and_read(connection, statement):
            execute(connection, statement)
            if statement.startswith(("INSERT", "ANALYZE")):
                responses.append(assert_success(api.get(f"{other}/objects", timeout=30)))

        monkeypatch.setattr(online_rewrite, "_execute", execute_and_read)
        erase_object(api, dataset)
        wait_for_purge(api, dataset, OBJECT_ID)
        assert responses == [expected, expected]
        assert assert_success(api.get(f"{other}/objects")) == expected


def test_write_during_the_rewrite_is_kept(create_server, operator, monkeypatch):
    with (
        create_server() as api,
        ThreadPoolExecutor() as threads,
        pause_around_copy(monkeypatch) as (wait_for_pause, resume),
    ):
        dataset, other = create_filled_dataset(api), create_filled_dataset(api)
        erase_object(api, dataset)
        wait_for_pause()
        body = {"elements": {"record": {"site": "south"}}}
        write = threads.submit(api.put, f"{other}/objects/p1", json=body)
        wait_until(lambda: operator.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        resume()
        assert_success(write.result())
        wait_for_purge(api, dataset, OBJECT_ID)
        assert assert_success(api.get(f"{other}/objects/p1"))["elements"] == body["elements"]


def test_snapshot_older_than_the_copy_keeps_its_rows(create_server, monkeypatch):
    poll_results, list_holders = [], online_rewrite.list_snapshot_holders

    def record_poll(*arguments):
        poll_results.append(list_holders(*arguments))
        return poll_results[-1]

    monkeypatch.setattr(online_rewrite, "list_snapshot_holders", record_poll)
    with create_server() as api, pause_around_copy(monkeypatch) as (wait_for_pause, resume):
        dataset = create_filled_dataset(api)
        erase_object(api, dataset)
        wait_for_pause()
        with api.context.database.data.begin_read() as reader:
            reader.exec_driver_sql("SELECT count(*) FROM elements")
            resume()
            wait_until(lambda: len(poll_results) > 2, 30)
            assert reader.exec_driver_sql("SELECT count(*) FROM tuples").scalar() == 1
        wait_for_purge(api, dataset, OBJECT_ID)


def test_reads_do_not_queue_behind_a_scrub_that_waits_for_a_lock(create_server, operator):
    with create_server() as api:
        dataset, other = create_filled_dataset(api), create_filled_dataset(api)
        query = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'objects'::regclass"
        with api.context.database.data.connect() as reader:
            reader.exec_driver_sql("LOCK TABLE objects IN ACCESS SHARE MODE")
            erase_object(api, dataset)
            wait_until(lambda: operator.execute(query).fetchone())
            assert assert_success(api.get(f"{other}/objects/p1", timeout=20))["id"] == "p1"
        wait_for_purge(api, dataset, OBJECT_ID)


def describe_tuples_table(operator):
    queries = (
        "SELECT tablename, tableowner FROM pg_tables WHERE tablename LIKE 'tuples%'",
        "SELECT indexdef FROM pg_indexes WHERE tablename = 'tuples'",
        "SELECT conname, contype FROM pg_constraint WHERE conrelid = 'tuples'::regclass",
        "SELECT unnest(relacl)::text FROM pg_class WHERE relname = 'tuples'",
        "SELECT viewname FROM pg_views WHERE schemaname = 'public'",
        "SELECT pubname FROM pg_publication_tables WHERE tablename = 'tuples'",
    )
    return [sorted(operator.execute(query)) for query in queries]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE INDEX by_text ON tuples (text) WHERE text LIKE 'a%'",
        "ALTER TABLE tuples OWNER TO {role}",
        "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
        "CREATE VIEW report AS SELECT count(*) FROM tuples",
        "CREATE PUBLICATION mirror FOR TABLE tuples",
    ],
)
def test_rewrite_keeps_the_operators_changes(
    create_server, operator, role, is_marker_on_disk, statement
):
    operator.execute(statement.format(role=role))
    expected = describe_tuples_table(operator)
    with create_server() as api:
        dataset = create_filled_dataset(api)
        erase_object(api, dataset)
        wait_for_purge(api, dataset, OBJECT_ID)
    assert describe_tuples_table(operator) == expected
    assert not is_marker_on_disk()


def test_copy_left_by_a_killed_scrub_is_dropped(create_server, is_marker_on_disk):
    with create_server() as api:
        dataset = create_filled_dataset(api)
        with api.context.database.data.connect_autocommit() as connection:
            online_rewrite.create_copy(connection, "tuples")
        erase_object(api, dataset)
        wait_for_purge(api, dataset, OBJECT_ID)
    assert not is_marker_on_disk()
