"""Monitoring (jobs, metrics, readiness and the log), and concurrent requests."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from prometheus_client.parser import text_string_to_metric_families

from simfuse.services.maintenance import process_setup
from tests.support import servers
from tests.support.api_requests import assert_problem, assert_success, compute_resource, post_csv
from tests.support.datasets.basic import (
    build_basic_table,
    create_basic_dataset,
    submit_fusion_job,
    wait_for_job,
)
from tests.support.servers import is_ready, run_server_process, run_server_thread, wait_until


def get_metric(api, name, **labels):
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture(scope="module")
def jobs(api):
    """A dataset's name, and the ids of its two fusions, oldest first."""
    dataset = create_basic_dataset(api, range(5))
    paths = [
        compute_resource(api, dataset, "fusions", preset=preset) for preset in ("paper", "robust")
    ]
    return dataset.split("/")[-1], [path.split("/")[-1] for path in paths]


def test_jobs_are_paged_newest_first(api, jobs):
    dataset_name, job_ids = jobs
    params = {"kind": "fusions", "status": "succeeded", "limit": 1}
    first = assert_success(api.get("/v1/jobs", params=params))
    second = assert_success(api.get("/v1/jobs", params=params | {"cursor": first["next"]}))
    assert [job["id"] for job in second["items"] + first["items"]] == job_ids
    assert first["items"][0]["dataset"] == dataset_name


@pytest.mark.parametrize("params", [{"status": "failed"}, {"kind": "spaces"}])
def test_job_filter_excludes_other_jobs(api, jobs, params):
    _, job_ids = jobs
    assert job_ids[1] not in str(assert_success(api.get("/v1/jobs", params=params)))


def test_metrics_count_jobs(api, small_dataset):
    labels = {"kind": "fusions", "status": "succeeded"}
    initial_count = get_metric(api, "simfuse_jobs", **labels)
    compute_resource(api, small_dataset, "fusions")
    assert get_metric(api, "simfuse_jobs", **labels) == initial_count + 1


def test_metrics_count_requests_by_route_template(api):
    labels = {"route": "/v1/datasets/{dataset}", "status": "404"}
    initial_count = get_metric(api, "simfuse_requests_total", **labels)
    api.get("/v1/datasets/no-such-cohort")
    assert get_metric(api, "simfuse_requests_total", **labels) == initial_count + 1
    assert "no-such-cohort" not in api.get("/metrics").text


def test_metrics_require_key(api):
    response = api.get("/metrics", headers={"Authorization": ""})
    assert_problem(response, 401, code="unauthorized", match="valid key")


def get_request_id(api, supplied_id):
    return api.get("/healthz", headers={"X-Request-ID": supplied_id}).headers["x-request-id"]


def test_valid_request_id_is_returned(api):
    assert get_request_id(api, "from-the-proxy-1") == "from-the-proxy-1"


def test_invalid_request_id_is_replaced(api):
    assert get_request_id(api, '"}{ forged').isalnum()


