"""Erasure concurrent with jobs, purges and readers, and ids that outlive an object's rows."""

from dataclasses import replace
from itertools import count
from threading import Event

import psycopg
import pytest

from simfuse.services.erasure import purge
from simfuse.services.jobs import lifecycle
from simfuse.services.jobs.job_type import get_job_type
from simfuse.store.control import jobs
from simfuse.store.data import erasures
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)
from tests.support.erasure import find_files_containing, pause_purges, wait_for_purge
from tests.support.servers import run_server_thread, wait_until

ERASED_ID, MARKER_WORD = "p17-zygomatic", "quokkapox"
OTHER_IDS = [f"p{number:02}" for number in range(12)]
SPEC_WITH_OBJECTS = {"label": "outcome", "folds": 2, "objects": [ERASED_ID, *OTHER_IDS]}
TABLE = "object,element,field,value,type\n" + "".join(
    f"{id_},record,age,{n * n},\n{id_},lab,0,{n % 5},\n{id_},outcome,,{'ab'[n % 2]},label\n"
    f"{id_},note,,fever {MARKER_WORD if id_ == ERASED_ID else 'cough'},text\n"
    f"{id_},stay,start,2020-01-01,\n"
    for n, id_ in enumerate([ERASED_ID, *OTHER_IDS])
)


@pytest.fixture
def api(tmp_path):
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05) as client:
        yield client


@pytest.fixture
def dataset(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    return dataset


def erase_object(api, dataset):
    assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))


@pytest.mark.parametrize(
    ("kind", "spec", "stage", "list_route"),
    [
        ("spaces", {"axes": {"numeric": ["lab"], "categorical": ["record"]}}, 2, "assignments"),
        ("classifiers", {"label": "outcome", "method": "knn", "folds": 2}, 3, "predictions"),
        ("classifiers", SPEC_WITH_OBJECTS | {"method": "knn"}, 0, "predictions"),
        ("classifiers", SPEC_WITH_OBJECTS | {"method": "knn"}, 3, "predictions"),
        (
            "classifiers",
            SPEC_WITH_OBJECTS | {"method": "tree", "fusion": None, "element": "record"},
            0,
            "predictions",
        ),
    ],
)
def test_job_restarts_after_concurrent_erasure(
    api, dataset, tmp_path, monkeypatch, kind, spec, stage, list_route
):
    stages, reached, resumed = list(get_job_type(kind).stages), Event(), Event()
    run = stages[stage].run

    def run_as_other_worker(step):
        reached.set()
        resumed.wait()
        step.context.cache.evict_job(step.job.id)
        return run(step)

    stages[stage] = replace(stages[stage], run=run_as_other_worker)
    monkeypatch.setattr(type(get_job_type(kind)), "stages", stages)
    compute_resource(api, dataset, "fusions", name="main")
    path = api.post(f"{dataset}/{kind}", json={"fusion": "main"} | spec).headers["location"]
    assert reached.wait(200)
    erase_object(api, dataset)
    resumed.set()
    assert assert_success(api.get(path, params={"wait": 200}))["status"] == "succeeded"
    assert [row["id"] for row in fetch_all_items(api, f"{path}/{list_route}")] == OTHER_IDS
    wait_for_purge(api, dataset, ERASED_ID)
    assert find_files_containing(tmp_path / "blobs", [ERASED_ID.encode()]) == []


def test_purge_removes_words_of_object_that_left_base_cohort(api, dataset, tmp_path):
    window = {"index": "stay.start", "to": "PT48H", "keep": ["note"]}
    compute_resource(api, dataset, "fusions", name="first", only=["note"], time=window)
    assert_success(api.patch(f"{dataset}/objects/{ERASED_ID}", json={"elements": {"stay": None}}))
    refreshed = compute_resource(api, dataset, "fusions", base="first")
    assert assert_success(api.get(f"{refreshed}/objects"))["ids"] == OTHER_IDS
    erase_object(api, dataset)
    wait_for_purge(api, dataset, ERASED_ID)
    assert find_files_containing(tmp_path, [MARKER_WORD.encode()]) == []


