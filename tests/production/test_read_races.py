"""Reads that are in progress while their result is deleted, or rewritten by an erasure."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Semaphore, current_thread

import pytest

from simfuse.core.fusion.storage.artifact import PublishedFusion
from simfuse.services.erasure.purge import scrub_due_erasures
from simfuse.services.fusions import stages
from simfuse.services.jobs import lifecycle, runner
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)
from tests.support.erasure import pause_purges, wait_for_purge
from tests.support.servers import run_server_thread

ERASED_ID = "p15"
TABLE = "object,element,field,value,type\n" + "".join(
    f"p{index},record,age,{index * index},\np{index},record,site,{'xyz'[index % 3]},\n"
    f"p{index},lab,0,{index % 5},\np{index},lab,1,{index % 7},\n"
    f"p{index},outcome,,{'ab'[index % 2]},label\n"
    for index in range(16)
)
ELEMENTS = {"record": {"age": 9, "site": "x"}, "lab": [[0, 1]], "outcome": "a"}
NEW_OBJECTS = {"objects": [{"id": "new", "elements": ELEMENTS}]}
READS = {
    "fusions/all/objects": None,
    "fusions/all/distance?a=p1&b=p2": None,
    "fusions/all/distances": {"pairs": [["p1", "p2"]]},
    "fusions/all/neighbors?object=p1": None,
    "fusions/lists/neighbors?object=p1": None,
    "fusions/all/query": NEW_OBJECTS,
    "fusions/all/matrices/fm": None,
    "fusions/all/matrices/fm?format=parquet": None,
    "fusions/all/elements/lab/matrix?format=npy": None,
    "fusions/all/heatmap?clustering=main": None,
    "fusions/all/map": None,
    "fusions/all/alignment?element=lab&a=p1&b=p2": None,
    "spaces/records/pair?a=p1&b=p2": None,
    "spaces/records/density": None,
    "spaces/fused/assignments": None,
    "spaces/fused/assign": NEW_OBJECTS,
    "clusterings/main/assignments": None,
    "clusterings/main/assign": NEW_OBJECTS,
    "classifiers/tree/rules": None,
    "classifiers/tree/curves": None,
    "classifiers/knn/predictions": None,
    "classifiers/knn/predict": NEW_OBJECTS,
    "classifiers/knn/evaluate": NEW_OBJECTS,
}


@pytest.fixture(params=["directory", "s3"])
def api(request, tmp_path):
    storage = {}
    if request.param == "s3":
        storage["storage_url"] = request.getfixturevalue("s3").create_bucket()
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05, **storage) as client:
        yield client


@pytest.fixture
def dataset(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    return dataset


@pytest.fixture
def result_paths(api, dataset):
    """One result of each kind, in the order of their dependencies."""
    axes = {"numeric": ["lab"], "categorical": ["record"]}
    training = {"label": "outcome", "folds": 2}
    return [
        compute_resource(api, dataset, "fusions", name="all", store="all"),
        compute_resource(api, dataset, "fusions", name="lists", store="neighbors"),
        compute_resource(api, dataset, "spaces", name="records", element="record"),
        compute_resource(api, dataset, "spaces", name="fused", fusion="all", axes=axes),
        compute_resource(api, dataset, "clusterings", name="main", fusion="all", k=2, resamples=0),
        compute_resource(api, dataset, "classifiers", name="tree", method="tree", **training),
        compute_resource(
            api, dataset, "classifiers", name="knn", method="knn", fusion="all", **training
        ),
    ]


@contextmanager
def pause_reads(api, dataset, monkeypatch, pause_point, reads=READS):
    """Pause each first read before or after it loads its result. Yield a dict of the responses."""
    cache, paused, resumed, responses = api.context.cache, Semaphore(0), Event(), {}
    get_cached = cache.get
    loading_threads = set()

    def pause_at(point):
        if point == pause_point:
            paused.release()
            assert resumed.wait(120)

    def get_with_pause(key, load):
        thread = current_thread()
        if resumed.is_set() or thread in loading_threads or "AnyIO" not in thread.name:
            return get_cached(key, load)
        loading_threads.add(thread)
        pause_at("before load")
        artifact = get_cached(key, load)
        pause_at("after load")
        return artifact

    def send_request(path, body):
        return api.request("POST" if body else "GET", f"{dataset}/{path}", json=body)

    for key in cache.list_keys():
        cache.evict_key(key)
    monkeypatch.setattr(cache, "get", get_with_pause)
    monkeypatch.setattr(cache, "peek", lambda key: None)
    with ThreadPoolExecutor(len(reads)) as pool:
        futures = {path: pool.submit(send_request, path, body) for path, body in reads.items()}
        try:
            assert all(paused.acquire(timeout=60) for _ in reads)
            yield responses
        finally:
            resumed.set()
        responses |= {path: future.result() for path, future in futures.items()}


def get_statuses(responses):
    return {path: response.status_code for path, response in responses.items()}


@pytest.mark.parametrize("pause_point", ["before load", "after load"])
def test_read_of_deleted_result_gives_200_or_404(
    api, dataset, result_paths, monkeypatch, pause_point
):
    with pause_reads(api, dataset, monkeypatch, pause_point) as responses:
        for path in reversed(result_paths):
            assert_success(api.delete(path))
    expected = dict.fromkeys(READS, 404)
    if pause_point == "after load":  # a knn classifier opens its fusion after the pause
        expected |= {path: 200 for path in READS if "knn" not in path}
    assert get_statuses(responses) == expected


@pytest.mark.parametrize("pause_point", ["before load", "after load"])
@pytest.mark.usefixtures("result_paths")
def test_read_during_rewrite_by_erasure_gives_200(api, dataset, monkeypatch, pause_point):
    with pause_purges(api), pause_reads(api, dataset, monkeypatch, pause_point) as responses:
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        while fetch_all_items(api, "/v1/jobs", kind="erasures")[0]["status"] in (
            "queued",
            "running",
        ):
            scrub_due_erasures(api.context)
    assert get_statuses(responses) == dict.fromkeys(READS, 200)
    if pause_point == "before load":
        assert ERASED_ID not in responses["fusions/all/objects"].json()["ids"]


def test_list_omits_result_deleted_while_it_is_redacted(api, dataset, monkeypatch):
    fusion = compute_resource(api, dataset, "fusions")
    with pause_purges(api):
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        with pause_reads(api, dataset, monkeypatch, "before load", {"fusions": None}) as responses:
            assert_success(api.delete(fusion))
    assert assert_success(responses["fusions"])["items"] == []


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_step_without_files_logs_error_unless_cancelled(api, dataset, monkeypatch, is_cancelled):
    logged_events, step_ended, open_fusion = [], Event(), stages.load_calibrated_fusion

    def remove_files_and_open(step):
        remove = lifecycle.cancel_job if is_cancelled else type(step.context).delete_job_files
        remove(step.context, step.job.id)
        return open_fusion(step)

    monkeypatch.setattr(stages, "load_calibrated_fusion", remove_files_and_open)
    monkeypatch.setattr(runner, "log_failure", lambda event, _: logged_events.append(event))
    monkeypatch.setattr(runner, "delete_unused_job_files", lambda *_: step_ended.set())
    assert_success(api.post(f"{dataset}/fusions", json={"store": "none"}))
    assert step_ended.wait(60)
    assert logged_events == ([] if is_cancelled else ["step failed"])


def test_scrub_does_not_fail_on_result_deleted_during_rewrite(api, dataset, monkeypatch):
    fusion, save = compute_resource(api, dataset, "fusions"), PublishedFusion.save

    def save_and_delete(artifact, directory):
        save(artifact, directory)
        assert_success(api.delete(fusion))

    monkeypatch.setattr(PublishedFusion, "save", save_and_delete)
    assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
    wait_for_purge(api, dataset, ERASED_ID)