def test_concurrent_uploads_neither_deadlock_nor_duplicate(api, dataset):
    """Each pair overlaps, in opposite orders."""
    parts = [range(n, n + 40)[:: (-1) ** (n // 20)] for n in range(0, 160, 20)]
    with ThreadPoolExecutor(len(parts)) as executor:
        reports = executor.map(
            lambda p: assert_success(post_csv(api, f"{dataset}/tuples", build_basic_table(p))),
            parts,
        )
        stored = sum(report["stored"] for report in reports)
    tuple_count = build_basic_table(range(180)).count("\n")
    summary = assert_success(api.get(dataset))
    assert (summary["objects"], summary["tuples"], stored) == (180, tuple_count, tuple_count)


def test_fusion_reads_one_revision_during_uploads(api):
    dataset, stop_event = create_basic_dataset(api, range(10)), Event()
    object_counts = {assert_success(api.get(dataset))["revision"]: 10}

    def upload_until_stopped():
        while not stop_event.is_set():
            start = 10 * len(object_counts)
            report = assert_success(
                post_csv(api, f"{dataset}/tuples", build_basic_table(range(start, start + 10)))
            )
            object_counts[report["revision"]] = start + 10

    with ThreadPoolExecutor() as executor:
        uploads = executor.submit(upload_until_stopped)
        try:
            fusions = [
                wait_for_job(api, submit_fusion_job(api, dataset, store="none")[1])
                for _ in range(5)
            ]
        finally:
            stop_event.set()
        uploads.result()
    for fusion in fusions:
        assert fusion["result"]["objects"] == object_counts[fusion["revision"]]
        for element in ("admission", "pulse"):
            assert fusion["result"]["elements"][element]["coverage"] == 1


@pytest.mark.parametrize("path", ["/v1/datasets/a%00b", "/v1/jobs?kind=%00", "/v1/jobs?cursor=%00"])
def test_nul_character_causes_no_server_error(api, path):
    assert api.get(path).status_code in (200, 404, 422)


def test_no_step_runs_before_kernels_are_loaded(tmp_path, monkeypatch):
    compiled = Event()
    monkeypatch.setattr(process_setup, "warm_up", compiled.wait)
    monkeypatch.setattr(servers, "is_ready", lambda client: is_ready(client, "/healthz"))
    with run_server_thread(data=tmp_path, warm_up=True) as api:
        _, fusion = submit_fusion_job(api, create_basic_dataset(api, range(5)))
        assert_problem(api.get("/readyz"), 503, code="unavailable", match=r"^Not ready: kernels\.$")
        assert assert_success(api.get(fusion, params={"wait": 0.2}))["status"] == "queued"
        assert get_metric(api, "simfuse_steps", state="waiting") == 1
        compiled.set()
        wait_until(lambda: is_ready(api))
        assert wait_for_job(api, fusion)["status"] == "succeeded"


@pytest.fixture(scope="module")
def server_log(tmp_path_factory):
    """The debug log of a server that ran a job, and the response that submitted the job."""
    directory = tmp_path_factory.mktemp("log")
    table = "object,element,field,value\nZoe-1,pulse,0,71.125\nZoe-2,pulse,0,80"
    with (
        (directory / "log").open("w") as log,
        run_server_process(directory / "data", stderr=log, log_level="debug") as api,
    ):
        assert_success(api.put(dataset := "/v1/datasets/ward"))
        assert_success(post_csv(api, f"{dataset}/tuples", table))
        invalid = post_csv(api, f"{dataset}/tuples", f"{table}\nZoe-1,pulse,1,racing")
        assert_problem(invalid, code="bad_rows", match="racing")
        response = api.post(f"{dataset}/fusions?wait=120", json={})
        assert_success(api.get(f"{dataset}/objects/Zoe-1"))
        assert_success(
            api.get(f"{dataset}/fusions/{assert_success(response)['id']}/distance?a=Zoe-1&b=Zoe-2")
        )
        assert_problem(api.get("/Zoe-1"), 404, code="not_found", match="Not Found")
    return (directory / "log").read_text(), response


def test_log_links_job_to_request(server_log):
    text, response = server_log
    records = map(json.loads, text.splitlines())
    job_events = {r["event"]: r for r in records if r.get("job") == assert_success(response)["id"]}
    assert job_events["job submitted"]["request"] == response.headers["x-request-id"]
    assert "job succeeded" in job_events


def test_log_records_route_templates(server_log):
    text, _ = server_log
    routes = {json.loads(line).get("route") for line in text.splitlines()}
    assert "/v1/datasets/{dataset}/fusions/{reference}/distance" in routes


def test_log_contains_no_id_value_or_key(server_log):
    text, _ = server_log
    assert not [
        secret for secret in ("Zoe", "71.125", "racing", servers.ADMIN_KEY) if secret in text
    ]