def test_purge_removes_changed_id_and_keeps_drift_count(api, dataset, tmp_path):
    compute_resource(api, dataset, "fusions", name="now")
    assert_success(
        api.patch(f"{dataset}/objects/{ERASED_ID}", json={"elements": {"lab": [[1, 7]]}})
    )
    compute_resource(api, dataset, "fusions", base="now", name="now")
    erase_object(api, dataset)
    wait_for_purge(api, dataset, ERASED_ID)
    assert find_files_containing(tmp_path / "blobs", [ERASED_ID.encode()]) == []
    assert (
        assert_success(api.get(compute_resource(api, dataset, "fusions", base="now")))["result"][
            "drift"
        ]["changed"]
        == 1
    )


def test_erasure_during_planning_rejects_job(api, dataset, monkeypatch):
    fusions = type(get_job_type("fusions"))
    plan = fusions.plan

    def plan_then_erase(*arguments):
        planned = plan(*arguments)
        erase_object(api, dataset)
        wait_for_purge(api, dataset, ERASED_ID)
        return planned

    monkeypatch.setattr(fusions, "plan", plan_then_erase)
    response = api.post(f"{dataset}/fusions", json={"objects": [ERASED_ID, *OTHER_IDS]})
    assert ERASED_ID not in assert_problem(response, code="invalid_input", match="erased")


def test_erasure_after_planning_is_purged_from_job(api, dataset, monkeypatch):
    plan = lifecycle._plan_job

    def plan_then_erase(*arguments):
        planned = plan(*arguments)
        erase_object(api, dataset)
        return planned

    monkeypatch.setattr(lifecycle, "_plan_job", plan_then_erase)
    with pause_purges(api):
        fusion = compute_resource(api, dataset, "fusions", objects=[ERASED_ID, *OTHER_IDS])
        assert ERASED_ID not in api.get(fusion).text
    wait_for_purge(api, dataset, ERASED_ID)
    assert ERASED_ID not in api.get(fusion).text


def test_concurrent_purges_leave_result_readable(api, dataset, monkeypatch):
    fusion, context, call_counter = compute_resource(api, dataset, "fusions"), api.context, count()
    redact_job = purge.redaction.redact_job

    def redact_after_other_purge(*arguments):
        if next(call_counter) == 0:
            purge._scrub_results(context, job.dataset_id, pending)
        return redact_job(*arguments)

    with pause_purges(api):
        erase_object(api, dataset)
        with context.database.control.connect() as connection:
            [job] = [jobs.get_job(connection, job_id) for job_id in jobs.list_ids(connection)]
        with context.database.data.connect() as connection:
            pending = erasures.list_erasures(connection)
        monkeypatch.setattr(purge.redaction, "redact_job", redact_after_other_purge)
        purge._rewrite_job(context, job, pending)
    wait_for_purge(api, dataset, ERASED_ID)
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == OTHER_IDS


def test_postgresql_purge_waits_for_older_readers(postgres, tmp_path):
    url = postgres.create_database()
    with (
        run_server_thread(data=tmp_path, housekeeping_seconds=0.05, database_url=url) as api,
        psycopg.connect(url, autocommit=True) as operator,
    ):
        query = "SELECT oid FROM pg_database WHERE datname = current_database()"
        directory = postgres.directory / f"data/base/{operator.execute(query).fetchone()[0]}"

        def find_marked_files():
            operator.execute("CHECKPOINT")
            return find_files_containing(directory, [MARKER_WORD.encode()])

        def is_waiting_for_reader():
            query = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%age(backend' || '_xmin)%'"
            return operator.execute(query).fetchone()

        dataset = create_empty_dataset(api)
        assert_success(
            post_csv(api, f"{dataset}/tuples", TABLE + f"{ERASED_ID},record,site,{MARKER_WORD},\n")
        )
        operator.execute("ANALYZE")
        assert find_marked_files()
        with api.context.database.data.begin_read() as reader:
            reader.exec_driver_sql("SELECT count(*) FROM datasets")
            erase_object(api, dataset)
            wait_until(is_waiting_for_reader)
            assert assert_success(api.get(f"{dataset}/erasures/{ERASED_ID}"))["status"] == "running"
        wait_for_purge(api, dataset, ERASED_ID)
        assert find_marked_files() == []
